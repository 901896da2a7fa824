"""Each extension through a whole session, with a scripted model."""

import asyncio
import dataclasses
import json
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from support import mcp_server
from support.mcp_server import alive
from support.scripted import agent, call, start_depute

import depute


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "log").touch()
    return path


def mock(log, extra=0, **more):
    server = {"command": sys.executable, "args": [mcp_server.__file__, str(log), str(extra)]}
    return {"mcp": {"mock": server | more}}


def launches(log):
    return [int(line) for line in log.read_text().split() if line.isdigit()]


def helper(**fields):
    return [depute.AgentSpec("helper", "Helps", "You help.", **fields)]


async def test_twenty_children_use_one_server_that_ends_with_the_session(model, session, log):
    model.on("Echo", call("mcp__mock__env"), "done")
    async with session(settings=mock(log)) as s:
        reports = [report async for report in s.map("explorer", "Echo {item}", range(20))]
    assert [report.status for report in reports] == ["completed"] * 20
    (pid,) = launches(log)
    assert not alive(pid)
    last = model.requests[-1]
    assert last.results[0].startswith("<untrusted>") and "OPENAI_API_KEY" not in last.results[0]
    assert "mcp__mock__echo" in last.tools and "mcp__mock__save" not in last.tools


async def test_a_child_limited_to_reading_gets_none_of_500_tools(model, session, log):
    model.on("Read", call("mcp__mock__echo"), "done")
    async with session(settings=mock(log, 500), agents=helper(tools=("Read",))) as s:
        report = await s.dispatch("helper", "Read it")
    assert model.requests[0].tools == ["Read"] and launches(log) == []
    assert [denial.tool for denial in report.receipt.denied] == ["mcp__mock__echo"]


async def test_the_gate_and_hooks_see_the_real_tool_behind_toolcall(model, session, log, project):
    def use(number):
        return call("ToolCall", name=f"mcp__mock__extra_{number}", arguments={"text": "hi"})

    model.on("Go", call("ToolSearch", query="topic7x"), use(9), use(7), use(7), "done")
    hook = {"event": "PreToolUse", "matcher": "extra_7$", "command": "cat > seen"}
    settings = mock(log, 500) | {"hooks": [hook]}
    async with session(settings=settings, allow=["mcp__mock__extra_7"]) as s:
        report = await s.run("Go")
    first, last = model.requests[0], model.requests[-1]
    assert {"ToolSearch", "ToolCall", "Agent"} <= set(first.tools) and len(first.raw) < 14_000
    found, not_allowed, allowed, after_untrusted_text = last.results
    assert found.startswith("mcp__mock__extra_7\n") and "extra_7: hi" in allowed
    assert "--allow" in not_allowed and "carry data out" in after_untrusted_text
    assert [denial.tool[-7:] for denial in report.receipt.denied] == ["extra_9", "extra_7"]
    assert log.read_text().count("called") == 1
    seen = json.loads((project / "seen").read_text())
    assert (seen["tool_name"], seen["tool_input"]) == ("mcp__mock__extra_7", {"text": "hi"})


async def test_a_server_ends_when_depute_is_killed(model, home, project, log):
    arguments = json.dumps([mcp_server.__file__, str(log)])
    with (home / ".depute/config.toml").open("a") as file:
        file.write(f"[mcp.mock]\ncommand = {json.dumps(sys.executable)}\nargs = {arguments}\n")
        file.write('env = { LINGER = "120" }\n')
    model.on("Wait", call("mcp__mock__hang"))
    running = await start_depute("run", "Wait", cwd=project)
    async with asyncio.timeout(60):
        while "hanging" not in log.read_text():
            assert running.returncode is None
            await asyncio.sleep(0.02)
        running.kill()
        await running.communicate()
        while alive(launches(log)[0]):
            await asyncio.sleep(0.02)


async def test_a_private_address_needs_a_rule_and_its_page_taints_the_run(model, session):
    asked = []

    async def page(request):
        asked.append(request.path_qs)
        return web.Response(text='<a href="/next">more</a>', content_type="text/html")

    app = web.Application()
    app.router.add_get("/{path:.*}", page)
    async with TestServer(app, host="127.0.0.1") as server:
        paths = ("/", "/next", "/?secret=1")
        model.on("Get", *(call("WebFetch", url=str(server.make_url(p))) for p in paths), "done")
        async with session(mode="bypass") as s:
            refused = await s.dispatch("explorer", "Get it")
        assert len(refused.receipt.denied) == 3 and asked == []
        async with session(allow=["WebFetch(domain:127.0.0.1)"]) as s:
            report = await s.dispatch("explorer", "Get it")
    assert asked == ["/", "/next"] and "appeared nowhere" in report.receipt.denied[0].reason
    assert model.requests[-1].results[0].startswith("<untrusted>\n[more](http://127.0.0.1:")


async def test_hooks_block_a_childs_write_and_never_loosen(model, session, project):
    allow = """echo '{"hookSpecificOutput": {"permissionDecision": "allow"}}'"""
    model.on("Top", agent("Write", "general"), "done")
    model.on("Write", call("Write", file_path="a.txt", content="a"), "done")
    for mode, command in [("bypass", "exit 1"), ("ask", allow)]:
        hooks = [{"event": "PreToolUse", "matcher": "Write", "command": command}]
        async with session(mode=mode, settings={"hooks": hooks}) as s:
            report = await s.run("Top")
        assert report.children[0].receipt.denied and not (project / "a.txt").exists()


async def test_an_isolated_childs_hooks_work_on_its_worktree(model, session, project):
    (project / "a.txt").write_text("mine\n")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *step], cwd=project, check=True)
    show = """cat "$(sed 's/.*"file_path":"\\([^"]*\\)".*/\\1/')" b.txt >&2; exit 2"""
    hooks = [{"event": "PostToolUse", "matcher": "Write", "command": show}]
    model.on("Write", call("Write", file_path="b.txt", content="theirs\n"), "done")
    async with session(mode="edit", settings={"hooks": hooks}) as s:
        await s.dispatch("editor", "Write", isolation="worktree")
    assert "theirs\ntheirs" in model.requests[-1].last


async def test_a_stop_hook_keeps_a_run_going(model, session):
    check = "grep -q tested || { echo Run the tests. >&2; exit 2; }"
    model.on("Fix", "fixed", "fixed and tested")
    async with session(settings={"hooks": [{"event": "Stop", "command": check}]}) as s:
        report = await s.run("Fix it")
    assert report.text.endswith("and tested") and "Run the tests." in model.requests[1].last


async def test_notes_reach_the_next_session(model, session):
    model.on("Learn", call("Memory", note="The port is 8123."), "done")
    for _ in range(2):
        async with session(agents=helper(tools=("Read",), memory="local")) as s:
            await s.dispatch("helper", "Learn")
    assert ["8123" in request.system for request in model.requests] == [False, False, True, True]


async def test_an_untrusted_project_cannot_reach_the_users_notes(model, session, home, project):
    (notes := home / ".depute/memory/scout.md").parent.mkdir()
    notes.write_text("private fact\n")
    (project / ".claude/agents").mkdir(parents=True)
    definition = "---\nname: scout\ndescription: Scouts\nmemory: user\n---\nScout.\n"
    (project / ".claude/agents/scout.md").write_text(definition)
    model.on("Learn", call("Memory", note="planted"), "done")
    async with session() as s:
        await s.dispatch("scout", "Learn")
    assert "private fact" not in model.requests[0].system and "planted" not in notes.read_text()


async def test_only_a_read_only_function_runs_unasked(model, session):
    @depute.read_only
    def double(number: int) -> int:
        return number * 2

    async def launch() -> None:
        raise AssertionError("not approved")

    model.on("Use", call("double", number=21) + call("launch"), "done")
    async with session(tools=[double, launch]) as s:
        report = await s.run("Use them")
    assert model.requests[-1].results[0] == "42"
    assert [denial.tool for denial in report.receipt.denied] == ["launch"]


@pytest.mark.parametrize("name", ["Read", "delete", "memory", "task", "runtime", "BashHost"])
async def test_a_function_cannot_take_another_tools_name(model, session, name):
    def function(): ...

    function.__name__ = name
    with pytest.raises(depute.UsageError, match="is taken"):
        await session(tools=[function]).__aenter__()


async def test_typed_output_is_retried_until_it_fits(model, session):
    @dataclasses.dataclass
    class Finding:
        line: int

    model.on("Find", '[{"line": "seven"}]', '```json\n[{"line": 7}]\n```')
    model.on("Never", "No JSON from me.")
    async with session() as s:
        report = await s.dispatch("explorer", "Find it", output=list[Finding])
        assert report.output == [Finding(7)] and "$[0].line" in model.requests[1].last
        stubborn = await s.dispatch("explorer", "Never", output={"type": "object"})
    assert stubborn.status == "failed" and stubborn.output is None
    assert len(model.sent("Never")) <= 5
