"""A trusted project's guard hook holds, whatever the server's users change."""

import pytest
from support.command import command
from support.console import start_server
from support.scripted import call

CONFIG = """
[[hooks.PreToolUse]]
matcher = "Glob"
hooks = [{ type = "command", command = "sh guard.sh" }]

[mcp.off]
command = "true"
enabled = false
"""
SEARCH = {"subagent_type": "general", "prompt": "Search"}


@pytest.fixture
async def guarded(model, project, capsys):
    (project / ".depute/agents").mkdir(parents=True)
    (project / ".depute/config.toml").write_text(CONFIG)
    (project / "guard.sh").write_text("exit 2\n")
    (project / ".depute/agents/plan.md").write_text(
        "---\ndescription: Ours\ntools: Edit\n---\nPlan"
    )
    await command(capsys, "trust", "--yes", "-C", project)
    model.on("Search", call("Glob", pattern="*"), "Done")
    async with start_server(project, mode="edit") as server:
        yield server


async def test_a_change_in_the_console_keeps_the_trust(guarded, project):
    ann, admin = guarded.user("ann", "manage-agents"), guarded.admin
    assert (await ann("PUT /api/agents/plan", prompt="Plan well")).json["tools"] == ["Edit"]
    await admin("PUT /api/settings/mcp/off", value={"command": "false", "enabled": False})
    (project / "own.sh").write_text("true\n")
    program = {"runtime": "acp", "command": ["sh", "own.sh"]}
    made = await admin("POST /api/agents", name="a", description="A", prompt="Be.", **program)
    assert made.json["runtime"] == "acp"
    assert (await admin("POST /api/dispatch", **SEARCH)).json["receipt"]["denied"]

    (project / "own.sh").write_text("false\n")
    await admin("PUT /api/agents/a", prompt="Be good.")
    assert "script own.sh" in (await admin("GET /api/settings")).json["warnings"][0]


async def test_editing_a_hooks_script_does_not_switch_the_hook_off(guarded, model):
    model.on("Spoil", call("Bash", command="echo >> guard.sh"), "Done")
    ann = guarded.user("ann", "run")
    await ann("POST /api/dispatch", subagent_type="general", prompt="Spoil")
    (denial,) = (await ann("POST /api/dispatch", **SEARCH)).json["receipt"]["denied"]
    assert "depute trust" in denial["reason"]
