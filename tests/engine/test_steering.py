import asyncio
import re

import pytest
from support.scripted import agent, call, hang

from depute import AgentSpec, UsageError


def child_id(request, at=0):
    return re.search(r"[0-9a-f]+\.\d+\.\d+", request.results[at])[0]


def control(action, at=0, **arguments):
    return lambda r: call("AgentControl", action=action, id=child_id(r, at), **arguments)


def after(event, reply):
    async def wait(request):
        await event.wait()
        return reply(request) if callable(reply) else reply

    return wait


async def test_a_background_report_arrives_at_a_later_turn(model, session):
    release = asyncio.Event()
    model.on("Top", agent("Slow", background=True), lambda _: release.set() or "Waiting", "Got it")
    model.on("Slow", after(release, "Late news"))
    async with session() as s:
        report = await s.run("Top")
    assert report.text == "Got it"
    assert "Late news" in model.sent("Top")[-1].said[-1]


async def test_waiting_for_a_background_child_delivers_its_report_once(model, session):
    model.on("Top", agent("Work", background=True), control("wait"), "Done")
    model.on("Work", "The news")
    async with session() as s:
        await s.run("Top")
    assert model.sent("Top")[-1].raw.count(b"The news") == 1
    assert "The news" in model.sent("Top")[-1].results[-1]


async def test_message_one_child_cancel_another_and_the_third_finishes(model, session):
    release = asyncio.Event()
    model.on("Steered", after(release, "First thought"), lambda request: f"Heard {request.last}")
    model.on("Doomed", hang)
    model.on("Third", after(release, "Third done"))
    async with session() as s:
        steered, doomed, third = [
            await s.start("default", t) for t in ("Steered", "Doomed", "Third")
        ]
        await model.until("", 3)
        assert steered.status == "running"
        await steered.send("turn left")
        assert (await doomed.cancel()).status == "cancelled"
        release.set()
        assert (await steered.wait()).text == "Heard turn left"
        assert (await third.wait()).text == "Third done"


async def test_cancelling_the_middle_stops_its_subtree_and_the_parent_goes_on(model, session):
    model.on("Top", agent("Middle", "lead"), "Carried on")
    model.on("Middle", agent("Leaf") * 2)
    model.on("Leaf", hang)
    async with session(agents=[AgentSpec("lead", "L", "L", can_spawn=True)]) as s:
        top = await s.send("Top")
        await model.until("Leaf", 2)
        assert s.cancel(f"{s.id}.1.0")
        report = await top.wait()
    assert [run.status for run in report.walk()] == ["completed", *["cancelled"] * 3]
    assert 'status="cancelled"' in model.sent("Top")[-1].last
    assert len(model.requests) == 5


async def test_a_finished_child_answers_a_follow_up_with_its_history(model, session, project):
    (project / "a.py").write_text("THE_DETAIL\n")
    model.on("Top", agent("Look"), control("send", message="Which detail?"), "Done")
    model.on("Look", call("Read", file_path="a.py"), "Summary", "It is at a.py:1")
    async with session() as s:
        report = await s.run("Top")
    assert b"THE_DETAIL" in model.sent("Look")[-1].raw
    assert "It is at a.py:1" in model.sent("Top")[-1].last
    (child,) = report.children
    assert (child.turns, child.receipt.citations[0].status) == (3, "seen")
    assert report.usage.output_tokens == 20 * len(model.requests)


async def test_a_long_report_is_paged(model, session):
    model.on("Top", agent("Long"), control("report", offset=12_000), "Done")
    model.on("Long", "a" * 12_000 + "THE END")
    async with session() as s:
        report = await s.run("Top")
    first, second = model.sent("Top")[-1].results
    assert "THE END" not in first and "offset 12000" in first
    assert "THE END" in second
    assert len(report.children[0].text) == 12_007


async def test_a_foreground_child_can_be_sent_to_the_background(model, session):
    release = asyncio.Event()
    model.on("Top", agent("Slow"), lambda _: release.set() or "Free", "Done")
    model.on("Slow", after(release, "Late news"))
    async with session() as s:
        top = await s.send("Top")
        await model.until("Slow")
        assert s.background(f"{s.id}.1.0")
        await top.wait()
    assert "Late news" in model.sent("Top")[-1].last


async def test_closing_a_session_ends_its_children(model, session):
    model.on("Top", agent("Stuck", background=True), "Waiting")
    model.on("Stuck", hang)
    async with session() as s:
        top = await s.send("Top")
        await model.until("Stuck")
    assert [run.status for run in top.report.walk()] == ["cancelled", "cancelled"]


async def test_a_conversation_stays_valid_after_an_interruption(model, session):
    model.on("Top", agent("Quick") + agent("Stuck"), "Moving on")
    model.on("Quick", "Quick news")
    model.on("Stuck", hang)
    async with session() as s:
        top = await s.send("Top")
        async for event in s.events():
            if type(event).__name__ == "CallFinished":
                break
        s.interrupt()
        assert (await top.wait()).status == "cancelled"
        assert (await s.run("Never mind")).text == "Moving on"
    quick, stuck = model.requests[-1].results
    assert "Quick news" in quick and 'status="cancelled"' in stuck


async def test_events_are_tagged_and_can_be_picked_up_again(model, session, project):
    (project / "a.py").write_text("x\n")
    model.on("Top", agent("Look") * 2, "Done")
    model.on("Look", call("Read", file_path="a.py"), "Seen")

    async def collect(events):
        return [event async for event in events]

    async with session() as s:
        reading = asyncio.create_task(collect(s.events()))
        await s.run("Top")
    stored = [event for event in await reading if event.seq]
    assert [event.seq for event in stored] == list(range(1, len(stored) + 1))
    reads = {(e.run, e.agent) for e in stored if getattr(e, "tool", "") == "Read"}
    assert reads == {(f"{s.id}.1.0", "explorer"), (f"{s.id}.1.1", "explorer")}
    assert await collect(s.events(after=10)) == stored[10:]


async def test_the_top_agents_handle_takes_a_follow_up_too(model, session):
    model.on("Top", "One", "Two")
    async with session() as s:
        top = await s.send("Top")
        await top.wait()
        with pytest.raises(UsageError, match="empty"):
            await top.send(" ")
        await top.send("More")
        assert (await top.wait()).text == "Two"


async def test_a_message_that_steers_cannot_add_terms(model, session):
    model.on("Top", hang)
    async with session() as s:
        await s.send("Top", output=list[int])
        await s.send("More", output=list[int])
        for terms in {"check": "true"}, {"output": int}, {"isolation": "worktree"}:
            with pytest.raises(UsageError, match="still working"):
                await s.send("More", **terms)


async def test_handles_and_notes_outlast_a_reload(model, session):
    model.on("Work", "One", "Two")
    async with session() as s:
        child = await s.start("explorer", "Work")
        await child.wait()
        s.note("Work was undone.")
        await s.reload()
        await child.send("More")
        assert s.busy
        assert (await child.wait()).text == "Two"
        await s.run("Top")
    assert model.requests[-1].said[0].startswith("Work was undone.")
    with pytest.raises(UsageError, match="not open"):
        await child.send("Again")
