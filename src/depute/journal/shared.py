"""The journal in PostgreSQL, where a session's driver and its workers all write at once.

Events get their numbers in the transaction that stores them, under a lock on their session. Each
writer holds a pen, which is a row. Whoever takes the pen over fences its last holder out.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from depute.core.errors import JournalError
from depute.core.events import Event, RunFinished, session_of
from depute.journal.commits import Committer, SessionWriter
from depute.journal.postgres import Connection, PostgresStore, execute
from depute.journal.rows import decode, statements_for
from depute.journal.sql import SqlJournal
from depute.journal.store import Statement

POLL = 0.02  # seconds between looks at what others have written, for all pens of a process
POLL_PER_PEN = 0.001  # more, since a look costs in proportion to the pens

_TAKE = """INSERT INTO pens VALUES (?, ?, ?, ?, 0)
    ON CONFLICT (name) DO UPDATE SET token = excluded.token, seq = 0"""
_REVOKE = "DELETE FROM pens WHERE session = ? AND run = ?"
_LOCK = """SELECT pg_advisory_xact_lock(1, key)
    FROM (SELECT DISTINCT hashtext(unnest($1::text[])) AS key ORDER BY 1) AS keys"""
_PENS = """SELECT token, seq, (SELECT MAX(seq) FROM events WHERE session = pens.session)
    FROM pens WHERE token = ANY($1) FOR UPDATE"""
# A row for each pen that is still held, and more for events that it has not seen.
_NEWS = """SELECT token, news.body FROM unnest($1::text[], $2::bigint[]) AS asked (token, after)
    JOIN pens p USING (token) LEFT JOIN LATERAL (
        SELECT seq, body FROM events WHERE p.run IS NULL AND session = p.session AND seq > after
        UNION ALL SELECT seq, body FROM events WHERE run = p.run AND seq > after
    ) AS news ON true ORDER BY news.seq"""


class Pen(SessionWriter):
    """A driver's sees what others write in its session, and a worker's what they write in its run.

    Those events go to `hear` and are then published, in order with the writer's own.
    """

    _committer: "SharedCommitter"
    hear: Callable[[Event], None] | None = None
    on_failure: Callable[[str], None] | None = None
    run: str | None = None  # None: it is the driver's
    token = ""
    listeners = 0

    @property
    def seen(self) -> int:
        return self._seq

    def take(self) -> list[Event]:
        events, self._queue = self._queue, []
        return events

    def caught_up(self, news: Sequence[Event], own: list[Event]) -> None:
        for event in news:
            if self.hear:
                self._tell(self.hear, event)
            self._tell(self._publish, event)
        if last := own or news:
            self._seq = last[-1].seq
        self.stored(own)

    def check(self) -> None:
        if self._failure is not None:
            raise JournalError(self._failure)

    def fail(self, reason: str) -> None:
        first = self._failure is None
        super().fail(reason)
        if first and self.on_failure:
            self.on_failure(reason)

    def look(self) -> None:
        if self.listeners:
            self._committer.look()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Otherwise it catches up only when it commits."""
        self.listeners += 1
        self._committer.listen(self)
        try:
            yield
        finally:
            self.listeners -= 1


class SharedCommitter(Committer):
    _store: PostgresStore

    def __init__(self, store: PostgresStore) -> None:
        super().__init__(store)
        self._listening: set[Pen] = set()
        self._ticker: asyncio.TimerHandle | None = None
        self._look = False

    def listen(self, pen: Pen) -> None:
        self._listening.add(pen)
        self._ticker = self._ticker or self.loop.call_later(POLL, self._tick)

    def look(self) -> None:
        self._look = True
        self.hurry()

    def close(self) -> None:
        if self._ticker:
            self._ticker.cancel()
        self._look = False
        super().close()

    def _tick(self) -> None:
        self._listening = {pen for pen in self._listening if pen.listeners}
        pause = POLL + POLL_PER_PEN * len(self._listening)
        self._ticker = self.loop.call_later(pause, self._tick) if self._listening else None
        self.look()

    async def _serve(self) -> None:
        while True:
            while self._pending or self._look:
                await self._commit()
            self._wake = self.loop.create_future()
            await self._wake

    async def _commit(self) -> None:
        writers, self._pending = self._pending, []
        batch = {pen: own for pen in writers if isinstance(pen, Pen) and (own := pen.take())}
        pens = [*{*batch, *(self._listening if self._look else ())}]
        self._look = False
        try:
            if batch:
                news = await self._store.transact(lambda db: _store(db, pens, batch))
            else:
                news = await self._store.use(lambda db: _news(db, pens)) if pens else {}
        except BaseException as error:
            for pen in pens if isinstance(error, Exception) else batch:
                pen.fail(str(error) or "A write to the journal was interrupted.")
            if not isinstance(error, Exception):
                raise
            return
        for pen in pens:
            if pen.token in news:
                own = batch.get(pen, [])
                pen.dormant.difference_update(event.run for event in own)
                pen.caught_up([e for e in news[pen.token] if not own or e.seq < own[0].seq], own)
            else:
                pen.fail(f"Another process has taken over {pen.run or pen.session}.")


async def _store(
    db: Connection, pens: list[Pen], batch: dict[Pen, list[Event]]
) -> dict[str, list[Event]]:
    """Store each batch whose pen is still held, and return the news for those pens."""
    await db.execute(_LOCK, [pen.session for pen in batch])
    held = {row[0]: row for row in await db.fetch(_PENS, [pen.token for pen in batch])}
    news = await _news(db, pens)
    latest: dict[str, int] = {}
    statements: list[Statement] = []
    marks: list[Statement] = []
    for pen, events in batch.items():
        # The pen's mark tells whether a commit got through before its connection broke.
        if pen.token not in held or held[pen.token][1] == events[-1].seq > pen.seen:
            continue
        for seq, event in enumerate(events, latest.get(pen.session, held[pen.token][2] or 0) + 1):
            event.seq = seq
        try:
            statements += statements_for(pen.session, events, set(pen.dormant))
        except Exception as error:  # one session's odd event must not stop the others
            pen.fail(f"An event cannot be stored in the journal: {error}")
            news.pop(pen.token)
            continue
        latest[pen.session] = seq
        marks.append(("UPDATE pens SET seq = ? WHERE token = ?", (seq, pen.token)))
        if pen.run is None:
            marks += [(_REVOKE, (pen.session, e.run)) for e in events if type(e) is RunFinished]
    # Nothing reads the events here, so they can all go in one round trip.
    statements.sort(key=lambda statement: not statement[0].startswith("INSERT INTO events"))
    await execute(db, statements + marks)
    return news


async def _news(db: Connection, pens: list[Pen]) -> dict[str, list[Event]]:
    news: dict[str, list[Event]] = {}
    for token, body in await db.fetch(_NEWS, [p.token for p in pens], [p.seen for p in pens]):
        news.setdefault(token, []).extend(decode(body) if body else ())
    return news


class SharedJournal(SqlJournal):
    """A run's end takes the pen from any worker that still has it."""

    _store: PostgresStore
    _tables = ("pens", *SqlJournal._tables, "parcels", "budgets", "shares")

    @property
    def store(self) -> PostgresStore:
        return self._store

    @asynccontextmanager
    async def lend(self, name: str, run: str, after: int) -> AsyncIterator[Pen]:
        """Take the pen `name` to write for a run, beside the session's driver."""
        async with self._pen(name, session_of(run), run, after, lambda event: None) as pen:
            yield pen

    async def revoke(self, run: str) -> None:
        await self._store.write([(_REVOKE, (session_of(run), run))])

    @asynccontextmanager
    async def _writer(
        self, session: str, seq: int, publish: Callable[[Event], None]
    ) -> AsyncIterator[SessionWriter]:
        async with self._pen(session, session, None, seq, publish) as pen:
            yield pen

    @asynccontextmanager
    async def _pen(
        self, name: str, session: str, run: str | None, seq: int, publish: Callable[[Event], None]
    ) -> AsyncIterator[Pen]:
        token = os.urandom(12).hex()
        await self._store.read(_TAKE, name, session, run, token)
        committer = self._committer = self._committer or SharedCommitter(self._store)
        pen = Pen(committer, session, seq, publish)
        pen.run, pen.token = run, token
        try:
            async with self._writing(pen):
                yield pen
        finally:
            with suppress(JournalError, TimeoutError):
                async with asyncio.timeout(2):  # a row left behind does no harm
                    await self._store.read("DELETE FROM pens WHERE token = ?", token)
