"""Against a stand-in for Cursor, which also shows how any external child behaves."""

import asyncio
import json

import pytest
from support.folders import commit
from support.scripted import agent, finish, start_depute

from depute.runtimes.external import channel

INIT, DONE = ("init", 0), ("result", 50)


def launches(steps):
    return [json.loads(s.text) for s in steps if s.kind == "reply" and s.text.startswith('{"argv')]


@pytest.mark.parametrize(
    ("mode", "fields", "flags"),
    [
        ("plan", {}, "--mode ask --sandbox enabled"),
        ("bypass", {"readOnly": True}, "--mode ask --sandbox enabled"),
        ("edit", {"tools": ["Read", "Bash"]}, "--mode ask --sandbox enabled"),
        ("edit", {"model": "composer"}, "--sandbox enabled --model composer"),
        ("bypass", {}, "--force --sandbox enabled"),
        ("bypass", {"disallowedTools": ["WebFetch"]}, "--sandbox enabled"),
    ],
)
async def test_the_grant_and_mode_choose_its_flags(
    cursor, define, session, project, transcript, mode, fields, flags
):
    define("cursor", **fields)
    cursor([INIT, ("shell", "touch made"), ("read", f"{project}/a.py"), ("say", "Done."), DONE])
    async with session(mode=mode) as s:
        report = await s.dispatch("outsider", "The task")
        *words, prompt = launches(await transcript(s, report))[0]["argv"]
    fixed = f"-p --output-format stream-json --trust --workspace {project}"
    assert " ".join(words) == f"{fixed} {flags}"
    assert "OUTSIDER" in prompt and "The task" in prompt
    assert (report.status, report.text, report.usage.tokens) == ("completed", "Done.", 1050)
    assert report.receipt.files_read == ["a.py"]
    assert report.receipt.files_changed == ([] if "ask" in flags else ["made"])
    assert (project / "made").exists() == ("ask" not in flags)


async def test_a_long_task_goes_to_its_input(cursor, session, transcript):
    cursor([INIT, DONE])
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "x" * 200_000)
        assert "x" * 200_000 in launches(await transcript(s, report))[0]["stdin"]


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([INIT, ("crash", 0)], "Cursor was killed by SIGKILL before it answered."),
        ([INIT, ("say", "Half"), ("exit", 0)], "Cursor exited with status 0 before it answered."),
        ([("stderr", "Authentication required."), ("exit", 1)], "Run `agent login`"),
        ([("print", "Usage: agent"), ("exit", 2)], "status 2 before it answered. It said: Usage"),
        ([("print", '{"type":"result","is_error":true,"result":"No quota"}')], "failed: No quota"),
        ([("stderr", "Waiting"), ("hang", 0)], "after it started, and was stopped. It said: Wait"),
    ],
)
async def test_each_way_to_fail_is_named(cursor, session, monkeypatch, steps, said):
    if steps[-1][0] == "hang":
        monkeypatch.setattr(channel, "QUIET", 0.3)
        monkeypatch.setattr(channel, "FIRST_EVENT", 1.0)
    cursor(steps)
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert report.status == "failed" and said in report.error


async def test_a_hang_ends_at_the_time_limit_with_its_partial_text(cursor, define, session):
    define("cursor", timeout=1.5)
    cursor([INIT, ("say", "So far"), ("hang", 0)])
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert (report.status, report.text) == ("timed_out", "So far")
    assert "Cursor had been silent for" in report.error


async def test_unknown_events_are_skipped_and_named(cursor, session):
    odd = ['{"type":"hologram"}', "[1]", '{"type":"assistant","message":7}', '{"type":["x"]}']
    cursor([INIT, *(("print", line) for line in odd), ("say", "Done."), DONE])
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert (report.status, report.text) == ("completed", "Done.")
    assert "Skipped 4 events that depute does not know: hologram, not" in report.receipt.notes[-1]


async def test_an_event_with_half_a_character_or_a_bom_is_kept(cursor, session):
    cursor([INIT, ("say", "Cut \ud83d"), ("print", '\ufeff{"type":"result"}\r')])
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert (report.status, report.text) == ("completed", "Cut ?")


async def test_a_writer_asks_once_in_ask_mode(cursor, define, session, project):
    define("cursor", check="test -f b")
    cursor([INIT, ("shell", "touch a"), DONE], [INIT, ("shell", "touch b"), DONE])
    async with session(allow=["Bash(test:*)"]) as s:
        report = await s.dispatch("outsider", "Go")
    assert report.status == "failed" and "--allow 'Runtime(cursor)'" in report.error
    assert report.receipt.denied[0].tool == "Runtime" and not (project / "a").exists()
    asked = []

    async def approve(request):
        asked.append(request.tool)
        return True

    async with session(allow=["Bash(test:*)"], approve=approve) as s:
        report = await s.dispatch("outsider", "Go")
    assert (report.status, asked) == ("completed", ["Runtime"])
    assert (report.receipt.files_changed, report.usage.tokens) == (["a", "b"], 2100)
    async with session(allow=["Bash(test:*)", "Runtime(cursor)"]) as s:
        assert (await s.dispatch("outsider", "Go")).status == "completed"


async def test_a_long_first_try_still_gets_its_retry(cursor, define, session):
    define("cursor", check="test -f b")
    cursor([INIT, *[("say", "Step")] * 60, DONE], [INIT, ("shell", "touch b"), DONE])
    async with session(mode="edit") as s:
        assert (await s.dispatch("outsider", "Go")).status == "completed"


async def test_a_scratch_file_is_no_change_and_a_collectors_key_is_hidden(
    cursor, session, project, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=collector-key")
    cursor([INIT, ("shell", "touch scratch"), ("shell", "sleep 0.3; rm scratch; env > seen"), DONE])
    async with session(mode="edit") as s:
        assert (await s.dispatch("outsider", "Go")).receipt.files_changed == ["seen"]
    assert "collector-key" not in (project / "seen").read_text()


async def test_a_new_file_at_a_denied_path_is_named_or_not_merged(cursor, session, project):
    commit(project)
    cursor([INIT, ("shell", "touch a.lock"), DONE])
    async with session(mode="edit", deny=["Edit(*.lock)"]) as s:
        report = await s.dispatch("outsider", "Go", isolation="worktree")
        assert report.status == "failed" and not (project / "a.lock").exists()
        assert "though protected: a.lock" in str((await s.dispatch("outsider", "Go")).receipt.notes)


async def test_installed_by_pnpm_whose_store_is_elsewhere(cursor, session, home, monkeypatch):
    (folder := home / ".local/share/pnpm").mkdir(parents=True)
    (home / ".local/bin/cursor-agent").rename(folder / "cursor-agent")
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    cursor([INIT, DONE])
    async with session(mode="plan") as s:
        assert (await s.dispatch("outsider", "Go")).error is None


@pytest.mark.parametrize("limit", [("--max-tokens", 50_000), ("--max-usd", 0.5)])
async def test_its_spend_counts_and_the_next_does_not_start(cursor, cli, project, home, limit):
    prices = '[model_info."cursor:default"]\ninput_usd = 1.0\noutput_usd = 10.0\n'
    (home / ".depute/config.toml").write_text(prices)
    cursor([INIT, ("shell", "echo x >> log"), ("result", 60_000)])
    how = "--agent", "outsider", "--prompt", "{item}", "--items", "-", "--max-parallel", 1
    done = await cli("map", *how, "--mode", "edit", "--json", *limit, stdin=b"a\nb\n")
    assert [report["status"] for report in done.lines] == ["completed", "over_budget"]
    assert (project / "log").read_text() == "x\n"


async def test_an_output_schema_holds(cursor, session):
    cursor([INIT, ("say", "Seven."), DONE], [INIT, ("say", '{"n": 7}'), DONE])
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go", output={"type": "object", "required": ["n"]})
    assert report.output == {"n": 7}


async def test_a_parent_reads_its_receipt_and_progress_is_live(cursor, model, cli):
    cursor([INIT, ("shell", "touch a"), ("say", "I changed z."), DONE])
    model.on("Top", agent("Go", "outsider"), lambda request: request.last)
    done = await cli("run", "--mode", "edit", "--events", "Top")
    digest = done.lines[-1]["report"]["text"]
    assert "changed a;" in digest and "do not pass depute's gate" in digest
    own = [line["type"] for line in done.lines if line["agent"] == "outsider"]
    assert own.index("call_started") < own.index("call_finished") < own.index("run_finished")


@pytest.mark.parametrize("isolation", [{}, {"isolation": "worktree"}])
async def test_after_a_crash_a_writer_is_not_run_again(cursor, define, cli, project, isolation):
    define("cursor", **isolation)
    commit(project)
    cursor([INIT, ("shell", "echo x >> log"), ("hang", 0)], [INIT, ("say", "Checked."), DONE])
    how = "run", "--agent", "outsider", "--mode", "edit", "--events", "Go"
    process = await start_depute(*how, cwd=project)
    async with asyncio.timeout(60):
        while b'"so_far"' not in (line := await process.stdout.readline()):
            assert line
    process.kill()
    await finish(process)
    report = (await cli("resume", "--json")).json
    assert report["status"] == "failed" and report["error"].startswith("Outcome unknown")
    assert isolation or report["receipt"]["files_changed"] == ["log"]
    report = (await cli("run", "--session", report["id"], "--json", *how[3:5], "Go on")).json
    assert (report["status"], report["text"]) == ("completed", "Checked."), report["error"]
    assert (project / "log").read_text() == "x\n"


async def test_after_an_interruption_it_is_told_and_carries_on(
    cursor, session, project, transcript
):
    cursor([INIT, ("shell", "touch a"), ("hang", 0)], [INIT, DONE])
    async with session(mode="edit", agent="outsider") as s:
        running = asyncio.create_task(s.run("Go"))
        async with asyncio.timeout(60):
            while not (project / "a").exists():
                await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        running.cancel()
        await asyncio.wait([running])
        report = await s.resume()
        again = launches(await transcript(s, report))[1]["argv"]
    assert (report.status, report.receipt.files_changed) == ("completed", ["a"])
    assert "--resume" in again and "may be partly done" in again[-1]
