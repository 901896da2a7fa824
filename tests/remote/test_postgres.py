"""What PostgreSQL adds to tests/journal/test_journal.py: many writers, and a server that fails."""

import asyncio

import pytest
from support.recording import family, finished, opened, record, started
from support.stack import sql

from depute.core import events as ev
from depute.core.errors import JournalError, UsageError
from depute.journal.postgres import PostgresStore
from depute.journal.shared import SharedJournal

HANG_UP = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'depute'"""


@pytest.fixture
async def journals(database):
    """As three processes have them."""
    database.emptied()
    yield (three := [SharedJournal(PostgresStore(database.url)) for _ in range(3)])
    for journal in three:
        await journal.aclose()


def notice(run, text):
    return ev.Notice(run=run, text=str(text))


async def test_all_writers_share_one_numbering_and_the_driver_hears_them_in_order(journals):
    driver, *workers = journals
    published = []

    async def write(writer, run):
        for number in range(50):
            writer.append(notice(run, number))
            await writer.committed()

    async def lend(journal, run):
        async with journal.lend(run, run, 0) as pen:
            await write(pen, run)

    async with driver.drive("s", published.append) as pen, pen.listening():
        await asyncio.gather(write(pen, "s"), *map(lend, workers, ("s.0.0", "s.0.1")))
        while len(published) < 150:
            await asyncio.sleep(0.01)
    assert [event.seq for event in published] == list(range(1, 151))
    assert published == await driver.events("s", below=True)


async def test_a_pen_that_was_taken_over_or_whose_run_ended_writes_nothing(journals):
    driver, one, other = journals
    with pytest.raises(JournalError, match="taken over"):
        async with one.lend("pen", "s.0.0", 0) as old, other.lend("pen", "s.0.0", 0) as new:
            old.append(notice("s.0.0", "old"))
            with pytest.raises(JournalError, match="taken over"):
                await old.committed()
            new.append(notice("s.0.0", "new"))
            await new.committed()
            await record(driver, "s", [finished("s.0.0")])
            new.append(notice("s.0.0", "late"))
    assert [e.text for e in await driver.events("s.0.0") if isinstance(e, ev.Notice)] == ["new"]


async def test_a_commit_whose_answer_was_lost_is_stored_once(journals, monkeypatch):
    journal = journals[0]
    transact = journal.store.transact

    async def twice(work):
        await transact(work)
        return await transact(work)

    monkeypatch.setattr(journal.store, "transact", twice)
    await record(journal, "s", events := family("s"))
    assert await journal.events("s", below=True) == events
    assert (await journal.session("s")).usage.usd == 1.5


async def test_a_driver_keeps_its_session_when_its_connections_break(journals, database):
    driver, other, _ = journals
    async with driver.drive("s", lambda event: None) as writer:
        writer.append(opened("s"))
        await writer.committed()
        assert sql(database.url, HANG_UP)
        writer.append(started("s"))
        await writer.committed()
        while (await other.session("s")).status != "running":
            await asyncio.sleep(0.01)
        with pytest.raises(UsageError, match="in use"):
            await record(other, "s", [])


async def test_a_newer_format_is_refused(journals, database):
    await journals[0].sessions()
    sql(database.url, "UPDATE format SET number = 99")
    with pytest.raises(JournalError, match="format 99"):
        await journals[1].sessions()


async def test_the_commands_work_without_temporal(database, model, cli, home, monkeypatch):
    monkeypatch.setenv("DEPUTE_DATABASE_URL", database.emptied()["DEPUTE_DATABASE_URL"])
    model.on("Say", "Hello")
    report = (await cli("run", "Say hello", "--json")).json
    assert (await cli("sessions", "show", report["id"], "--json")).json["text"] == "Hello"
    assert not (home / ".depute/journal.db").exists()
    assert (await cli("sessions", "delete", report["id"], "--yes")).status == 0
    assert not sql(database.url, "SELECT FROM events UNION ALL SELECT FROM words")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://depute:hunter2@{place}", "password authentication failed"),
        ("postgresql://depute:hunter2@127.0.0.1:port/x", "not a valid PostgreSQL URL"),
        ("mysql://depute:hunter2@{place}", "must look like postgresql://"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(
    database, cli, monkeypatch, url, message
):
    monkeypatch.setenv("DEPUTE_DATABASE_URL", url.format(place=database.url.partition("@")[2]))
    done = await cli("sessions", "list")
    assert done.status and message in done.err
    assert "hunter2" not in done.err and "Traceback" not in done.err
