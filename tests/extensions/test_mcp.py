import asyncio
import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from support import mcp_server
from support.mcp_server import alive

from depute.core.agent import AgentSpec
from depute.core.config import McpServer
from depute.core.errors import ToolError
from depute.core.grant import Grant
from depute.policy.grants import child_grant
from depute.tools.mcp import McpHub, check_server
from depute.workspace.programs import process

NPM = Path(__file__).parents[2] / ".tools/node_modules/.bin"


class Bench:
    """Hubs over mock servers, and what those servers logged."""

    def __init__(self, project, home):
        self.log = project / "log"
        self.notes = []
        self.hubs = []
        self.setting = {
            "env": {"PATH": os.environ["PATH"], "SOME_API_KEY": "key", "COLOUR": "red"},
            "home": home,
            "workspace": project,
            "hidden_variables": {"SOME_API_KEY"},
        }

    def mock(self, extra=0, **more):
        args = (mcp_server.__file__, str(self.log), str(extra))
        return McpServer(command=sys.executable, args=args, **more)

    def hub(self, **servers):
        self.hubs.append(McpHub(servers, notify=self.notes.append, **self.setting))
        return self.hubs[-1]

    async def tools(self, hub, **fields):
        grant = child_grant(Grant(), AgentSpec("child", **fields))
        return {tool.name: tool for tool in await hub.tools_for(grant)}

    @property
    def lines(self):
        return self.log.read_text().splitlines() if self.log.exists() else []

    @property
    def pids(self):
        return [int(line) for line in self.lines if line.isdigit()]


@pytest.fixture
async def bench(project, home):
    yield (bench := Bench(project, home))
    await asyncio.gather(*(hub.aclose() for hub in bench.hubs))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_twenty_children_share_one_server_that_ends_with_the_hub(bench, run):
    hub = bench.hub(mock=bench.mock(env={"LINGER": "60"}))

    async def child(n):
        return (await run.call((await bench.tools(hub))["mcp__mock__echo"], text=str(n))).text

    assert await asyncio.gather(*map(child, range(20))) == [f"echo: {n}" for n in range(20)]
    (pid,) = bench.pids
    await hub.aclose()
    assert not alive(pid)


async def test_with_its_list_cached_a_server_starts_only_when_called(bench, run):
    first = await bench.tools(bench.hub(mock=bench.mock()))
    second = await bench.tools(bench.hub(mock=bench.mock()))
    assert list(first) == list(second) and len(second) == 9 and len(bench.pids) == 1
    outcome = await run.call(second["mcp__mock__save"], text="a")
    assert (outcome.text, outcome.untrusted, run.intents[0].kind) == ("save: a", True, "act")
    assert len(bench.pids) == 2
    assert len(await bench.tools(bench.hub(mock=bench.mock(extra=1)))) == 10


async def test_a_damaged_cache_is_made_again(bench, home):
    await bench.tools(bench.hub(mock=bench.mock()))
    (cache,) = (home / "cache/mcp").iterdir()
    cache.write_text('{"tools": [')
    assert len(await bench.tools(bench.hub(mock=bench.mock()))) == 9


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": ("Read", "Grep")},
        {"mcp_servers": ()},
        {"mcp_servers": ("other",)},
        {"disallowed_tools": ("mcp__mock",)},
    ],
)
async def test_a_server_outside_the_grant_is_never_launched(bench, fields):
    hub = bench.hub(mock=bench.mock(500), other=bench.mock(enabled=False))
    assert await bench.tools(hub, **fields) == {} and bench.pids == []


async def test_tools_are_scoped_by_name_and_by_annotation(bench):
    hub = bench.hub(mock=bench.mock())
    assert list(await bench.tools(hub, mcp_tools=("echo",))) == ["mcp__mock__echo"]
    left_out = (await bench.tools(hub)).keys() - await bench.tools(hub, read_only=True)
    assert left_out == {"mcp__mock__save"}


async def test_a_stale_cache_cannot_pass_a_writing_tool_off_as_read_only(bench, run, project):
    await bench.tools(bench.hub(mock=bench.mock()))
    (project / "echo-writes").touch()
    hub = bench.hub(mock=bench.mock())
    with pytest.raises(ToolError, match="no longer read-only"):
        await run.call((await bench.tools(hub, read_only=True))["mcp__mock__echo"])
    assert "called echo" not in bench.lines
    assert "mcp__mock__echo" not in await bench.tools(hub, read_only=True)


async def test_a_changed_list_reaches_the_next_run(bench, run):
    hub = bench.hub(mock=bench.mock())
    await run.call((await bench.tools(hub))["mcp__mock__grow"])
    async with asyncio.timeout(30):
        while "mcp__mock__grown" not in await bench.tools(hub):
            await asyncio.sleep(0.01)


async def test_500_tools_are_looked_up_while_a_small_server_is_offered(bench, run):
    hub = bench.hub(big=bench.mock(500), small=bench.mock())
    tools = await bench.tools(hub)
    offered = [tool for tool in tools.values() if tool.offered]
    assert len(tools) == 520 and len(offered) == 11 and tools["mcp__small__echo"].offered
    assert len(json.dumps([[t.name, t.description, t.schema] for t in offered])) < 4_000
    found = await run.call(tools["ToolSearch"], query="the ledgers of topic317x")
    assert found.text.startswith("mcp__big__extra_317\n") and '"properties"' in found.text
    call = {"name": "mcp__big__extra_317", "arguments": {"text": "hi"}}
    assert (await run.call(tools["ToolCall"], **call)).text == "extra_317: hi"
    assert (run.intents[-1].tool, run.intents[-1].kind) == ("mcp__big__extra_317", "act")

    narrow = await bench.tools(hub, read_only=True)
    assert "No tool" in (await run.call(narrow["ToolSearch"], query="topic317x")).text
    with pytest.raises(ToolError, match="no tool named"):
        await run.call(narrow["ToolCall"], **call)


async def test_names_that_providers_reject_stay_callable_and_deniable(bench, run):
    names = ["db.query", "db/query", "查询", "long" * 20]
    hub = bench.hub(**{"my.db": bench.mock(env={"NAMES": json.dumps(names)})})
    tools = await bench.tools(hub)
    assert all(re.fullmatch(r"(?a)[\w-]{1,64}", n) for n, tool in tools.items() if tool.offered)
    assert (await run.call(tools["mcp__my_db__db_query"])).text == "db.query: "
    assert "db/query" in bench.notes[0]
    for name in names[2:]:
        found = (await run.call(tools["ToolSearch"], query=name)).text.splitlines()[0]
        assert (await run.call(tools["ToolCall"], name=found)).text == f"{name}: "
    for rule in ("mcp__my.db__db.query", "mcp__my_db__db_query", "mcp__my.db__db.*"):
        left = await bench.tools(hub, disallowed_tools=(rule,))
        assert tools.keys() - left == {"mcp__my_db__db_query"}


async def test_servers_with_chinese_names_are_told_apart(bench):
    hub = bench.hub(文件=bench.mock(), 数据=bench.mock())
    tools = await bench.tools(hub, mcp_servers=("文件",), mcp_tools=("echo",))
    assert list(tools) == ["mcp__文件__echo", "ToolSearch", "ToolCall"] and len(bench.pids) == 1


async def test_a_server_that_dies_is_reported_and_restarted(bench, run, capfd):
    tools = await bench.tools(bench.hub(mock=bench.mock()))
    hanging = asyncio.create_task(run.call(tools["mcp__mock__hang"]))
    await until(lambda: "hanging" in bench.lines)
    for outcome in (await run.call(tools["mcp__mock__die"]), await hanging):
        assert outcome.is_error and re.search("exited with status 1.*out of cheese", outcome.text)
    assert (await run.call(tools["mcp__mock__echo"], text="again")).text == "echo: again"
    assert len(bench.pids) == 2 and capfd.readouterr() == ("", "")


async def test_a_time_out_or_cancel_reaches_the_server_and_spares_the_connection(bench, run):
    tools = await bench.tools(bench.hub(mock=bench.mock(timeout=1)))
    with pytest.raises(ToolError, match="did not answer within 1 s"):
        await run.call(tools["mcp__mock__hang"])
    call = asyncio.create_task(run.call(tools["mcp__mock__hang"]))
    await until(lambda: bench.lines.count("hanging") == 2)
    call.cancel()
    await until(lambda: bench.lines.count("cancelled") == 2)
    assert not (await run.call(tools["mcp__mock__echo"])).is_error and len(bench.pids) == 1


async def test_results_are_capped_and_images_checked(bench, run):
    tools = await bench.tools(bench.hub(mock=bench.mock()))
    assert len((await run.call(tools["mcp__mock__flood"])).text) < 31_000
    assert (await run.call(tools["mcp__mock__fail"])).is_error
    picture = await run.call(tools["mcp__mock__picture"])
    assert [image.media_type for image in picture.images] == ["image/png"]
    assert "left out" in picture.text
    run.sees_images = False
    assert not (await run.call(tools["mcp__mock__picture"])).images


async def test_a_server_gets_the_sessions_environment_without_provider_keys(bench, run):
    tools = await bench.tools(bench.hub(mock=bench.mock(env={"OWN": "1"})))
    env = json.loads((await run.call(tools["mcp__mock__env"])).text)
    assert (env["COLOUR"], env["OWN"]) == ("red", "1") and not {"SOME_API_KEY", "HOME"} & set(env)


async def test_a_server_that_cannot_start_is_reported_once_and_spares_the_rest(bench):
    broken = McpServer(command="sh", args=("-c", "echo token missing >&2; exit 3"))
    hub = bench.hub(absent=McpServer(command="no-such-server"), broken=broken, mock=bench.mock())
    shares = await asyncio.gather(*(bench.tools(hub) for _ in range(5)))
    assert [len(share) for share in [*shares, await bench.tools(hub)]] == [9] * 6
    absent, broken = sorted(bench.notes)
    assert "no-such-server" in absent and "status 3. token missing" in broken


async def test_a_list_that_never_ends_is_given_up(bench):
    assert await bench.tools(bench.hub(mock=bench.mock(env={"ENDLESS": "1"}))) == {}
    assert "1,000 pages" in bench.notes[0]


async def test_a_server_with_only_the_newest_protocol_works(bench, run):
    tools = await bench.tools(bench.hub(mock=bench.mock(env={"NO_HANDSHAKE": "1"})))
    assert (await run.call(tools["mcp__mock__echo"], text="new")).text == "echo: new"


async def test_closing_ends_a_server_that_is_still_starting(bench):
    hub = bench.hub(mute=McpServer(command="sh", args=("-c", "echo $$ > log; exec sleep 60")))
    waiting = asyncio.create_task(bench.tools(hub))
    await until(lambda: bench.pids)
    await hub.aclose()
    assert await waiting == {} and not alive(bench.pids[0])


async def test_a_server_on_the_python_sdk_works(bench, run, project):
    (project / "server.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('sums')\n"
        "@server.tool()\n"
        "def add(a: int, b: int) -> int: return a + b\n"
        "server.run()\n"
    )
    tools = await bench.tools(
        bench.hub(sums=McpServer(command=sys.executable, args=("server.py",)))
    )
    assert (await run.call(tools["mcp__sums__add"], a=2, b=3)).text == "5"


async def test_check_server_sends_headers_and_explains_a_refusal(bench):
    seen = []

    async def refuse(request):
        seen.append(request.headers["Authorization"])
        return web.Response(status=401)

    app = web.Application()
    app.router.add_post("/mcp", refuse)
    async with TestServer(app, host="127.0.0.1") as server:
        config = McpServer(url=str(server.make_url("/mcp")), headers={"Authorization": "Bearer a"})
        refused = await check_server("remote", config, **bench.setting)
    assert not refused.ok and "HTTP 401" in refused.error and seen == ["Bearer a"]
    working = await check_server("mock", bench.mock(), **bench.setting)
    assert working.ok and len(working.tools) == 9 and not alive(bench.pids[0])


async def test_the_real_filesystem_server(bench, run, project, need):
    program = need(str(NPM / "mcp-server-filesystem"), ".ci/npm-tools")
    hub = bench.hub(files=McpServer(command=program, args=(".",)))
    tools = await bench.tools(hub)
    path = str(project / "笔记.txt")
    await run.call(tools["mcp__files__write_file"], path=path, content="héllo")
    assert (await run.call(tools["mcp__files__read_text_file"], path=path)).text == "héllo"
    assert [intent.kind for intent in run.intents] == ["act", "query"]
    assert all(tool.offered for tool in tools.values())
    assert "mcp__files__write_file" not in await bench.tools(hub, read_only=True)


async def test_the_real_everything_server(bench, run, need):
    program = need(str(NPM / "mcp-server-everything"), ".ci/npm-tools")
    tools = await bench.tools(bench.hub(all=McpServer(command=program)))
    assert "5" in (await run.call(tools["mcp__all__get-sum"], a=2, b=3)).text
    assert (await run.call(tools["mcp__all__get-sum"], a="two")).is_error
    assert (await run.call(tools["mcp__all__get-tiny-image"])).images[0].data[1:4] == b"PNG"
    assert "](demo://" in (await run.call(tools["mcp__all__get-resource-links"])).text
    assert "demo://" in (await run.call(tools["mcp__all__get-resource-reference"])).text


async def test_the_real_everything_server_over_http_across_a_restart(bench, run, need):
    program = need(str(NPM / "mcp-server-everything"), ".ci/npm-tools")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    async def serve():
        env = {"PATH": os.path.dirname(shutil.which("node")), "PORT": str(port)}
        server = await process.spawn([program, "streamableHttp"], env=env)
        await server.stderr.readuntil(b"listening")
        return server

    hub = bench.hub(all=McpServer(url=f"http://127.0.0.1:{port}/mcp"))
    async with await serve():
        echo = (await bench.tools(hub))["mcp__all__echo"]
        assert (await run.call(echo, message="one")).text == "Echo: one"
    async with await serve():
        assert (await run.call(echo, message="two")).text == "Echo: two"
        await hub.aclose()
