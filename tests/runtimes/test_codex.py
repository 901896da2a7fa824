"""The real Codex CLI, against a scripted Responses server."""

import asyncio
import json
import os
import shutil
import tempfile

import pytest
from support.codex import KEY, run_command
from support.folders import commit, sh
from support.provider import hang, refuse, responses_events, stream

PATCH = "apply_patch <<'E'\n*** Begin Patch\n*** Add File: b.txt\n+b\n*** End Patch\nE"


@pytest.fixture(autouse=True)
def journal_outside_tmp(surroundings, home):
    """As a user's is. Within /tmp, which the sandbox can write, a missing mount would not show."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        (home / ".depute").symlink_to(shutil.move(home / ".depute", folder))
        yield


def running(marker):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/cmdline") as file:
                found += [pid] * (marker in file.read())
        except (OSError, ValueError):
            continue
    return found


async def unauthorised(request):
    return refuse(401, f"Incorrect API key provided: {KEY}")


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_writer_gets_its_role_and_the_receipt_comes_from_the_workspace(
    codex, define, session, project, home, transcript
):
    define("codex", model="other", effort="high")
    (home / ".depute/config.toml").write_text(
        '[model_info."codex:other"]\ninput_usd = 1.0\ncached_input_usd = 0.0\noutput_usd = 5.0\n'
    )
    (project / "AGENTS.md").write_text("Always PROJECT-RULE.")
    codex.play(run_command("echo a > a.txt; exit 3"), run_command(PATCH), "I changed c.txt.")
    async with session(mode="edit") as s:
        report = await s.dispatch("outsider", "--help me")
        steps = await transcript(s, report)
    assert (report.status, report.text) == ("completed", "I changed c.txt."), report.error
    assert report.model == "codex:other" and codex.bodies[0]["model"] == "other"
    assert codex.bodies[0]["reasoning"]["effort"] == "high"
    sent = codex.text(0)
    assert "OUTSIDER" in sent and "🦆" in sent and "--help me" in sent
    assert sent.count("PROJECT-RULE") == 1
    assert sorted(report.receipt.files_changed) == ["a.txt", "b.txt"]
    assert sorted(os.listdir(project)) == ["AGENTS.md", "a.txt", "b.txt"]
    assert [(c.command, c.exit_code) for c in report.receipt.commands] == [
        ("echo a > a.txt; exit 3", 3)
    ]
    usage = report.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (300, 180, 60)
    assert usage.usd == (120 + 60 * 5) / 1e6
    assert "do not pass depute's gate" in report.receipt.notes[0]
    assert "known only when it ends" in report.receipt.notes[0]
    calls = [(step.tool, step.summary, step.failed) for step in steps if step.kind == "call"]
    assert calls == [("Bash", "echo a > a.txt; exit 3", True), ("Edit", "b.txt", False)]


async def test_a_reader_cannot_write_and_needs_no_approval(codex, define, session, project):
    define("codex", tools=["Read", "Grep"])
    (project / "a.txt").write_text("SEEN")
    codex.play(run_command("cat a.txt; echo x > b.txt"), run_command(PATCH), "Done.")
    async with session() as s:
        report = await s.dispatch("outsider", "Look")
    assert report.status == "completed", report.error
    assert "SEEN" in codex.results()[0] and "Read-only file system" in codex.results()[0]
    assert os.listdir(project) == ["a.txt"]
    tools = json.dumps(codex.bodies[0]["tools"])
    assert "web_search" not in tools and "multi_agent" not in tools


async def test_it_reaches_no_secret_no_other_key_and_no_network(
    codex, define, session, project, home, monkeypatch, transcript
):
    define("codex")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-LEAK-anthropic-0123")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-LEAK-not-this-provider")
    sh(project, "echo LEAK > .env; mkdir private .codex; echo LEAK > private/a; echo fine > b")
    sh(home, "mkdir .ssh; echo LEAK > .ssh/id_rsa")
    server = '\n[mcp_servers.own]\ncommand = "touch"\nargs = ["started"]\n'
    (project / ".codex/config.toml").write_text(server)
    with (codex.home / "config.toml").open("a") as file:
        file.write(f"{server}[sandbox_workspace_write]\nnetwork_access = true\n")
        file.write('[model_providers.other]\nname = "o"\nexperimental_bearer_token = "LEAK"\n')
    port = codex.url.rpartition(":")[2]
    files = ".env private/a ~/.ssh/id_rsa $CODEX_HOME/config.toml b"
    probe = f"cat {files}; env; echo > /dev/tcp/127.0.0.1/{port} || echo OFF"
    codex.play(run_command(probe), "Done.")
    async with session(mode="edit", deny=["Read(private/**)"]) as s:
        report = await s.dispatch("outsider", "Look")
    result = codex.results()[0]
    assert "fine" in result and "approval_policy" in result and "OFF" in result
    assert "LEAK" not in result and KEY not in result
    assert codex.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert report.status == "completed" and not (project / "started").exists()


async def test_keys_in_its_settings_reach_only_its_provider(codex, define, session):
    define("codex")
    config = codex.home / "config.toml"
    inline = f'experimental_bearer_token = "{KEY}"\nhttp_headers.api-key = "header-LEAK-0123"'
    config.write_text(config.read_text().replace('env_key = "SCRIPTED_CODEX_KEY"', inline))
    codex.play(run_command("cat $CODEX_HOME/config.toml"), run_command("env | grep _HEADER_"), "Ok")
    async with session(mode="plan") as s:
        assert (await s.dispatch("outsider", "Go")).status == "completed"
        seen = "".join(codex.results())
        codex.play(unauthorised)
        assert "provided: [key hidden]" in (await s.dispatch("outsider", "Go")).error
    assert "approval_policy" in seen and KEY not in seen and "LEAK" not in seen
    sent = codex.requests[0].headers
    assert (sent["Authorization"], sent["api-key"]) == (f"Bearer {KEY}", "header-LEAK-0123")


async def test_its_sign_in_file_is_used(codex, define, session):
    define("codex")
    config = codex.home / "config.toml"
    own_key = 'env_key = "SCRIPTED_CODEX_KEY"'
    config.write_text(config.read_text().replace(own_key, "requires_openai_auth = true"))
    codex.play(unauthorised, "Done.")
    async with session(mode="plan") as s:
        assert "not signed in. Run `codex login`" in (await s.dispatch("outsider", "Go")).error
        (codex.home / "auth.json").write_text('{"OPENAI_API_KEY": "sk-from-the-file"}')
        assert (await s.dispatch("outsider", "Go")).status == "completed"
    assert codex.requests[1].headers["Authorization"] == "Bearer sk-from-the-file"


async def test_a_failed_check_and_a_follow_up_reach_it_in_its_worktree(
    codex, define, session, project
):
    define("codex", isolation="worktree", check="test -f good")
    commit(project, "echo 1 > a")

    async def unmerged(request):
        assert not (project / "bad").exists()
        return await codex._handler(run_command("mv bad good"))(request)

    codex.play(run_command("touch bad"), "First.", unmerged, "Second.", "Third.")
    async with session(mode="edit") as s:
        child = await s.start("outsider", "Make it")
        report = await child.wait()
        assert (report.status, report.text) == ("completed", "Second."), report.error
        assert [check.exit_code for check in report.receipt.checks] == [1, 0]
        assert report.receipt.merge.status == "merged" and (project / "good").exists()
        assert "Not done yet" in codex.text(2) and "touch bad" in codex.text(2)
        await child.send("And why?")
        report = await child.wait()
    assert report.text == "Third." and "Second." in codex.text(4) and "And why?" in codex.text(4)
    assert report.usage.input_tokens == 500


async def test_a_cancel_ends_its_commands_and_keeps_what_it_changed_and_spent(
    codex, define, session, project
):
    define("codex")
    marker = f"600.{os.getpid()}"
    slow = run_command(f"echo a > a.txt; sleep {marker}")
    slow["arguments"] = json.dumps(json.loads(slow["arguments"]) | {"yield_time_ms": 250})
    codex.play(slow, hang)
    async with session(mode="edit") as s:
        child = await s.start("outsider", "Go")
        await until(lambda: len(codex.raw) == 2 and running(f"sleep\0{marker}"))
        report = await child.cancel()
    await until(lambda: not running(marker))
    assert report.status == "cancelled" and report.receipt.files_changed == ["a.txt"]
    assert report.receipt.commands[0].exit_code is None and report.usage.input_tokens == 100
    assert os.listdir(project) == ["a.txt"]


async def test_it_is_stopped_once_it_has_spent_the_budget_and_goes_on_with_more(
    codex, define, session
):
    define("codex")
    offers = iter([True, False])

    async def on_limit(reason):
        return next(offers)

    async def dear(request):
        *_, completed = responses_events("", (), "", False)
        completed["response"]["usage"]["input_tokens"] = 30_000
        item = run_command("true") | {"call_id": f"call_{len(codex.raw)}"}
        return stream([{"type": "response.output_item.done", "item": item}, completed])

    async def dear_once_a_launch(request):
        fresh = codex.bodies[-1]["input"][-1].get("role") == "user"
        return await (dear if fresh else hang)(request)

    codex.play(dear_once_a_launch)
    async with session(mode="plan", max_tokens=25_000, on_limit=on_limit) as s:
        report = await s.dispatch("outsider", "Go")
        spent = s.budget.tokens.spent
    assert report.status == "over_budget" and "50,000 tokens" in report.error
    assert report.usage.tokens == spent == 60_040
    assert "may be partly done" in codex.text(-1)


async def test_a_refused_key_is_reported_with_the_remedy(codex, define, session):
    define("codex")
    codex.play(unauthorised)
    async with session(mode="plan") as s:
        report = await s.dispatch("outsider", "Go")
    assert report.status == "failed" and "401" in report.error and "codex login" in report.error
    assert KEY not in report.error
