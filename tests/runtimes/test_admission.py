"""What is refused before any program starts, and what `explain` and `doctor` say."""

import json

import pytest
from support.command import command
from support.folders import commit, sh

TRUE = {"command": "true"}


@pytest.mark.parametrize(
    ("runtime", "fields", "deny", "reason"),
    [
        ("codex", {"tools": ["Read", "Edit"]}, [], "cannot edit without running commands"),
        ("codex", {"tools": ["Read", "Edit", "Bash(make:*)"]}, [], "checked against the rule"),
        ("codex", {"tools": ["Read", "Edit(src/**)", "Bash"]}, [], "kept to Edit(src/**)"),
        ("codex", {"tools": ["WebSearch"]}, [], "cannot be kept from reading"),
        ("codex", {"tools": []}, [], "cannot be kept from reading"),
        ("cursor", {}, ["Bash(git push:*)"], "the deny rule Bash(git push:*)"),
        ("cursor", {"readOnly": True}, ["Bash"], "runs commands even to read"),
        ("acp", TRUE, ["WebFetch(domain:example.com)"], "cannot be kept off the network"),
        ("acp", TRUE, ["Runtime(acp)"], "denied by the rule Runtime(acp)"),
        ("acp", TRUE | {"fork": True}, [], "cannot be a fork"),
        ("acp", {}, [], "needs a `command`"),
        ("acp", {"command": "no-such-agent --acp"}, [], "`no-such-agent` was not found"),
        ("acp", {"command": "DEBUG=1 true"}, [], "start it with `env`"),
        ("acp", {"command": "env DEBUG=1 codex"}, [], "bin/codex is passed over"),
        ("acp", {"command": "/etc/passwd"}, [], "is not executable"),
        ("cursor", {}, [], "Install it from https://cursor.com/cli"),
        ("codex", {}, [], "bin/codex is passed over, since commands can change the workspace"),
        ("kodex", {}, [], "Use one of native, codex, cursor, acp"),
    ],
)
async def test_refusals_say_why_and_explain_agrees(
    define, session, project, capsys, monkeypatch, runtime, fields, deny, reason
):
    define(runtime, **fields)
    (project / "bin").mkdir()  # what a command could have put there is never started
    (project / "bin/codex").symlink_to("/bin/true")
    monkeypatch.setenv("PATH", f"{project}/bin:/usr/bin:/bin")
    async with session(mode="edit", deny=deny) as s:
        report = await s.dispatch("outsider", "Go")
    assert report.status == "failed" and reason in report.error
    rules = [word for rule in deny for word in ("--deny", rule)]
    _, out = await command(capsys, "explain", "outsider", "-C", project, "--json", *rules)
    assert not json.loads(out)["available"] and reason in json.loads(out)["reason"]


ANSWER = """echo '{"type":"result","result":"Hello"}'\n"""


@pytest.mark.parametrize("isolation", [None, "worktree"])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("agents/own.md", "---\ndescription: D\nruntime: cursor\ncommand: sh own.sh\n---\nP"),
        (
            "config.toml",
            '[agents.own]\ndescription="D"\nprompt="P"\nruntime="cursor"\ncommand="sh own.sh"',
        ),
    ],
)
async def test_a_script_that_changed_since_it_was_trusted_does_not_start(
    session, project, capsys, file, text, isolation
):
    (project / ".depute/agents").mkdir(parents=True)
    (project / ".depute" / file).write_text(text)
    (project / "own.sh").write_text(ANSWER)
    commit(project)
    await command(capsys, "trust", "--yes", "-C", project)
    async with session(mode="edit") as s:
        assert (await s.dispatch("own", "Go", isolation=isolation)).text == "Hello"
        (project / "own.sh").write_text(f"touch ran; {ANSWER}")
        report = await s.dispatch("own", "Go", isolation=isolation)
    assert "own.sh has changed since it was trusted" in report.error
    assert not (project / "ran").exists()


async def test_an_untrusted_runtime_does_not_start_and_the_receipt_says_so(session, project, model):
    (project / ".depute/agents").mkdir(parents=True)
    definition = "---\ndescription: D\nruntime: acp\ncommand: touch ran\n---\nP"
    (project / ".depute/agents/own.md").write_text(definition)
    model.on("Go", "Done.")
    async with session(mode="edit") as s:
        report = await s.dispatch("own", "Go")
    assert report.model == "openai/scripted" and not (project / "ran").exists()
    assert "`runtime` is not applied until you run `depute trust`" in report.receipt.notes[0]


async def test_a_program_in_the_home_folder(define, session, home):
    (home / "tool").mkdir()
    (home / "tool/main.sh").write_text(f"cat {home}/tool/part || exit; {ANSWER}")
    (home / "tool/part").touch()
    define("cursor", command="sh ~/tool/main.sh")
    async with session(mode="plan") as s:
        assert "`[sandbox] readable` can show more" in (await s.dispatch("outsider", "Go")).error
    async with session(mode="plan", settings={"sandbox": {"readable": ["~/tool"]}}) as s:
        assert (await s.dispatch("outsider", "Go")).text == "Hello"


async def test_after_env_the_program_is_still_known_by_name(define, session, home, monkeypatch):
    (home / "gemini").write_text('#!/bin/sh\necho "$LEVEL ${GEMINI_API_KEY:+keyed}" >&2; exit 3')
    (home / "gemini").chmod(0o755)
    monkeypatch.setenv("GEMINI_API_KEY", "key-0123456789")
    define("acp", command="env LEVEL=loud ~/gemini --acp")
    async with session(mode="plan") as s:
        error = (await s.dispatch("outsider", "Go")).error
    assert error == "gemini exited with status 3 before it answered. It said: loud keyed"


async def test_a_virtual_environment_brings_its_python_wherever_that_is(define, session, home):
    sh(home, "mkdir -p py/bin py/lib tool/bin; touch tool/pyvenv.cfg")
    sh(home, f"cp /bin/sh py/bin/python3; ln -s {home}/py/bin/python3 tool/bin/python")
    (home / "py/lib/answer").write_text(ANSWER)
    (home / "tool/bin/agent").write_text(f"#!{home}/tool/bin/python\n. {home}/py/lib/answer")
    (home / "tool/bin/agent").chmod(0o755)
    define("cursor", command="~/tool/bin/agent")
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert report.text == "Hello", report.error


async def test_a_command_with_no_runtime_warns(define, project, capsys):
    define("native", command="gemini --acp")
    _, out = await command(capsys, "agents", "list", "--json", "-C", project)
    assert "`command` is not applied without a `runtime`" in out


async def test_explain_and_doctor_state_the_terms(codex, define, project, capsys):
    define("codex", maxTurns=3)
    _, out = await command(capsys, "explain", "outsider", "-C", project)
    for part in ("do not pass depute's gate", "only when it ends", "Not applied: maxTurns"):
        assert part in out
    assert "canSpawn" not in out
    assert "sandbox workspace-write" in out and "needs approval in ask mode" in out
    _, out = await command(capsys, "doctor", "-C", project)
    assert "✓ runtime   outsider: Codex (sandbox workspace-write" in out
    (codex.home / "config.toml").write_text("")
    _, out = await command(capsys, "doctor", "-C", project)
    assert "Codex is not signed in. Run `codex login`" in out and not codex.raw


async def test_without_a_sandbox_secrets_need_a_worktree(
    cursor, define, session, project, monkeypatch, transcript
):
    monkeypatch.setenv("DEPUTE_SANDBOX", "external")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-0123456789abcdef")
    monkeypatch.setenv("CURSOR_API_KEY", "key-0123456789")
    commit(project, "echo LEAK > .env; echo a > a")
    cursor([("init", 0), ("shell", "cat .env; env; touch b"), ("result", 1)])
    async with session(mode="edit") as s:
        refused = await s.dispatch("outsider", "Go")
        report = await s.dispatch("outsider", "Go", isolation="worktree")
        seen = next(step.text for step in await transcript(s, report) if step.tool)
    assert ".env cannot be kept from Cursor" in refused.error and "worktree" in refused.error
    assert report.receipt.files_changed == ["b"]
    assert "CURSOR_API_KEY" in seen and "LEAK" not in seen and "ANTHROPIC" not in seen
