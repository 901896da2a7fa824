import json
import sys

import pytest
from support import mcp_server
from support.command import command

AUDITOR = {"name": "auditor", "description": "Audits", "prompt": "You audit."}


async def test_an_agent_is_the_file_that_the_command_line_reads(server, project, capsys):
    ann = server.user("ann", "view-agents", "manage-agents")
    made = await ann("POST /api/agents", **AUDITOR, tools=["Read"], skills=[], maxTurns=3)
    assert made.status == 201
    assert [made.json[key] for key in ("skills", "mcp_servers", "max_turns")] == [[], None, 3]
    listed = json.loads((await command(capsys, "agents", "list", "--json", "-C", project))[1])
    assert listed["agents"][-1]["tools"] == ["Read"]
    for taken in ("Auditor", "explorer"):
        assert (await ann("POST /api/agents", **AUDITOR | {"name": taken})).status == 409
    assert (await ann("POST /api/agents", **AUDITOR | {"prompt": " "})).status == 400

    changed = (await ann("PUT /api/agents/auditor", **made.json | {"tools": None})).json
    assert changed["tools"] is None and changed["max_turns"] == 3
    stale = await ann("PUT /api/agents/auditor", version=made.json["version"], prompt="Mine")
    assert stale.status == 409
    await command(capsys, "agents", "disable", "auditor", "-C", project)
    await ann("PUT /api/agent-order/auditor", position=0)
    page = (await ann("GET /api/agents?limit=1")).json
    assert [(each["name"], each["enabled"]) for each in page["agents"]] == [("auditor", False)]
    assert page["next"] == 1
    assert (await ann("DELETE /api/agents/auditor")).status == 204
    assert (await ann("GET /api/agents/auditor")).status == 404
    log = (await ann("GET /api/log")).json["entries"][::-1]
    details = ["created", "changed tools", "disabled", "moved to place 1", "deleted"]
    assert [entry["detail"] for entry in log] == details
    assert [entry["by"] == "ann" for entry in log] == [True, True, False, True, True]


async def test_fields_are_spelled_as_in_a_file(server):
    given = {"name": "a", "description": "A", "systemPrompt": "Be.", "tools": "Read, Grep"}
    made = (await server.admin("POST /api/agents", **given, hooks={})).json
    assert (made["prompt"], made["tools"], made["warnings"]) == ("Be.", ["Read", "Grep"], [])
    assert (await server.admin("PUT /api/agents/a", name="..")).status == 422
    wrong = await server.admin("PUT /api/agents/a", tools=[1])
    assert json.loads(wrong.text)["detail"] == "tools: Input should be a valid string."


async def test_a_built_in_keeps_all_but_its_model_servers_and_skills(server):
    change = "PUT /api/agents/explorer"
    changed = (await server.admin(change, model="high", skills=[], mcp_servers=[])).json
    assert (changed["model"], changed["skills"], changed["mcp_servers"]) == ("high", [], [])
    for fixed in ({"prompt": "x"}, {"tools": []}, {"enabled": False}, {"name": "x"}):
        assert (await server.admin(change, **fixed)).status == 400
    assert (await server.admin("DELETE /api/agents/explorer")).status == 400


@pytest.mark.parametrize(
    "reach",
    [
        {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}},
        {"runtime": "acp", "command": ["true"]},
        {"mcpServers": {"mine": {"command": "true"}}},
        {"mcp_servers": ["known", {"mine": {"command": "true"}}]},
    ],
)
async def test_managing_agents_starts_no_program(reach, server):
    ann = server.user("ann", "manage-agents")
    assert (await ann("POST /api/agents", **AUDITOR, **reach)).status == 403
    assert (await ann("PUT /api/agents/explorer", **reach)).status == 403
    assert (await server.admin("POST /api/agents", **AUDITOR, **reach)).status == 201
    assert (await ann("PUT /api/agents/auditor", prompt="Mine")).status == 403
    assert (await ann("DELETE /api/agents/auditor")).status == 403


async def test_managing_agents_reaches_no_other_path(server, project, home):
    ann = server.user("ann", "manage-agents")
    smuggled = "x\nruntime: acp\ncommand: [true]\n---"
    odd = {"name": "../../up/a", "description": smuggled, "prompt": f"---\n{smuggled}"}
    made = (await ann("POST /api/agents", **odd)).json
    assert made["path"] == f"{project}/.depute/agents/up-a.md"
    assert (made["description"], made["warnings"], made["locked"]) == (smuggled, [], None)
    for reach in ({"model": " Script//etc/x"}, {"model": "local/a.gguf"}, {"memory": "user"}):
        assert (await ann("POST /api/agents", **AUDITOR, **reach)).status == 403
    (home / ".depute/agents").mkdir()
    (home / ".depute/agents/own.md").write_text("---\ndescription: Own\n---\nMine")
    assert (await ann("PUT /api/agents/own", prompt="Theirs")).status == 403


async def test_who_gets_a_custom_agent(server, model):
    model.on("", "Audited")
    admin = server.admin
    await admin("POST /api/agents", **AUDITOR, enabled=False)
    sources = {"b": {"kind": "bot"}, "t": {"kind": "template", "prompt": "Go"}, "n": {"agents": []}}
    for name, value in (sources | {"yes": {"agents": ["auditor"]}}).items():
        assert (await admin(f"PUT /api/settings/sources/{name}", value=value)).status == 200

    async def refusal(source):
        told = (await admin(f"GET /api/explain/auditor?source={source}")).json
        ran = await admin("POST /api/dispatch", subagent_type="auditor", prompt="Go", source=source)
        assert ran.status == (200 if told["available"] else 400)
        return told["reason"]

    every = await refusal("n")
    assert all(part in every for part in ("disabled", "not select", "Custom subagents by default"))
    await admin("PUT /api/agents/auditor", enabled=True)
    assert "Custom subagents by default" in await refusal("yes")
    await admin("PUT /api/me", custom_agents=True)
    assert "a bot session" in await refusal("b")
    assert "a template session" in await refusal("t")
    assert "does not select it" in await refusal("n")
    assert await refusal("yes") is None
    assert not (await server.user("ann", "run")("GET /api/me")).json["custom_agents"]


async def test_settings_keep_secrets_and_notice_a_conflict(server, home, tmp_path):
    admin, route = server.admin, "PUT /api/settings/mcp/mock"
    mock = {"command": sys.executable, "args": [mcp_server.__file__, str(tmp_path / "log")]}
    saved = await admin(route, value=mock | {"env": {"KEY": "hush"}}, version="")
    entry = saved.json["mcp"]["mock"]
    assert "hush" not in saved.text
    change = {"value": entry["value"] | {"timeout": 30}, "version": entry["version"]}
    assert [(await admin(route, **change)).status for _ in range(2)] == [200, 409]
    for wrong in ({"command": 3}, mock | {"args": [None]}):
        assert (await admin(route, value=wrong)).status == 400
    assert "hush" in (home / ".depute/config.toml").read_text()
    await admin("PUT /api/settings/workspace/tools", value=["Read", "Agent"])
    assert (await admin("GET /api/explain/general")).json["tools"] == ["Read"]
