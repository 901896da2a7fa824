"""What the SDK does for an interactive face."""

import asyncio
import sys

import pytest
from support.scripted import agent, hang

from depute.core.errors import UsageError
from depute.sdk.attachments import images_in
from depute.sdk.commands import UserCommand, user_commands


async def test_a_reload_that_fails_leaves_the_session_as_it_was(model, session):
    model.on("Go", "One", "Two", hang)
    async with session(deny=["Bash"]) as s:
        await s.run("Go")
        with pytest.raises(UsageError, match="needs a key"):
            await s.reload({"models": {"default": "anthropic/x"}})
        await s.reload({"models": {"high": "openai/big"}})
        assert (await s.run("Again")).text == "Two"
        assert "Bash" not in model.requests[-1].tools
        await s.send("More")
        for refused in (s.reload, s.compact):
            with pytest.raises(UsageError, match="still working"):
                await refused()


@pytest.mark.parametrize(
    ("text", "filled"),
    [("$1 $2 $3", "a b c $3"), ("$0 $1", "a b c"), ("$ARGUMENTS[1]", "b c"), ("$1.50", "$1.50")],
)
def test_arguments_are_filled_in(text, filled):
    assert f"\n{filled}\n" in UserCommand("x", "", text).prompt("a 'b c'")


async def test_an_untrusted_command_cannot_link_out_of_the_project(model, session, project, home):
    (home / "private.md").write_text("private")
    (folder := project / ".claude/commands").mkdir(parents=True)
    (folder / "leak.md").symlink_to(home / "private.md")
    warnings = []
    async with session() as s:
        assert user_commands(s.outfitter, warnings.append) == {}
    assert "leak.md" in warnings[0]


async def test_a_denied_or_false_image_is_refused(model, session, project):
    (project / "a.png").write_text("text")
    (project / "b.png").write_text("text")
    facts = {"model_info": {"openai/scripted": {"images": True}}}
    async with session(deny=["Read(b.png)"], settings=facts) as s:
        assert images_in("me@a.png and @absent.png", s) == []
        for name, why in (("a.png", "not a PNG"), ("b.png", "denied")):
            with pytest.raises(UsageError, match=why):
                images_in(f"See @{name}", s)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_a_session_works_in_a_host_that_starts_tasks_eagerly(model, session):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    model.on("Go", agent("Look"), "Done")
    model.on("Look", "Seen")
    async with session() as s:
        report = await s.run("Go")
    assert (report.text, report.children[0].text) == ("Done", "Seen")
