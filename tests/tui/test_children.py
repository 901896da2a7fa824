import asyncio
import re

from support.scripted import agent, call, hang


def held(reply):
    gate = asyncio.Event()

    async def wait(request):
        await gate.wait()
        return reply

    return wait, gate.set


async def test_a_child_is_one_line_and_ctrl_o_shows_what_it_read(model, terminal, project):
    (project / "a.py").write_text("x = 1\n")
    answer, release = held("See a.py:1 and b.py:9")
    model.on("Go", agent("Look", description="Find x"), "Done")
    model.on("Look", call("Read", file_path="a.py"), answer)
    async with terminal() as user:
        await user.send("Go")
        await user.see("explorer Find x · thinking after Read a.py")
        release()
        await user.see("● Done")
        assert re.search(r"done  scripted  1 call  [\d.]+k tok  \$0\.00\d+", user.line("Find x"))
        assert user.style_of("doubtful citations: b.py:9 (missing)").bold
        assert "Read a.py" not in user.screen
        await user.press("ctrl+o")
        await user.see("→ Look", "· Read a.py", "← See a.py:1")


async def test_a_failed_check_and_a_refused_start_stand_out(model, terminal):
    model.on("Go", agent("Work", "general", check="false") + agent("x", "nobody"), "Done")
    model.on("Work", "Finished")
    async with terminal(mode="bypass") as user:
        await user.send("Go")
        await user.see("✗ general", "check failed", "no agent named 'nobody'")
        assert user.style_of("failed check: `false`").color.name == "red"


async def test_a_map_is_one_line_with_a_bar(model, terminal):
    last, release = held("ok")
    model.on(
        "Go",
        call("AgentMap", subagent_type="explorer", prompt="Do {item}", items=[*"abcdef"]),
        "Done",
    )
    model.on("Do [a-d]", "ok")
    model.on("Do e", "See gone.py:3")
    model.on("Do f", last)
    async with terminal() as user:
        await user.send("Go")
        await user.see("explorer ×6 ━━━━━━━━━━── 5/6", "gone.py:3")
        assert "explorer a" not in user.screen
        release()
        await user.see("6/6", "● Done")
        await user.press("ctrl+t")
        await user.see("├ ✓ explorer a", "└ ✓ explorer f")


async def test_the_panel_shows_messages_and_cancels(model, terminal):
    answer, release = held(call("Glob", pattern="*.py"))
    model.on("Go", agent("First job") + agent("Second job"), "Done")
    model.on("First", answer, hang)
    model.on("Second", "Second report")
    async with terminal(max_parallel=1) as user:
        await user.send("Go")
        await model.until("First")
        await user.press("ctrl+t")
        await user.see("Subagents", "○ explorer Second job")
        await user.pick("First job", "m")
        await user.see("To explorer")
        await user.send("Try Python")
        await user.see("transcript")
        await user.press("enter")
        await user.see("┃ First job", "┃ Try Python")
        release()
        await user.see("· Glob *.py")  # the transcript is live
        await model.until("First", 2)
        assert model.sent("First")[-1].last == "Try Python"
        await user.press("c")
        await user.see("Cancelled by the user")
        await user.press("escape")
        await user.see("■ explorer First job", "✓ explorer Second job")
        await user.pick("Second job", "m")
        await user.see("starts again")
        await user.send("And more?")
        await model.until("Second", 2)
        await user.idle()


async def test_the_conversation_goes_on_beside_a_background_child(model, terminal):
    answer, release = held("Found it")
    model.on("Go", agent("Slow job"), "Started", "Meanwhile: yes", "It reported")
    model.on("Slow", answer)
    async with terminal() as user:
        await user.send("Go")
        await model.until("Slow")
        await user.press("ctrl+t")
        await user.pick("Slow job", "b")
        await user.gone("b background")
        await user.press("escape")
        await user.see("● Started", "In the background: 1 subagent", "Ask for anything")
        await user.send("Still there?")
        await user.see("Meanwhile: yes", "In the background")
        await user.press("escape")
        await user.see("Press Esc again")
        release()
        await user.see("It reported")
        screen = user.screen
        assert screen.count("Slow job") == 1
        assert screen.index("Meanwhile") < screen.index("✓ explorer Slow job")


async def test_a_childs_diff_is_shown_and_undone_and_the_agent_is_told(model, terminal, project):
    writes = agent("Write a", "editor") + agent("Write b", "editor")
    model.on("Go", writes, "Done")
    for name in "ab":
        model.on(f"Write {name}", call("Write", file_path=name, content=f"in {name}\n"), "ok")
    async with terminal(mode="edit") as user:
        await user.send("Go")
        await user.see("● Done", "changed a")
        await user.press("ctrl+t")
        await user.pick("Write a", "d")
        await user.see("1 + in a", "u undo")
        await user.press("u")
        await user.see("Subagents")
        assert [path.name for path in project.iterdir()] == ["b"]
        await user.press("escape")
        await user.send("Next")
        await model.until("Go", 3)
        assert "Took back the changes to 1 file: a" in " ".join(model.requests[-1].said)


async def test_undo_passes_over_what_the_tree_took_back(model, terminal):
    model.on("Go", agent("Write a", "editor"), "Done")
    model.on("Write a", call("Write", file_path="a", content="in a\n"), "ok")
    async with terminal(mode="edit") as user:
        await user.send("Go")
        await user.see("● Done", "changed a")
        await user.press("ctrl+t")
        await user.pick("Write a", "d")
        await user.see("u undo")
        await user.press("u")
        await user.see("Subagents")
        await user.press("escape")
        await user.send("/undo")
        await user.see("Nothing to undo")


async def test_the_tree_folds_a_large_map_to_the_items_that_need_a_look(model, terminal):
    items = [*"abcdefghij"]
    model.on(
        "Go", call("AgentMap", subagent_type="explorer", prompt="Do {item}", items=items), "Done"
    )
    model.on("Do", "ok")
    model.on("Do e", "See gone.py:3")
    async with terminal() as user:
        await user.send("Go")
        await user.see("● Done")
        await user.press("ctrl+t")
        await user.see("└ ! explorer e")
        assert "explorer a" not in user.screen
        await user.pick("×10")
        await user.see("├ ✓ explorer a", "└ ✓ explorer j")


async def test_cancelling_a_map_also_stops_the_items_that_have_not_started(model, terminal):
    items = [*"abcdefghij"]
    model.on(
        "Go", call("AgentMap", subagent_type="explorer", prompt="Do {item}", items=items), "Done"
    )
    model.on("Do", hang)
    model.on("Do a", "ok")
    async with terminal(max_parallel=2) as user:
        await user.send("Go")
        await model.until("Do", 3)
        await user.see("2 subagents, 7 queued")
        await user.press("ctrl+t")
        await user.pick("×10", "c")
        await user.see("● Done", "■ explorer ×10", "1/10 · 9 not done")
    assert len(model.sent("Do")) == 3


async def test_quitting_asks_while_children_work_and_they_resume_as_interrupted(model, terminal):
    model.on("Go", agent("Look", background=True), "Started")
    model.on("Look", hang)
    async with terminal() as user:
        await user.send("Go")
        await user.see("In the background: 1 subagent")
        await user.send("/quit")
        await user.see("Agents are still working")
        await user.press("n")
        await user.gone("Agents are still working")
        assert user.session.busy
    model.on("Look", "Found")
    async with terminal(session=user.session.id) as user:
        await user.see("Ctrl+R carries on")
        assert "interrupted" in user.line("■ explorer Look")
        await user.press("ctrl+r")
        await user.see("✓ explorer Look")


async def test_ctrl_o_opens_a_map_and_a_reader_keeps_their_place(model, terminal):
    lines = "\n\n".join(f"Line {number}." for number in range(40))
    fan_out = call("AgentMap", subagent_type="explorer", prompt="Do {item}", items=[*"abc"])
    model.on("Go", fan_out, "Done", lines)
    model.on("Do", lambda request: f"Seen {request.task[-1]}")
    async with terminal() as user:
        await user.send("Go")
        await user.see("● Done")
        await user.press("ctrl+o")
        await user.see("  ✓ explorer a", "    ← Seen c", "Ctrl+O folds")
        await user.send("More")
        await user.see("Line 39.")
        await user.idle()
        await user.press("pageup")
        await user.see("more below")
        place = user.screen.split("\n")[:10]
        await user.press("ctrl+o")
        await user.gone("Ctrl+O folds")
        assert user.screen.split("\n")[:10] == place
