"""The journal as a file that processes share, fill and die on."""

import asyncio
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.recording import family, opened, record

from depute.core import events as ev
from depute.core.errors import JournalError, UsageError
from depute.journal.sql import SqlJournal
from depute.journal.sqlite import SqliteStore
from depute.sdk.history.sessions import History

DRIVER = """
import asyncio, resource, sys
from support.recording import *
from depute.core.errors import JournalError
from depute.sdk.history.sessions import open_journal

async def main(home, session, turns, room):
    journal = open_journal(home, {})
    async with journal.drive(session, lambda event: None) as writer:
        writer.append(started(session))
        await writer.committed()
        if int(room):
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), int(room)))
        for turn in range(int(turns)):
            writer.append(ev.Notice(run=session, text=str(turn).ljust(2000)))
            await writer.committed()
            print(turn, flush=True)
    await journal.aclose()

try:
    asyncio.run(main(*sys.argv[1:]))
except JournalError as error:
    print(error)
"""


@pytest.fixture
async def history(tmp_path):
    async with History(tmp_path / "home", {}) as history:
        yield history


async def driver(history, session, turns, room=0):
    arguments = map(str, (history.home, session, turns, room))
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", DRIVER, *arguments, stdout=-1, cwd=Path(__file__).parents[1]
    )


async def test_a_killed_driver_loses_no_commit_and_frees_its_session(history):
    journal = history.journal
    process = await driver(history, "s", 10**9)
    await process.stdout.readline()
    seen = await journal.events("s")
    while not await journal.events("s", after=seen[-1].seq):
        await asyncio.sleep(0.001)
    assert (await journal.session("s")).status == "running"
    with pytest.raises(UsageError, match="in use"):
        await history.delete("s")
    process.kill()
    last = int((await process.communicate())[0].split()[-1])
    assert len(await journal.events("s")) >= last + 2
    assert (await journal.session("s")).status == "interrupted"
    await record(journal, "s", [opened("s")])


async def test_processes_make_and_share_one_journal(history):
    processes = [await driver(history, f"s{n}", 200) for n in range(4)]
    for n, process in enumerate(processes):
        assert (await process.communicate())[0].split()[-1] == b"199"
        assert len(await history.journal.events(f"s{n}")) == 201


async def test_a_full_disk_stops_the_writer_and_the_journal_still_opens(history):
    process = await driver(history, "s", 10**6, room=400_000)
    *turns, message = (await process.communicate())[0].decode().splitlines()
    assert "journal.db" in message and "space" in message
    assert len(await history.journal.events("s")) == len(turns) + 1 > 1
    await record(history.journal, "s", [opened("s")])


async def test_a_lock_is_waited_for_and_then_reported(tmp_path):
    journal = SqlJournal(SqliteStore(str(tmp_path), patience=0.5))
    await record(journal, "s", [opened("s")])
    with closing(sqlite3.connect(tmp_path / "journal.db", isolation_level=None)) as other:
        with pytest.raises(JournalError, match="locked"):
            async with journal.drive("s", lambda event: None) as writer:
                other.execute("BEGIN IMMEDIATE")
                asyncio.get_running_loop().call_later(0.03, other.rollback)
                writer.append(opened("s"))
                await writer.committed()
                other.execute("BEGIN IMMEDIATE")
                writer.append(opened("s"))
                with pytest.raises(JournalError, match="locked"):
                    await writer.committed()
                other.rollback()
                writer.append(opened("s"))  # it would follow a gap
        assert len(await journal.events("s")) == 2
    await journal.aclose()


async def test_a_newer_format_or_another_file_is_refused_and_left_alone(history):
    history.home.mkdir()
    (path := history.home / "journal.db").write_text("not a database " * 100)
    with pytest.raises(JournalError, match="Move it away"):
        await history.journal.sessions()
    assert path.read_text() == "not a database " * 100
    path.unlink()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(JournalError, match=r"format 99.*Upgrade"):
        await history.journal.sessions()


async def test_only_the_owner_can_read_it(history):
    await record(history.journal, "s", family("s"))
    paths = [history.home, *history.home.rglob("*")]
    assert history.home / "journal.db-wal" in paths
    assert not any(path.stat().st_mode & 0o077 for path in paths)


async def test_deleted_text_is_gone_from_disk_while_others_keep_the_journal_open(history):
    journal, draw = history.journal, random.Random(1)

    async def talk(name):
        async with journal.drive(name, lambda event: None) as writer:
            for event in family(name, task=f"marker-{name}"):
                writer.append(event)
            for _ in range(40):
                writer.append(ev.Prompted(run=name, text=f"marker-{name} " * draw.randrange(600)))
                await writer.committed()

    await asyncio.gather(*map(talk, "abc"))
    (locked := history.home / "sessions/b/cache").mkdir(parents=True)
    (locked / "output").write_text("marker-b")
    locked.chmod(0o500)
    kept = await journal.events("c", below=True)
    await history.delete("a")
    await history.delete("b")
    # Another process reads the files, since closing one here would drop SQLite's locks.
    grep = await asyncio.create_subprocess_exec("grep", "-rqa", "marker-[ab]", history.home)
    assert await grep.wait() == 1
    assert await journal.events("c", below=True) == kept
    assert [row.id for row in await journal.sessions()] == ["c"]
