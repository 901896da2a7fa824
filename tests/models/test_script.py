import json
import os

import pytest

from depute.core.errors import ModelError, UsageError
from depute.core.messages import Reply, ToolResult, Usage, UserMessage
from depute.engine.digest import OPENING

SCRIPT = r"""
[[conversation]]
task = 'Summarise (?P<file>\S+)'

[[conversation.reply]]
calls = [{ tool = "Read", file_path = "{file}", limit = 5 }, { tool = "Read", arguments = '{"cut' }]
usage = { input_tokens = 100, output_tokens = 10, usd = 0.5 }

[[conversation.reply]]
text = '{"file": "{1}", "said": "{results}", "other": "{item}"}'

[[conversation]]
system = "reviewer"
reply = [{ error = "No reviews for {task}" }]

[[conversation]]
reply = [{ text = "turn {turn}", repeat = 2 }, { text = "last: {message}", repeat = "forever" }]
"""


@pytest.fixture
def scripted(registry, project):
    def load(content=SCRIPT):
        (project / "s.toml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return registry().get("script/s.toml")

    return load


@pytest.mark.parametrize("content", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n")])
async def test_captures_calls_and_results(content, scripted, ask):
    task = UserMessage("Summarise a\\b.py")
    first = await ask(scripted(content), task)
    assert json.loads(first.calls[0].arguments) == {"file_path": "a\\b.py", "limit": 5}
    assert first.calls[1].arguments == '{"cut'
    assert first.usage == Usage(100, 0, 10, 0.5)
    # A fresh model carries on from the messages alone.
    second = await ask(scripted(content), task, first, ToolResult("", "A"), ToolResult("", "{1}"))
    assert second.text == '{"file": "a\\b.py", "said": "A\n{1}", "other": "{item}"}'


async def test_later_messages_go_on_unless_they_are_a_new_task(scripted, ask):
    model, start = scripted(), [UserMessage("Anything"), Reply("turn 1")]
    assert (await ask(model, *start, UserMessage("Hurry"))).text == "turn 2"
    assert (await ask(model, *start, UserMessage(f"{OPENING} Summarise a"))).text == "turn 2"
    assert (await ask(model, *start * 5, UserMessage("Bye"))).text == "last: Bye"
    assert (
        "fork.py" in (await ask(model, *start, UserMessage("Summarise fork.py"))).calls[0].arguments
    )


async def test_errors(scripted, ask):
    with pytest.raises(ModelError, match="No reviews for Hello"):
        await ask(scripted(), system="You are a reviewer")
    with pytest.raises(ModelError, match="no reply left for 'Summarise a' after 2 turns"):
        await ask(scripted(), UserMessage("Summarise a"), Reply("1"), Reply("2"))
    with pytest.raises(ModelError, match="matches the task 'Hello'"):
        await ask(scripted("[[conversation]]\ntask = 'x'\nreply = []"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[[conversation]\n", "line 1"),
        ("[[conversation]]\ntask = '('\nreply = []", "not a regular expression"),
        ("[[conversation]]\nreply = [{ txet = 'a' }]", "txet"),
        ("[[conversation]]\nreply = [{ calls = [{ file_path = 'a' }] }]", "needs a tool"),
        (SCRIPT.encode("utf-16"), "not UTF-8"),
    ],
)
async def test_a_wrong_script_names_the_file_and_the_cause(content, cause, scripted):
    with pytest.raises(UsageError, match=rf"s\.toml.*{cause}"):
        scripted(content)


@pytest.mark.parametrize("name", ["absent.toml", "pipe"])
async def test_a_script_must_be_a_file(name, registry, project):
    os.mkfifo(project / "pipe")
    with pytest.raises(UsageError, match=f"No script file is at .*{name}"):
        registry().get(f"script/{name}")
