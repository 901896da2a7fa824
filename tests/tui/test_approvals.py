import pytest
from support.scripted import agent, call

from depute.sdk.settings.levels import load_settings


@pytest.fixture
def writer(model):
    def script(content="new\n"):
        model.on("Go", agent("Write it", "editor"), "Done")
        model.on("Write it", call("Write", file_path="a.txt", content=content), "ok")

    script()
    return script


@pytest.mark.parametrize("key", ["y", "a", "n", "escape"])
async def test_it_names_the_agent_shows_the_diff_and_takes_one_key(writer, terminal, project, key):
    async with terminal() as user:
        await user.send("Go")
        await user.see("main › editor asks to use Write", "1 + new", "y yes")
        await user.press(key)
        await user.see("● Done")
        assert user.app.composer.text == ""
    assert (project / "a.txt").exists() == (key in "ya")
    assert bool(load_settings(project).config.permissions.allow) == (key == "a")


async def test_keys_that_were_meant_as_typing_never_answer(writer, terminal, project):
    async with terminal() as user:
        await user.send("Go")
        await user.type("m")
        await user.see("asks to use Write", "Tab answer it")
        await user.pilot.pause(1.2)  # a pause in the middle of a message changes nothing
        await user.type("any yay")
        assert user.app.composer.text == "many yay"
        await user.press("ctrl+u", "y")  # and nor does starting it again
        assert user.app.composer.text == "y" and user.session.pending_approvals
        await user.pilot.pause(0.4)
        await user.press("tab", "y")
        await user.see("● Done", "❯ y")
    assert (project / "a.txt").exists()


async def test_a_key_in_a_dialog_is_no_answer_and_a_refusal_can_say_why(model, writer, terminal):
    async with terminal() as user:
        await user.send("Go")
        await user.press("f1")
        await user.see("An agent waits for your answer")
        await user.press("y", "escape")
        await user.see("asks to use Write")
        await user.type("Use b.txt")
        await user.press("ctrl+n")
        await user.see("● Done")
    assert "The user said no. Use b.txt" in model.sent("Write it")[-1].last


async def test_it_takes_keys_as_soon_as_a_dialog_uncovers_it(writer, terminal):
    async with terminal() as user:
        await user.send("Go")
        await user.see("asks to use Write")
        await user.press("f1")
        await user.see("An agent waits for your answer")
        user.app._next_frame = float("inf")  # as after a slow frame
        await user.press("escape", "ctrl+n")
        await user.until(lambda: not user.session.pending_approvals)


async def test_nothing_in_it_is_hidden(writer, terminal):
    lines = ["-- x", "a\x1b[8m\u202e\u200bb", "w" * 150 + "END", *map(str, range(30)), "last line"]
    writer("\n".join(lines))
    async with terminal() as user:
        await user.send("Go")
        await user.see("+ -- x", r"a\x1b[8m\u202e\u200bb", "wEND", "PgDn scroll", "edit")
        await user.press(*["pagedown"] * 5)
        await user.see("last line", "Always allows", "y yes", "ask mode")


async def test_a_change_of_mode_withdraws_it(writer, terminal):
    async with terminal() as user:
        await user.send("Go")
        await user.see("asks to use Write")
        await user.press("shift+tab")
        await user.see("● Done")
        assert "asks to use" not in user.screen


async def test_a_limit_offers_as_much_again(model, terminal):
    model.on("Go", agent("Job 1"), agent("Job 2"), "Done")
    model.on("Job", "ok")
    async with terminal(max_agents=1) as user:
        await user.send("Go")
        await user.see("limit of 1 agents", "y allow as much again")
        await user.press("y")
        await user.see("✓ explorer Job 2", "● Done")


async def test_a_message_that_starts_with_an_answers_letter_is_typing(
    writer, terminal, project, monkeypatch
):
    monkeypatch.setattr("depute.tui.approval.ALONE", 600)
    async with terminal() as user:
        await user.send("Go")
        await user.see("y yes")
        await user.type("also this")
        await user.see("❯ also this", "Tab answer it")
    assert not (project / "a.txt").exists()
    assert not load_settings(project).config.permissions.allow


async def test_what_always_allows_stays_in_view_of_a_long_diff(writer, terminal):
    writer("line\n" * 100)
    async with terminal() as user:
        await user.send("Go")
        await user.see("1 + line", "PgDn scroll", "Always allows: Edit(./a.txt)", "y yes")
        assert "NOT ALL SHOWN" not in user.screen


@pytest.mark.parametrize("cut", [True, False])
async def test_a_diff_that_is_cut_says_so_without_scrolling(writer, terminal, cut):
    writer(("x" * 59 + "\n") * 5000 if cut else "[5 characters cut]\n")
    async with terminal() as user:
        await user.send("Go")
        await user.see("   1 + ", "y yes", "ask mode")
        assert ("characters are cut. A yes approves them too." in user.screen) == cut
