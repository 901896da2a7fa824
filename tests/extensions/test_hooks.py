import json
import os
import shlex

import pytest

from depute.core.agent import Hook
from depute.core.tool import Outcome
from depute.tools.hooks import Hooks


@pytest.fixture
def hooks(project):
    def make(*hooks):
        env = {"PATH": os.environ["PATH"], "SOME_API_KEY": "key"}
        return Hooks(hooks, workspace=project, env=env, hidden_variables={"SOME_API_KEY"})

    return make


def prints(**answer):
    return f"echo {shlex.quote(json.dumps(answer))}"


def decides(decision, **more):
    return prints(hookSpecificOutput={"permissionDecision": decision, **more})


async def test_a_hook_reads_the_call_and_gets_no_provider_key(hooks, project):
    hook = Hook("PreToolUse", 'cat > "$CLAUDE_PROJECT_DIR/in"; echo "[$SOME_API_KEY]" > key')
    arguments = '{"file_path": "x/../a.py", "content": "$(touch b)"}'
    assert await hooks(hook).before("r1", "scout", "Write", arguments) is None
    assert json.loads((project / "in").read_text()) == {
        "session_id": "r1",
        "agent_id": "r1",
        "agent_type": "scout",
        "cwd": str(project),
        "hook_event_name": "PreToolUse",
        "tool_name": "Write",
        "tool_input": {"file_path": str(project / "a.py"), "content": "$(touch b)"},
    }
    assert (project / "key").read_text() == "[]\n"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo not today >&2; exit 2", "not today"),
        ("exit 2", "gave no reason"),
        (decides("allow") + "; exit 2", "allow"),
        (decides("deny", permissionDecisionReason="frozen"), "frozen"),
        ("echo checking; " + decides("deny") + "; echo done", "refused"),
        (decides("ask"), "confirm"),
        (decides("allow", updatedInput={"command": "ls"}), '{"command":"ls"}'),
        (prints(decision="block", reason="old style"), "old style"),
        (prints(**{"continue": False, "stopReason": "enough"}), "enough"),
        ("""echo '{"decision": "block", "reason": "a "quote""}'""", "cannot be read"),
        ("no-such-guard", "status 127"),
        ("kill -9 $$", "failed"),
    ],
)
async def test_a_refusal_or_crash_blocks_whatever_other_hooks_say(hooks, command, reason):
    both = hooks(Hook("PreToolUse", decides("allow")), Hook("PreToolUse", command))
    assert reason in await both.before("r", "a", "Bash", "{}")


async def test_a_hook_that_takes_too_long_blocks(hooks):
    slow = hooks(Hook("PreToolUse", "sleep 60", timeout=0.1))
    unread = json.dumps({"content": "x" * 1_000_000})
    assert "did not finish in 0.1 s" in await slow.before("r", "a", "Write", unread)


@pytest.mark.parametrize(
    ("matcher", "tool", "runs"),
    [
        ("", "Read", True),
        ("*", "Read", True),
        ("Edit|Write", "Write", True),
        ("edit, write", "Write", True),
        ("Write", "TodoWrite", False),
        ("^mcp__files", "mcp__files__read", True),
        ("mcp__files__.*", "mcp__other__read", False),
        ("Task", "Agent", True),
    ],
)
async def test_matchers(hooks, matcher, tool, runs):
    guard = hooks(Hook("PreToolUse", "exit 2", matcher))
    assert bool(await guard.before("r", "a", tool, "{}")) == runs


async def test_a_guard_with_a_broken_matcher_does_not_stand_open(hooks):
    guard = hooks(Hook("PreToolUse", "true", "Bash("))
    assert "not a regular expression" in await guard.before("r", "a", "Bash", "{}")


async def test_after_hooks_give_feedback_on_calls_that_succeeded(hooks):
    both = hooks(
        Hook("PostToolUse", "grep -o 'wrote it' >&2; exit 2"),
        Hook("PostToolUse", prints(hookSpecificOutput={"additionalContext": "formatted"})),
        Hook("PostToolUse", "echo only logging"),
    )
    assert await both.after("r", "a", "Write", "{}", Outcome("wrote it")) == "wrote it\nformatted"
    assert await both.after("r", "a", "Write", "{}", Outcome("no", is_error=True)) is None


async def test_a_stop_hook_learns_that_it_already_kept_the_run_going(hooks):
    once = """grep -q '"stop_hook_active":true' || { echo run the tests >&2; exit 2; }"""
    both = hooks(Hook("Stop", once), Hook("Stop", "exit 1"))
    assert await both.stop("r1", "a", "done") == "run the tests"
    assert await both.stop("r2", "a", "done") == "run the tests"
    assert await both.stop("r1", "a", "done") is None
