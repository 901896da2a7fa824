import asyncio
import signal
import sys

import psutil
import pytest
from aiohttp import web
from support.command import command
from support.scripted import agent, call, finish, hang, start_depute

from depute import Session


async def test_the_answer_is_on_stdout_and_progress_on_stderr(model, cli):
    model.on("Top", agent("Look", description="Find \x1b[31mcallers"), "The \x1b]0;x\x07answer")
    model.on("Look", "See nowhere.py:3")
    done = await cli("run", "-", stdin="\ufeffTop\r\n".encode())
    assert (done.status, done.out) == (0, "The answer\n")
    assert "✓ explorer: Find callers" in done.err
    assert "nowhere.py:3 (missing)" in done.err
    assert "\x1b" not in done.err


async def test_the_json_report_has_the_designed_shape(model, cli, project):
    (project / "a.py").write_text("x\n")
    model.on("Look", call("Read", file_path="a.py") + call("Write", file_path="b"), "At a.py:1")
    done = await cli("run", "--agent", "Explore", "--json", "Look")
    report = done.json
    assert report["id"] in (await cli("sessions", "list")).out
    assert (report["agent"], report["model"]) == ("explorer", "openai/scripted")
    assert (report["output"], report["error"], report["children"]) == (None, None, [])
    assert set(report["usage"]) == {"input_tokens", "cached_tokens", "output_tokens", "usd"}
    assert report["receipt"]["citations"] == [{"path": "a.py", "line": 1, "status": "seen"}]
    assert report["receipt"]["denied"][0]["tool"] == "Write"
    assert done.status == 0
    assert (await cli("run", "--agent", "explorer", "--fail-on", "citation", "Look")).status == 0
    assert (await cli("run", "--agent", "explorer", "--fail-on", "denied", "Look")).status == 1


async def test_events_are_json_lines(model, cli):
    model.on("Top", agent("Look"), "Done")
    model.on("Look", call("Glob", pattern="*"), "Seen")
    events = (await cli("run", "--events", "Top")).lines
    assert ("call_started", "explorer") in [(event["type"], event["agent"]) for event in events]
    assert (events[-1]["type"], events[-1]["report"]["text"]) == ("run_finished", "Done")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--agent", "nobody", "Go"], "nobody"),
        (["--model", "nowhere/x", "Go"], "nowhere"),
        (["--max-parallel", "0", "Go"], "max_parallel"),
        (["--allow", "Bash(", "Go"], "Bash("),
        (["--session", "0123456789", "Go"], "no session"),
        (["--source", "other", "Go"], "no source"),
        (["--output-schema", "absent.json", "Go"], "absent.json"),
        (["--output-schema", '{"title": "\udcff"}', "Go"], "--output-schema"),
        (["-C", "absent", "Go"], "absent"),
        ([], "Give a prompt"),
    ],
)
async def test_wrong_usage_is_one_line_and_status_2(model, cli, arguments, cause):
    done = await cli("run", *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err


async def test_a_bad_key_is_one_line_and_status_1(model, cli):
    model.on("Go", lambda _: web.json_response({"error": {"message": "Bad key"}}, status=401))
    done = await cli("run", "Go")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert "OPENAI_API_KEY" in done.err


async def test_a_finished_conversation_continues(model, cli):
    model.on("First", "One", "Two")
    first = (await cli("run", "--json", "First")).json
    second = (await cli("run", "--json", "--session", first["id"], "Second")).json
    assert (second["id"], second["text"]) == (first["id"], "Two")
    assert model.requests[-1].said == ["First", "Second"]


async def test_a_template_source_fills_its_prompt(model, cli, home):
    with (home / ".depute/config.toml").open("a") as file:
        file.write('[sources.bug]\nkind = "template"\nprompt = "Ticket {id}: {title}"\n')
    model.on("Ticket", "Done")
    assert "--set title=" in (await cli("run", "--source", "bug", "--set", "id=7")).err
    await cli("run", "--source", "bug", "--set", "id=7", "--set", "title=a={id}")
    assert model.requests[0].task == "Ticket 7: a={id}"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_a_stopped_run_resumes_under_its_old_terms(model, cli, project, how):
    writes = call("Write", file_path="a.txt", content="a") + call(
        "Write", file_path="b", content=""
    )
    model.on("Top", agent("Quick") + agent("Slow", "editor"), "Done")
    model.on("Quick", "Quick news")
    model.on("Slow", hang)
    process = await start_depute("run", "--events", "--mode", "edit", "Top", cwd=project)
    while b"call_finished" not in await process.stdout.readline():
        pass
    await model.until("Slow")
    assert "in use" in (await cli("resume")).err
    process.send_signal(how)
    assert (await finish(process)).status == (130 if how == signal.SIGINT else -9)

    model.on("Slow", writes, "Slow news")
    done = await cli("resume", "--json", "--deny", "Edit(b)")
    assert (done.status, done.json["text"]) == (0, "Done")
    assert sorted(path.name for path in project.iterdir()) == ["a.txt"]
    assert len(model.sent("Quick")) == 1
    quick, slow = model.sent("Top")[-1].results
    assert "Quick news" in quick and "Slow news" in slow


async def test_the_demo_shows_receipts_and_leaves_nothing(cli, project, home):
    done = await cli("demo")
    assert done.status == 0
    assert "scripted" in done.out
    for caught in ("checkout.js:4 (unseen)", "Edit refused", "changed prices.js", "0 tool calls"):
        assert caught in done.err
    assert not [*project.iterdir(), *home.iterdir()]


@pytest.mark.parametrize(
    ("redirection", "status"), [(">&-", 0), ("2>&-", 0), ("<&-", 0), ("1</dev/null", 1)]
)
@pytest.mark.parametrize("output", ["--json", "--events"])
async def test_closed_and_unwritable_streams(model, project, redirection, status, output):
    model.on("Top", "Done")
    line = f"{sys.executable} -m depute run {output} Top {redirection}"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    done = await finish(await asyncio.create_subprocess_shell(line, cwd=project, **pipes))
    assert (done.status, "Traceback" in done.err) == (status, False), done.err
    assert ("Standard output" in done.err) == bool(status)


async def test_an_interruption_before_the_work_begins_stops_it(model, project, monkeypatch, capsys):
    async def slow_glob(session, pattern):
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(5)
        return ["a.py"]

    monkeypatch.setattr(Session, "glob", slow_glob)
    words = "map", "-C", project, "--agent", "default", "--prompt", "{item}", "--glob", "*"
    with pytest.raises(SystemExit, match="130"):
        await command(capsys, *words)
    assert not model.requests


async def test_a_map_that_is_stopped_says_so_once(model, cli):
    model.usage = lambda request: (1000, min(request.max_tokens, 2000))
    model.on("Item", "Done")
    words = "map", "--agent", "default", "--prompt", "Item {item}", "--items", "-"
    done = await cli(*words, "--max-tokens", 15_000, stdin=b"x\n" * 50)
    paid = len(model.requests)
    assert (done.status, done.out) == (1, "## x\nDone\n\n" * paid)
    assert f"map: {paid}/50 · {50 - paid} not done" in done.err
    assert done.err.count("Reached the limit") == 1


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("{} agents list 1</dev/null", 1, "Bad file descriptor"),
        ("{} sessions list 1</dev/null", 1, "Bad file descriptor"),
        ("mkdir x; cd x; rmdir ../x; {} run Go", 2, "current folder"),
    ],
)
async def test_a_failure_of_the_system_is_one_line(model, project, line, status, cause):
    line = line.format(f"env -u PYTHONUNBUFFERED {sys.executable} -m depute")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    done = await finish(await asyncio.create_subprocess_shell(line, cwd=project, **pipes))
    assert (done.status, done.err.count("\n"), cause in done.err) == (status, 1, True), done.err


async def test_one_interruption_ends_the_wait_for_a_prompt(model, project):
    process = await start_depute("run", "-", cwd=project)
    process.stdin.write(b" " * 2**21)  # more than a pipe holds, so that it has begun to read
    async with asyncio.timeout(20):
        # Python notices no signal that comes just before a read, so wait until that blocks.
        idle = 0
        while idle < 5:
            await asyncio.sleep(0.02)
            sent = not process.stdin.transport.get_write_buffer_size()
            idle = idle + 1 if sent and psutil.Process(process.pid).status() == "sleeping" else 0
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130
