import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from mcp import types
from support.codex import codex as codex
from support.codex import tool_call
from support.scripted import call, finish, hang, start_depute

ERAS = pytest.mark.parametrize("era", ["legacy", "auto"])


async def use(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).structured_content


async def test_the_five_tools(served, model, project):
    (project / "a.py").write_text("x = 1\n")
    (project / "b.py").write_text("y = 2\n")
    model.on("Find", call("Read", file_path="a.py"), "It is at a.py:1")
    model.on("Count", '{"n": 3}')
    model.on("Long", "x" * 12_000 + "THE END")
    model.on("Name", lambda request: f"Saw {request.task}")
    model.on("Write", call("Write", file_path="new.txt", content="x"), "Wrote it.")
    async with served() as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["list_agents", "dispatch", "map", "status", "cancel"]
        assert "explorer" in [row["name"] for row in (await use(client, "list_agents"))["agents"]]

        found = await client.call_tool("dispatch", {"subagent_type": "explorer", "prompt": "Find"})
        report = found.structured_content
        assert (report["status"], report["receipt"]["files_read"]) == ("completed", ["a.py"])
        assert report["receipt"]["citations"] == [{"path": "a.py", "line": 1, "status": "seen"}]
        assert "It is at a.py:1" in found.content[0].text and not found.is_error
        assert await use(client, "status", id=report["id"]) == report

        shape = {"type": "object", "properties": {"n": {"type": "integer"}}}
        counted = await use(client, "dispatch", system_prompt="Be.", prompt="Count", output=shape)
        assert counted["output"] == {"n": 3}

        long = await client.call_tool("dispatch", {"subagent_type": "plan", "prompt": "Long"})
        assert "status, offset 12000" in long.content[0].text
        rest = {"id": long.structured_content["id"], "offset": 12_000}
        assert "THE END" in (await client.call_tool("status", rest)).content[0].text

        mapped = await use(client, "map", subagent_type="plan", prompt="Name {item}", glob="*.py")
        assert mapped["status"] == "completed"
        assert [each["text"] for each in mapped["reports"]] == ["Saw Name a.py", "Saw Name b.py"]
        assert (await use(client, "status", id=f"{mapped['id']}-1"))["item"] == "b.py"

        # This client has no elicitation.
        wrote = await use(client, "dispatch", subagent_type="general", prompt="Write")
        assert "--allow" in wrote["receipt"]["denied"][0]["reason"]
        assert not (project / "new.txt").exists()

        for tool, arguments, cause in [
            ("dispatch", {"subagent_type": "explorr", "prompt": "Find"}, "explorer"),
            ("dispatch", {"subagent_type": "explorer"}, "prompt"),
            ("dispatch", {"subagent_type": "explorer", "prompt": "Find", "mode": "bypass"}, "mode"),
            ("map", {"subagent_type": "explorer", "prompt": "Name", "items": [1]}, "{item}"),
            ("map", {"subagent_type": "explorer", "prompt": "{item}"}, "items"),
            ("status", {"id": "nothing"}, "no run nothing"),
            ("cancel", {"id": report["id"] + ".9.9"}, "no run"),
        ]:
            wrong = await client.call_tool(tool, arguments)
            assert wrong.is_error and cause in wrong.content[0].text


@ERAS
async def test_progress_cancellation_and_approvals(served, model, project, era):
    questions, progress = [], []
    answers = iter([{"answer": "once"}, {"answer": "no", "message": "Use c.txt"}, {}, None])

    async def elicit(context, question):
        questions.append(question.message)
        content = next(answers, {"answer": "once"})
        return types.ElicitResult(
            action="decline" if content is None else "accept", content=content
        )

    async def note(done, total, message):
        progress.append((done, total, message))

    async def until_progress_shows_it(request):
        while not any("Slow" in message for *_, message in progress):
            await asyncio.sleep(0.01)
        return "Done."

    writes = [call("Write", file_path=f"{n}.txt", content=f"text {n}") for n in range(14)]
    model.on("Write", *writes, "Done.")
    model.on("Slow", until_progress_shows_it)
    model.on("Item", "Done.")
    model.on("Hang", hang)
    async with served(mode=era, elicitation_callback=elicit) as client:
        report = await use(client, "dispatch", subagent_type="general", prompt="Write")
        if era == "auto":  # more questions than one call may ask
            report = await use(client, "status", id=report["id"])
        assert report["status"] == "completed" and len(questions) == 14
        assert "general asks: Write 0.txt" in questions[0] and "+text 0" in questions[0]
        assert {path.stem for path in project.iterdir()} == {"0", *map(str, range(4, 14))}
        assert "Use c.txt" in model.sent("Write")[-1].results[1]

        slow = {"subagent_type": "explorer", "prompt": "Slow"}
        await client.call_tool("dispatch", slow, progress_callback=note)
        progress.clear()
        items = {"subagent_type": "explorer", "prompt": "Item {item}", "items": [1, 2, 3]}
        await client.call_tool("map", items, progress_callback=note)
        numbers = [done for done, *_ in progress]
        assert numbers == sorted(set(numbers)) and progress[-1][:2] == (3, 3)

        calling = asyncio.create_task(use(client, "dispatch", subagent_type="plan", prompt="Hang"))
        await model.until("Hang")
        [running] = (await use(client, "status"))["running"]
        calling.cancel()
        assert (await use(client, "status", id=running["id"]))["status"] == "cancelled"


async def test_with_nobody_to_ask_the_text_names_the_flag(served, model):
    model.on("Write", call("Write", file_path="a.txt", content="x"), "I could not.")
    async with served() as client:
        task = {"subagent_type": "general", "prompt": "Write {item}"}
        for tool, more in (("dispatch", {}), ("map", {"items": [1, 2]})):
            [text] = (await client.call_tool(tool, task | more)).content
            assert text.text.count("Denied Write:") == 1 and "--mode edit" in text.text


async def test_null_leaves_an_argument_out(served, model):
    model.on("Task", "Fine.")
    nulls = dict.fromkeys(("description", "attempts", "background", "tools"))
    async with served() as client:
        done = await client.call_tool(
            "dispatch", nulls | {"subagent_type": "plan", "prompt": "Task"}
        )
    assert done.structured_content["text"] == "Fine."


async def test_work_outlives_its_call(served, model):
    release = asyncio.Event()

    async def later(request):
        await release.wait()
        return "At last."

    model.on("Later", later)
    model.on("Hang", hang)
    model.on("Hang 0", "Quick.")
    async with served("--wait", "0.2", "--max-parallel", "3") as client:
        slow = await use(client, "dispatch", subagent_type="explorer", prompt="Later")
        assert slow["status"] == "running" and slow["id"] in slow["next"]
        how = {"subagent_type": "plan", "prompt": "Hang {item}", "background": True}
        batch = await use(client, "map", items=list(range(6)), **how)
        await model.until("Hang", 3)
        assert (await use(client, "status", id=f"{batch['id']}-1"))["status"] == "running"
        assert (await use(client, "cancel", id=f"{batch['id']}-1"))["status"] == "cancelled"
        stopped = await use(client, "cancel", id=batch["id"])
        assert stopped["status"] == "cancelled"
        assert [each["status"] for each in stopped["reports"]] == ["completed"] + ["cancelled"] * 5
        release.set()
        while (report := await use(client, "status", id=slow["id"]))["status"] == "running":
            pass
        assert report["text"] == "At last."
    async with served() as client:  # a later server finds it in the journal
        assert (await use(client, "status", id=slow["id"]))["text"] == "At last."


async def test_overlapping_calls_share_a_budget_and_later_ones_get_their_own(served, model):
    model.on("Go", "Done.")
    model.on("Hang", hang)
    model.usage = lambda request: (20_000, 20)
    go = {"subagent_type": "explorer", "prompt": "Go"}
    async with served("--max-agents", "1", "--total-tokens", "65000") as client:
        assert [(await use(client, "dispatch", **go))["status"] for _ in "12"] == ["completed"] * 2
        first = await use(client, "dispatch", subagent_type="plan", prompt="Hang", background=True)
        second = await client.call_tool("dispatch", go)
        assert second.is_error and "--max-agents" in second.structured_content["error"]
        await use(client, "cancel", id=first["id"])
        statuses = [(await use(client, "dispatch", **go))["status"] for _ in "123"]
        assert statuses[0] == "completed" and statuses[-1] == "over_budget"


@pytest.mark.parametrize("ending", ["input closes", "signal"])
async def test_leaving_stops_and_records_the_work(model, project, cli, ending):
    model.on("Hang", hang)
    server = await start_depute("mcp", cwd=project)
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    task = {"name": "dispatch", "arguments": {"subagent_type": "plan", "prompt": "Hang"}}
    for message in [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": task},
    ]:
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    await model.until("Hang")
    server.send_signal(signal.SIGTERM) if ending == "signal" else server.stdin.close()
    assert await server.wait() == (143 if ending == "signal" else 0)
    assert await server.stderr.read() == b""
    assert '"cancelled"' in (await cli("sessions", "list", "--json")).out


async def test_wrong_options_are_refused_at_once(cli):
    wrong = await cli("mcp", "--deny", "Read(")
    assert wrong.status == 2 and "Read(" in wrong.err


async def test_codex_dispatches(codex, model, project):
    (project / "a.py").write_text("x = 1\n")
    model.on("Find", call("Read", file_path="a.py"), "It is at a.py:1")
    passed = [name for name in os.environ if name.startswith(("DEPUTE_", "OPENAI_"))]
    add = codex.program, "mcp", "add", "depute", "--", sys.executable, "-m", "depute", "mcp"
    subprocess.run(add, cwd=project, check=True, capture_output=True)
    config, table = codex.home / "config.toml", "[mcp_servers.depute]\n"
    more = f'env_vars = {json.dumps(passed)}\ndefault_tools_approval_mode = "approve"\n'
    config.write_text(config.read_text().replace(table, f"{table}{more}required = true\n"))
    dispatch = tool_call("dispatch", subagent_type="explorer", prompt="Find")
    codex.play(dispatch | {"namespace": "mcp__depute"}, "Done.")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(codex.program, "exec", "--json", "--skip-git-repo-check", "Use depute"),
        cwd=project,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
    )
    done = await finish(process)
    assert done.status == 0, done.err
    assert "It is at a.py:1" in str(codex.results()), done.out
    assert "files_read" in str(codex.results())
