"""Definitions, trust and the gate together, in real sessions."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import mcp_server
from support.scripted import agent as delegate
from support.scripted import call

from depute import Session
from depute.core.agent import AgentSpec
from depute.core.errors import UsageError

HOOK = '[[hooks.PreToolUse]]\nmatcher = "Glob"\nhooks = [{ command = "sh guard.sh" }]\n'


def commit(project):
    for command in ("init -q", "add -A", "-c user.name=t -c user.email=t@example.com commit -qm x"):
        subprocess.run(["git", *command.split()], cwd=project, check=True)


def inline(log):
    arguments = f"['{mcp_server.__file__}', '{log}']"
    return f"mcpServers:\n  own:\n    command: '{sys.executable}'\n    args: {arguments}"


async def test_an_inline_server_serves_only_its_agent(agent, depute, model, session, tmp_path):
    agent("one", inline(tmp_path / "one.log") + "\ncanSpawn: true")
    agent("explorer", inline(tmp_path / "two.log"))
    depute("trust", "--yes")
    model.on("Idle", "ok")
    model.on("Use", call("mcp__own__echo"), "ok")
    model.on("Pass", delegate("Use below", "general"), "ok")
    async with session() as s:
        await s.run("Idle")
        await s.dispatch("general", "Idle")
        await s.dispatch("builtin:explorer", "Idle")
        assert not [name for r in model.requests for name in r.tools if name.startswith("mcp__")]
        assert not list(tmp_path.glob("*.log"))
        await s.dispatch("one", "Pass")
        await s.dispatch("explorer", "Use")
    assert [log.read_text().count("called echo") for log in tmp_path.glob("*.log")] == [1, 1]
    assert "mcp__own__echo" in depute("explain", "one", "--json").stdout
    assert "mcp__own" not in depute("explain", "general", "--json").stdout


async def test_a_trusted_script_does_not_run_once_edited(write, depute, model, session, project):
    server = f"[mcp.s]\ncommand = '{sys.executable}'\nargs = ['server.py', 'log']\n"
    write(".depute/config.toml", HOOK + server)
    write("guard.sh", "true\n")
    script = write("server.py", Path(mcp_server.__file__).read_text())
    depute("trust", "--yes")
    model.on("Look", call("Glob", pattern="*.sh"), "ok")
    model.on("Call", call("mcp__s__die"), call("mcp__s__echo"), "ok")
    async with session(mode="edit") as s:
        assert not (await s.dispatch("general", "Look")).receipt.denied
        write("guard.sh", "touch ran\n")
        write("server.py", script.read_text() + "# edited\n")
        await s.dispatch("general", "Look")
        assert "guard.sh has changed" in model.requests[-1].last
        await s.dispatch("general", "Call")
        assert "server.py has changed" in model.requests[-1].last
        assert not (project / "ran").exists()
        depute("trust", "--yes")
        await s.dispatch("general", "Look")
    assert (project / "ran").exists()


async def test_config_from_covers_notes_and_scripts(agent, write, model, session, project):
    agent("reviewer", "memory: project")
    notes = write(".depute/memory/reviewer.md", "BASE-NOTE")
    write(".depute/config.toml", HOOK)
    write("guard.sh", "true\n")
    commit(project)
    notes.write_text("PLANTED")
    model.on("Look", call("Glob", pattern="*.sh"), call("Memory", note="mine"), "ok")
    async with session(config_from="HEAD", mode="edit") as s:
        assert not (await s.dispatch("reviewer", "Look")).receipt.denied
        write("guard.sh", "touch ran\n")
        assert (await s.dispatch("reviewer", "Look")).receipt.denied
    system = model.requests[-1].system
    assert "BASE-NOTE" in system and "mine" in system and "PLANTED" not in system
    assert notes.read_text() == "PLANTED" and not (project / "ran").exists()


async def test_deny_rules_cover_notes_and_imports(agent, write, model, session):
    agent("blind", "memory: project\ndisallowedTools: Read(private.md), Read(.depute/**)")
    notes = write(".depute/memory/blind.md", "OLD-NOTE")
    write("AGENTS.md", "RULES @private.md")
    write("private.md", "PRIVATE")
    model.on("Note", call("Memory", note="new"), "ok")
    async with session(mode="edit") as s:
        await s.dispatch("general", "Note 1")
        await s.dispatch("blind", "Note 2")
    assert "PRIVATE" in model.sent("Note 1")[0].system
    system = model.sent("Note 2")[0].system
    assert "RULES" in system and "PRIVATE" not in system and "OLD-NOTE" not in system
    assert notes.read_text() == "OLD-NOTE"


async def test_a_project_scripts_its_agents_only_once_trusted(agent, write, depute, model, session):
    write("r.toml", '[[conversation]]\n[[conversation.reply]]\ntext = "canned"\n')
    write(".depute/config.toml", '[agents.general]\nmodel = "script/r.toml"\n')
    agent("own", "model: script/r.toml")
    model.on("Go", "real")
    for expected in ("real", "canned"):
        async with session() as s:
            for name in ("own", "general"):
                assert (await s.dispatch(name, "Go")).text == expected
        depute("trust", "--yes")


async def test_sdk_agents_are_read_as_files_are(model, session):
    def search(query: str) -> str:
        return query

    agents = [
        {"name": "a", "systemPrompt": "MARK", "tools": "Read File, search", "maxTurns": 1},
        AgentSpec("b", tools=("read_file", "Write File"), disallowed_tools=("search",)),
    ]
    model.on("Go", "ok")
    async with session(agents=agents, tools=[search]) as s:
        await s.dispatch("a", "Go")
        await s.dispatch("b", "Go")
    assert [r.tools for r in model.requests] == [["Read", "search"], ["Read", "Write"]]
    assert "MARK" in model.requests[0].system
    for wrong in ({"name": "a", "maxTurns": "many"}, {"name": "a", "tols": []}, {"prompt": "x"}):
        with pytest.raises(UsageError):
            session(agents=[wrong])


async def test_a_users_skill_runs_its_script_in_the_sandbox(write, home, model, session, need):
    need("bwrap", "apt install bubblewrap")
    folders = home / ".claude/skills/a", home / ".depute/skills/b", home / "dotfiles/c"
    for folder in folders:
        write(folder / "SKILL.md", "Run run.sh")
        write(folder / "run.sh", f"echo ran-{folder.name}; cat {folder}/.env; touch {folder}/new")
        write(folder / ".env", "KEY=hush")
    (home / ".claude/skills/c").symlink_to(folders[2])
    write(home / ".claude/.history", "hush")
    runs = "".join(
        f"sh {home}/{path}/run.sh; " for path in (".claude/skills/c", ".depute/skills/b")
    )
    command = f"{runs}sh {folders[0]}/run.sh; cat ~/.claude/.history; ls ~/.depute"
    model.on("Go", call("Bash", command=command), "ok")
    async with session(mode="edit") as s:
        await s.dispatch("general", "Go")
    output = model.requests[-1].last
    assert all(f"ran-{name}" in output for name in "abc")
    assert "hush" not in output and "config.toml" not in output
    assert not any((folder / "new").exists() for folder in folders)


async def test_a_subfolder_keeps_its_repositorys_rules(write, model, project, need):
    need("bwrap", "apt install bubblewrap")
    write(".claude/settings.json", '{"permissions": {"deny": ["Read(./pkg/private/**)"]}}')
    write(".depute/config.toml", '[permissions]\ndeny = ["Read(*.sql)", "Read(docs/no.md)"]')
    write("AGENTS.md", "OUTER @docs/yes.md @docs/no.md @docs/no.txt")
    write("pkg/AGENTS.md", "INNER")
    write("docs/yes.md", "IMPORTED")
    write("pkg/docs/no.md", "ANOTHER")
    for name in ("pkg/private/a", "pkg/b.sql", "docs/no.md", "docs/no.txt"):
        write(name, "HUSH")
    commit(project)
    reads = [call("Read", file_path=name)[0] for name in ("private/a", "b.sql", "docs/no.md")]
    model.on("Go", reads, call("Bash", command="grep -rh USH . ../docs/*.md"), "ok")
    async with Session(project / "pkg") as s:
        report = await s.dispatch("general", "Go")
    last = model.requests[-1]
    assert len(report.receipt.denied) == 2 and "ANOTHER" in last.results[2]
    assert last.system.index("OUTER") < last.system.index("IMPORTED") < last.system.index("INNER")
    assert b"HUSH" not in last.raw
