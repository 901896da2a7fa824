import pytest
from support.scripted import agent, call, hang

from depute.sdk.agents.manager import AgentManager
from depute.sdk.settings.levels import load_settings
from depute.tui.dialogs import Dialog


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


async def test_escape_closes_every_dialog(model, terminal):
    async with terminal() as user:
        for command in ("agents", "tree", "sessions", "settings", "model", "trust", "help"):
            await user.send(f"/{command}")
            await user.see("Esc ")
            await user.press("escape")
            await user.until(lambda: not isinstance(user.app.screen, Dialog))


async def test_the_wizard_makes_an_agent_that_works_at_once(model, terminal, project):
    model.on("Go", agent("Hunt", "bug-hunter"), "Done")
    model.on("Hunt", "None")
    async with terminal() as user:
        await user.send("/agents")
        await user.pick("+ create an agent…")
        await user.see("Its name?")
        await user.send("plan")
        await user.see("is taken")
        await user.press("ctrl+u")
        answers = {
            "Its name?": "bug-hunter",
            "When should": "For bugs",
            "instructions": "Hunt well.",
        }
        for question, answer in answers.items():
            await user.see(question)
            await user.send(answer)
        for option in ("Read only", "instant", "This project"):
            await user.pick(option)
        await user.see("❯ ● bug-hunter")
        await user.press("escape")
        await user.send("Go")
        await user.see("✓ bug-hunter Hunt")
    request = model.sent("Hunt")[0]
    assert "Hunt well." in request.system and "Edit" not in request.tools


async def test_explain_edit_disable_reorder_and_delete(model, terminal, project):
    path = project / ".claude/agents/mine.md"
    write(path, "---\nname: mine\ndescription: Mine\ntools: Read\n---\nOld.\n")

    def names():
        return [each.spec.name for each in AgentManager(project).catalogue().definitions]

    async with terminal() as user:
        await user.send("/agents")
        await user.pick("● mine")
        await user.see("What mine gets", "Missing")
        await user.press("escape")
        await user.pick("● mine", "e")
        await user.see("Ctrl+S save")
        await user.press("x", "ctrl+s")
        await user.see("no front matter", "x---")
        await user.press("delete", *["down"] * 6)
        await user.type("New.")
        await user.press("ctrl+s")
        await user.pick("● mine", "space")
        await user.see("○ mine")
        assert "New." in path.read_text()
        await user.until(lambda: "mine" not in user.session.outfitter.offer.listing())
        before = names().index("mine")
        await user.press("shift+up")
        await user.until(lambda: names().index("mine") == before - 1)
        await user.pick("○ mine", "d")
        await user.see("Delete mine")
        await user.press("y")
        await user.until(lambda: not path.exists())


async def test_settings_apply_and_are_saved(model, terminal, project):
    model.on("Go", agent("Look"), "Done")
    model.on("Look", "ok")
    async with terminal() as user:
        await user.press("f2")
        await user.pick("Fast model")
        await user.pick("another…")
        await user.see("Write provider/name")
        await user.send("anthropic/x")
        await user.see("needs a key")
        await user.press("ctrl+u")
        await user.send("openai/quick")
        await user.pick("Mode  ")
        await user.pick("plan  ")
        await user.see("plan: only reads")
        await user.press("escape")
        await user.send("Go")
        await user.see("● Done")
    assert model.sent("Look")[0].body["model"] == "quick"
    assert load_settings(project).config.models.instant == "openai/quick"
    async with terminal() as user:
        await user.see("plan mode")


async def test_a_new_model_waits_for_the_work_under_way(model, terminal):
    model.on("Go", hang)
    async with terminal() as user:
        await user.send("Go")
        await user.send("/model openai/next")
        await user.see("once the work under way has ended", "openai/scripted")
        await user.press("escape")
        await user.see("· openai/next")


async def test_sessions_clear_resume_archive_restore_and_delete(model, terminal):
    model.on("First", agent("Look"), "Answer one", "Answer two")
    model.on("Look", "ok")
    async with terminal() as user:
        await user.send("First question")
        await user.see("Answer one")
        await user.idle()
        first = user.session.id
        await user.send("/clear")
        await user.gone("Answer one")
        await user.send("/sessions")
        await user.pick("First question", "a")
        await user.gone("First question")
        await user.pick("archived ones")
        await user.pick("First question", "r")
        await user.gone("First question")
        await user.pick("current ones")
        await user.pick("First question")
        await user.see("Answer one", "✓ explorer Look")
        await user.send("More")
        await user.see("Answer two")
        await user.idle()
        await user.send("/sessions")
        await user.pick("First question", "d")
        await user.see("for good?")
        await user.press("y")
        await user.see("Conversations in this folder")
        assert await user.app.conversation.history.journal.session(first) is None


async def test_an_interrupted_session_carries_on_after_a_restart(model, terminal):
    model.on("Go", agent("Slow job"), "Done")
    model.on("Slow", hang)
    async with terminal() as user:
        await user.send("Go")
        await model.until("Slow")
        session = user.session.id
    model.on("Slow", "ok")
    async with terminal(session=session) as user:
        await user.see("■ explorer Slow job", "Ctrl+R carries on")
        await user.press("ctrl+r")
        await user.see("✓ explorer Slow job", "● Done")


async def test_cost_and_compact(model, terminal):
    model.on("Go", agent("Look"), "A long answer " * 20)
    model.on("Look", "ok")
    async with terminal(size=(80, 40)) as user:
        await user.send("/compact")
        await user.see("nothing to compact")
        await user.send("Go")
        await user.see("A long answer")
        await user.idle()
        await user.send("/cost")
        await user.see("by agent", "by model")
        assert "$0.00" in user.line("  explorer ")
        model.on("", "The gist")
        await user.send("/compact")
        await user.see("is now about")
        await user.send("Next")
        await user.see("● The gist")
    assert "The gist" in model.requests[-1].task
    assert b"A long answer" not in model.requests[-1].raw


async def test_undo_goes_back_one_request_at_a_time(model, terminal, project):
    writes = [call("Write", file_path="a", content=f"{word}\n") for word in ("one", "two")]
    model.on("Go", writes[0], "First done", writes[1], "Second done")
    async with terminal(mode="edit") as user:
        for answer in ("First done", "Second done"):
            await user.send("Go")
            await user.see(answer)
            await user.idle()
        for word, left in (("two", ["one\n"]), ("one", [])):
            await user.send("/undo")
            await user.see("u undo", f"+ {word}")
            await user.press("u")
            await user.until(lambda left=left: [f.read_text() for f in project.iterdir()] == left)
        await user.until(lambda: len(user.app.conversation.undone) == 2)
        await user.send("/undo")
        await user.see("Nothing to undo")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
async def test_the_users_own_commands_and_skills(model, terminal, project, home, saved):
    command = "---\nDescription: Fix a bug\n---\nFix $1 ($ARGUMENTS) for $10.\n"
    write(project / ".claude/commands/bugs/Fix.md", saved(command))
    write(home / ".claude/skills/tidy/SKILL.md", saved("---\nname: tidy\n---\nTidy up.\n"))
    model.on("", "ok")
    async with terminal() as user:
        await user.type("/bugs")
        await user.see("/bugs:fix  Fix a bug")
        await user.press("tab")
        await user.send("12 soon")
        await user.see("┃ /bugs:fix 12 soon", "● ok")
        assert "\nFix 12 (12 soon) for $10.\n" in model.requests[0].task
        assert "for $10" not in user.screen
        await user.send("/tidy")
        await user.until(lambda: "Tidy up." in model.requests[-1].last)
        await user.send("/tidyy it")
        await user.see("Did you mean /tidy", "❯ /tidyy it")


async def test_a_first_start_asks_once(model, terminal, project, monkeypatch):
    monkeypatch.delenv("DEPUTE_MODEL")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    write(project / ".depute/config.toml", '[permissions]\nallow = ["Bash(make:*)"]\n')
    async with terminal(first=True) as user:
        await user.see("Which model")
        await user.pilot.pause(0.4)
        await user.pick("openai/scripted")
        await user.see("Trust this project?", "Bash(make:*)")
        await user.press("enter")
        await user.pick("Trust, in edit mode")
        await user.see("edit mode (Shift+Tab) · openai/scripted")
        await user.gone("until you trust")
        assert user.session.settings.config.permissions.allow == ("Bash(make:*)",)
    async with terminal(first=True) as user:
        await user.see("edit mode (Shift+Tab) · openai/scripted")
        await user.pilot.pause(0.2)
        assert not isinstance(user.app.screen, Dialog)


async def test_typing_ahead_grants_no_trust_and_is_kept(model, terminal, project):
    async with terminal(first=True) as user:
        await user.see("Trust this project?")
        for key in (*"test it", "enter"):
            user.app.simulate_key(key)
        await user.press("escape")
        await user.see("❯ test it", "ask mode")
        assert not load_settings(project).trusted
    async with terminal(first=True) as user:
        await user.pilot.pause(0.2)
        assert not isinstance(user.app.screen, Dialog)
