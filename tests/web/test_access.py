import re
import signal
import sys

import aiohttp
import pytest
from support.command import command
from support.console import Client, start_server
from support.scripted import call, finish, start_depute

from depute.core.errors import UsageError
from depute.web.accounts import PERMISSIONS
from depute.web.markdown import render

# Written out, so that a new route or a changed permission has to be looked at.
NEEDS = {
    None: "get_me set_preferences sign_in sign_out get_log",
    "view-agents": "list_agents get_agent explain_agent get_choices",
    "manage-agents": "create_agent update_agent delete_agent move_agent",
    "run": """list_sessions start_session dispatch get_session send_message resume_session
        list_approvals answer_approval archive_session restore_session delete_session get_run
        stream_events get_tree get_transcript get_diff cancel_run get_dashboard""",
    "admin": "get_settings change_setting test_mcp_server",
}


async def operations(server):
    paths = (await server.client(None)("GET /openapi.json")).json["paths"]
    return {
        operation["operationId"]: f"{method.upper()} {path}"
        for path, methods in paths.items()
        for method, operation in methods.items()
    }


async def test_every_route_against_every_permission(server):
    routes = await operations(server)
    needs = {name: need for need, names in NEEDS.items() for name in names.split()}
    assert routes.keys() == needs.keys()
    users = {permission: server.user(permission, permission) for permission in PERMISSIONS}
    for name, route in routes.items():
        route = re.sub(r"\{\w+\}", "absent", route)
        for token in (None, "wrong"):
            assert (await server.client(token)(route)).status == 401, route
        for permission, user in users.items():
            status = (await user(route)).status
            allowed = permission == "admin" or needs[name] in (None, permission)
            assert status in ((200, 201, 204, 404, 422) if allowed else (403,)), (route, permission)


async def test_users_reach_only_their_own_sessions(server, model, session):
    model.on("", call("Read", file_path="../outside.txt"), "Done")
    ann, bob = server.user("ann", "run"), server.user("bob", "run")
    await ann.finish(hers := await ann.start("Private"))
    async with session() as local:
        await local.run("From the command line")
    bodies = {"send_message": {"text": "Hello"}, "answer_approval": {"answer": "no"}}
    for name, route in (await operations(server)).items():
        for theirs in (hers, local.id) if "{id}" in route else ():
            got = await bob(route.format(id=theirs, request="x"), **bodies.get(name, {}))
            assert got.status == 404, route
    for route, key in ("sessions", "sessions"), ("dashboard", "figures"), ("log", "entries"):
        assert not (await bob(f"GET /api/{route}")).json[key]
        assert len((await ann(f"GET /api/{route}")).json[key]) == 1, route
    assert len((await server.admin("GET /api/sessions")).json["sessions"]) == 2


async def test_host_origin_size_and_content_policy(server):
    admin = server.admin
    assert (await admin("GET /api/me", headers={"origin": server.address})).status == 200
    for foreign in ({"host": "other.test"}, {"origin": "http://other.test"}, {"origin": "null"}):
        assert (await admin("POST /api/login", headers=foreign)).status == 403
    page = await server.client(None)("GET /")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "set-cookie" not in (await admin("POST /api/login")).headers

    async def chunks():
        for _ in range(20):
            yield b" " * 100_000

    assert (await admin("POST /api/sessions", prompt="x" * (1 << 20))).status == 413
    assert (await admin("POST /api/sessions", data=chunks())).status == 413
    assert (await admin("PUT /api/me", data=b'{"custom_agents": true}')).status == 200
    for broken in (b"{", b'{"prompt": "\\ud800"}', b"[" * 100_000):
        assert (await admin("POST /api/sessions", data=broken)).status == 400


async def test_tokens_are_hashed_and_can_be_revoked(server, home, capsys):
    _, out = await command(capsys, "users", "add", "ann", "--can", "view-agents, RUN")
    ann = server.client(out.split()[-1])
    assert (await ann("GET /api/me")).json["can"] == ["view-agents", "run"]
    browser = server.client((await ann("POST /api/login")).json["token"])
    assert (await browser("GET /api/me")).json["name"] == "ann"
    stored = home / ".depute/server/users.json"
    assert "dpt_" not in stored.read_text() and stored.stat().st_mode & 0o077 == 0
    for name, can in ("Ann", "run"), ("operator", "run"), ("b b", "run"), ("bob", "fly"):
        with pytest.raises(UsageError):
            await command(capsys, "users", "add", name, "--can", can)
    await command(capsys, "users", "revoke", "ann")
    assert [(await each("GET /api/me")).status for each in (ann, browser)] == [401, 401]
    assert re.search(r"ann +revoked", (await command(capsys, "users", "list"))[1])


async def test_a_request_cannot_loosen_the_servers_terms(model, project, home):
    model.on("", call("Write", file_path="a.txt", content="a"), "Done")
    with (home / ".depute/config.toml").open("a") as file:
        file.write("[sources.team]\nbuiltins = 'all'\n[sources.other]\n")
    async with start_server(project, mode="edit", source="team", max_turns=1) as server:
        ann = server.user("ann", "run")
        task = {"subagent_type": "general", "prompt": "Write"}
        for looser in ({"mode": "bypass"}, {"source": "other"}):
            assert (await ann("POST /api/dispatch", **task, **looser)).status == 403
        for unknown in ("allow", "max_usd", "settings", "workspace", "model"):
            assert (await ann("POST /api/dispatch", **task, **{unknown: "x"})).status == 422
        await ann.finish(planning := await ann.start("Write", mode="plan"))
        model.on("", call("Write", file_path="a.txt", content="a"))
        await ann(f"POST /api/sessions/{planning}/messages", text="Again")
        await ann.finish(planning)
        assert not (project / "a.txt").exists()
        assert (await ann("POST /api/dispatch", **task)).json["status"] == "max_turns"


@pytest.mark.parametrize(
    "reach",
    [
        call("Bash", command="touch made", access="host"),
        call("Bash", command="touch made", access="network"),
        call("Write", file_path=".depute/config.toml", content="[permissions]"),
        call("Read", file_path=".env"),
    ],
)
async def test_only_an_admin_approves_past_the_guards(reach, server, model, project):
    (project / ".env").write_text("KEY=1")
    model.on("", reach, "Done")
    ann = server.user("ann", "run")
    route = await ann.approval(session := await ann.start("Go"))
    for answer in ("once", "session", "always"):
        assert (await ann(route, answer=answer)).status == 403
    assert (await ann(route, answer="no")).status == 204
    assert (await ann.finish(session))["receipt"]["denied"]


def test_markdown_runs_nothing_and_loads_nothing():
    html = render("<script>x</script> ![a](https://a.test/i) [b](javascript:x) [c](/api) **d**")
    assert re.findall(r"<(\w+)", html) == ["p", "a", "strong"]
    assert 'rel="noopener noreferrer"' in html
    assert "style" not in render("|a|\n|:-:|\n|b|")


async def test_serve_prints_a_link_that_signs_in(model, project):
    process = await start_depute("serve", "--port", 0, cwd=project)
    try:
        await process.stdout.readline()
        link = (await process.stdout.readline()).decode().split()[-1]
        address, token = link.split("/#token=")
        assert address.startswith("http://127.0.0.1:")
        async with aiohttp.ClientSession() as http:
            assert "admin" in (await Client(http, address, token)("GET /api/me")).json["can"]
    finally:
        process.send_signal(signal.SIGTERM)
    assert (await finish(process)).status == 0


async def test_a_missing_extra_names_its_command(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(UsageError, match=r"pip install .*depute\[web\]"):
        await command(capsys, "serve")
