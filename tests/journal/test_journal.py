"""What every back end must do. The `place` fixture is all that names one."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.recording import USAGE, family, finished, opened, record, started, worked
from support.stack import running_stack

from depute.core import events as ev
from depute.core.errors import JournalError, UsageError
from depute.core.messages import Image, Usage
from depute.sdk.history.sessions import open_journal


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def place(request, tmp_path_factory):
    """`place()` gives the arguments that open a new, empty journal."""
    if request.param == "sqlite":
        yield lambda: (tmp_path_factory.mktemp("journal"), {})
    else:
        with running_stack().database() as database:
            yield lambda: (tmp_path_factory.mktemp("journal"), database.emptied())


@pytest.fixture
async def journal(place):
    yield (journal := open_journal(*place()))
    await journal.aclose()


async def test_events_come_back_as_written_and_are_published_once_stored(journal):
    events = [*family("s"), ev.Prompted(run="s", text="看", images=(Image("image/png", b"\xff"),))]
    published = []
    async with journal.drive("s", published.append) as writer:
        for event in events:
            writer.append(event)
        assert not published
        await writer.committed()
        assert published == events == await journal.events("s", below=True)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


async def test_an_event_that_comes_as_the_session_closes_leaves_no_task(journal):
    await journal.sessions()  # it connects
    before, loop = asyncio.all_tasks(), asyncio.get_running_loop()
    late = ev.Notice(run="s", text="late")
    async with journal.drive("s", lambda _: loop.call_soon(writer.append, late)) as writer:
        writer.append(opened("s"))
    for _ in range(10):
        await asyncio.sleep(0)
    assert asyncio.all_tasks() <= before


async def test_events_that_nobody_awaits_are_committed_too(journal):
    arrived = asyncio.Event()
    async with journal.drive("s", lambda event: arrived.set()) as writer:
        writer.append(opened("s"))
        await arrived.wait()
        assert len(await journal.events("s")) == 1


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["s", "s.1.1", "s.1.10", "s.1.1.2.0"]), st.booleans())))
def test_any_reader_gets_exactly_its_events_however_they_were_grouped(place, steps):
    async def check():
        journal = open_journal(*place())
        events = [ev.Notice(run=run, text=str(at)) for at, (run, _) in enumerate(steps)]
        async with journal.drive("s", lambda event: None) as writer:
            for event, (_, commit) in zip(events, steps, strict=True):
                writer.append(event)
                if commit:
                    await writer.committed()
        for after in range(len(events) + 1):
            later = events[after:]
            assert await journal.events("s", below=True, after=after) == later
            own = [each for each in later if each.run == "s.1.1"]
            assert await journal.events("s.1.1", after=after) == own
            below = [each for each in later if each.run in ("s.1.1", "s.1.1.2.0")]
            assert await journal.events("s.1.1", below=True, after=after) == below
        await journal.aclose()

    asyncio.run(check())


async def test_a_cancelled_waiter_leaves_the_others_waiting(journal):
    async with journal.drive("s", lambda event: None) as writer:
        writer.append(opened("s"))
        first, second = writer.committed(), writer.committed()
        first.cancel()
        await second
        assert await journal.events("s")


async def test_commits_go_on_after_every_other_task_is_cancelled(journal):
    async with journal.drive("s", lambda event: None) as writer:
        before = asyncio.all_tasks()
        writer.append(opened("s"))
        waiting = writer.committed()
        for task in asyncio.all_tasks() - before:
            task.cancel()
        await waiting
    assert await journal.events("s")


async def test_a_session_has_one_driver_and_its_numbers_go_on(journal):
    async with journal.drive("s", lambda event: None) as writer:
        writer.append(opened("s"))
        with pytest.raises(UsageError, match="in use"):
            await record(journal, "s", [])
        with pytest.raises(UsageError, match="in use"):
            await journal.delete("s")
    with pytest.raises(JournalError, match="closed"):
        await writer.committed()
    await record(journal, "s", [started("s")])
    assert [event.seq for event in await journal.events("s")] == [1, 2]


@pytest.mark.parametrize("name", ["", "../x", "a.1.0", ".scrub", "a\0", "x" * 500])
async def test_an_id_is_never_a_path(journal, name):
    with pytest.raises(UsageError, match="not a session id"):
        await record(journal, name, [])


async def test_hundreds_of_sessions_at_once(journal):
    await asyncio.gather(*(record(journal, f"s{n}", family(f"s{n}")) for n in range(200)))
    rows = await journal.sessions()
    assert len(rows) == 200
    assert {(row.status, row.agents, row.usage.usd) for row in rows} == {("completed", 2, 1.5)}


async def test_text_that_is_not_unicode_is_stored(journal):
    await record(journal, "s", [opened("s", "/caf\udce9"), *worked("s", task="a\udcff\0b")])
    assert (await journal.events("s"))[2].text == "a?\0b"
    assert await journal.latest_session("/caf\udce9") == "s"


async def test_lists_are_filtered_searched_and_paged(journal):
    tasks = {"a": "Straße 100% done", "b": "Fix the_parser", "c": "Fix the lexer"}
    for name, task in tasks.items():
        user = "kim" if name == "a" else None
        await record(journal, name, [opened(name, f"/{name}", user), *worked(name, task=task)])

    async def ids(**filters):
        return "".join(row.id for row in await journal.sessions(**filters))

    assert await ids() == "cba"
    assert await ids(limit=1, offset=1) == await ids(workspace="/b") == "b"
    assert await ids(search="e_p FIX") == "b"
    assert await ids(search="STRASSE") == await ids(search="%") == await ids(user="kim") == "a"
    await journal.set_archived("c", True)
    assert (await ids(), await ids(archived=True), await ids(archived=None)) == ("ba", "c", "cba")
    assert await journal.latest_session("/c") is None
    await record(journal, "a", worked("a", task="And now?"))
    assert await ids() == "ab"
    assert (await journal.session("a")).title == tasks["a"]
    assert [each.calls for each in await journal.figures(user="kim")] == [2]
    assert await journal.figures(since_day=10**6) == []


async def test_a_run_that_starts_again_adds_up_and_each_model_gets_its_own_cost(journal):
    await record(journal, "s", family("s"))
    again = [started("s", model="script/c"), ev.Spent(run="s", usage=Usage(7, 0, 1))]
    await record(journal, "s", [*again, finished("s", text="later", status="max_turns")])
    top, child, _ = await journal.runs("s")
    assert (top.status, top.model, top.turns) == ("max_turns", "script/c", 2)
    assert top.usage == USAGE + USAGE + Usage(7, 0, 1)
    assert (child.parent, child.usage) == ("s", USAGE + USAGE)
    assert (await journal.reports("s"))["s"].text == "later"
    costs = {(each.agent, each.model): each.usage.usd for each in await journal.costs("s")}
    assert costs == {
        ("main", "script/a"): 0.5,
        ("main", "script/c"): None,
        ("explorer", "script/b"): 0.5,
        ("advisor", "script/a"): 0.5,
    }


async def test_a_run_is_running_only_under_the_driver_that_started_it(journal):
    async def states():
        return [row.status for row in await journal.runs("s")]

    async with journal.drive("s", lambda event: None) as writer:
        writer.append(started("s"))
        writer.append(started("s.1.0"))
        await writer.committed()
        assert await states() == ["running", "running"]
    assert await states() == ["interrupted", "interrupted"]
    assert (await journal.session("s")).status == "interrupted"
    async with journal.drive("s", lambda event: None) as writer:
        writer.append(ev.Notice(run="s", text="a resumed run carries on with no new start"))
        await writer.committed()
        assert await states() == ["running", "interrupted"]
