import json
import sys

import pytest
from support import mcp_server


@pytest.fixture
def explain(depute, write, home):
    write(
        home / ".depute/config.toml",
        '[models]\ndefault = "mine/big"\nhigh = { model = "mine/huge", effort = "high" }\n'
        '[providers.mine]\nbase_url = "http://127.0.0.1:9/v1"\n[sources.triage]\nkind = "bot"\n',
    )

    def run(*arguments):
        result = depute("explain", *arguments, "--json")
        assert result.returncode == 0, result.stderr
        answer = json.loads(result.stdout)
        return answer, {item["tool"]: item["reason"] for item in answer["missing"]}

    return run


def test_each_missing_thing_names_its_layer(explain, agent, write):
    write(".depute/config.toml", '[workspace]\ntools = ["Read", "Grep", "Edit", "Skill", "Agent"]')
    write(".mcp.json", '{"mcpServers": {"db": {"command": "false"}}}')
    write(".depute/skills/pdf/SKILL.md", "Fill forms")
    agent("a", "tools: Read, Edit, Bash, Skill, Raed\nmodel: opus\nmcpServers: db\nskills: gone")
    answer, missing = explain("A", "--deny", "Edit")
    assert (answer["agent"], answer["available"]) == ("a", True)
    assert (answer["model"], answer["effort"]) == ("mine/huge", "high")
    assert answer["tools"] == ["Read", "Skill"]
    assert "workspace ceiling" in missing["Bash"]
    assert "agent a" in missing["Grep"]
    assert "denied by the rule Edit" in missing["Edit"]
    assert "no tool named" in missing["Raed"]
    assert "depute trust" in missing["mcp__db"]
    assert "skills of agent a" in missing["Skill(pdf)"]
    assert "No skill" in missing["Skill(gone)"]


def test_a_substituted_model_is_said(explain, agent):
    agent("a", "model: anthropic/claude-x")
    answer, _ = explain("a")
    assert answer["model"] == "mine/big"
    assert "instead of anthropic/claude-x" in answer["model_note"]


def test_a_bots_agents(explain, agent):
    agent("a"), agent("explorer")
    answer, _ = explain("a", "--source", "triage")
    assert not answer["available"]
    assert "bot" in answer["reason"]
    answer, missing = explain("explorer", "--source", "triage")
    assert (answer["available"], answer["path"]) == (True, None)
    assert "bot" in missing["Bash"]


def test_text_and_unknown_agents(explain, depute):
    assert "plan mode" in depute("explain", "editor", "--mode", "plan").stdout
    result = depute("explain", "exlporer")
    assert result.returncode == 2
    assert "Did you mean explorer" in result.stderr


def test_mcp_tools_of_an_inline_server(explain, agent, home, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(log := tmp_path / "log"))
    server = {"command": sys.executable, "args": [mcp_server.__file__, "${LOG}"], "tools": ["hang"]}
    agent("with", f"mcpServers: {json.dumps({'own': server})}", home / ".depute/agents")
    agent("without", "mcpServers: [own]")
    assert "inline in another agent" in explain("without")[1]["mcp__own"]
    assert not log.exists()
    answer, missing = explain("with")
    assert [tool for tool in answer["tools"] if tool.startswith("mcp__")] == ["mcp__own__hang"]
    assert any("mcpTools of agent with" in reason for reason in missing.values())
    assert log.exists()
