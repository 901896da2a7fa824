"""The journal's store in PostgreSQL. It sits out a restart of the server."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import count, groupby
from operator import itemgetter
from time import monotonic
from typing import Any, TypeAlias, TypeVar

import asyncpg

from depute.core.errors import JournalError, UsageError
from depute.journal.schema import FORMAT, SCHEMA
from depute.journal.store import Statement

T = TypeVar("T")
Connection: TypeAlias = "asyncpg.Connection[Any]"

CONNECTIONS = 4  # for each process, and one more while it drives sessions
_SETTINGS = {
    "application_name": "depute",
    "search_path": "depute",
    # Whoever freezes or vanishes must let go of its locks.
    "idle_in_transaction_session_timeout": "4s",
    "tcp_user_timeout": "20s",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "3",
    "tcp_keepalives_count": "3",
}
_SHARED_SCHEMA = """
-- A run's descendants are a range of ids, whatever the database's language.
ALTER TABLE events ALTER run TYPE TEXT COLLATE "C";
ALTER TABLE runs ALTER id TYPE TEXT COLLATE "C";
-- Who may write. `seq` is the last event that this pen stored.
CREATE TABLE pens (
    name TEXT PRIMARY KEY, session TEXT NOT NULL, run TEXT, token TEXT UNIQUE, seq BIGINT NOT NULL
);
CREATE INDEX pens_by_run ON pens (session, run);
-- What travels between a caller and its workers: packs of git objects, and terms.
CREATE TABLE parcels (session TEXT, name TEXT, basis TEXT, body BYTEA, PRIMARY KEY (session, name));
ALTER TABLE parcels ALTER body SET STORAGE EXTERNAL;
-- A remote session's limits, and what each of its processes has spent and reserved.
CREATE TABLE budgets (session TEXT PRIMARY KEY, terms BYTEA);
CREATE TABLE shares (
    session TEXT, holder TEXT, share BYTEA, updated TIMESTAMPTZ, PRIMARY KEY (session, holder)
)
"""
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_CLAIMS = """SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
# The classes of SQLSTATE that another try may cure: connection, transaction state, deadlock, and
# shutdown. Then: too many connections.
_PASSING = ("08", "25", "40", "57", "53300")


class PostgresStore:
    """Implements `Store`. Its tables are made on first use, in the schema `depute`."""

    def __init__(self, url: str, patience: float = 60.0) -> None:
        if not url.startswith(("postgresql://", "postgres://")):
            raise UsageError("DEPUTE_DATABASE_URL must look like postgresql://USER@HOST/DATABASE.")
        self._url = url
        self._patience = patience  # seconds for which a server that has answered may be away
        self._ready = False
        self._idle: list[Connection] = []
        self._room = asyncio.Semaphore(CONNECTIONS)
        self._claims: set[str] = set()
        self._claimant: Connection | None = None
        self._claiming = asyncio.Lock()
        self.hearers: dict[str, Callable[[str], None]] = {}  # of `notify`, by claimed session
        self._reclaiming: asyncio.Task[None] | None = None

    async def read(self, sql: str, *values: Any) -> Sequence[Sequence[Any]]:
        rows: list[Sequence[Any]] = await self.use(lambda db: db.fetch(_numbered(sql), *values))
        return rows

    async def write(self, statements: Sequence[Statement]) -> None:
        await self.transact(lambda db: execute(db, statements), brief=False)

    async def transact(self, work: Callable[[Connection], Awaitable[T]], brief: bool = True) -> T:
        """`work` is run again if the connection breaks, even though it may have been committed."""

        async def whole(db: Connection) -> T:
            # A process that freezes in the middle of a statement does not count as idle.
            limited = brief and db.get_server_version().major >= 17
            await db.execute(_BEGIN + "; SET LOCAL transaction_timeout = '8s'" * limited)
            result = await work(db)
            await db.execute("COMMIT")
            return result

        return await self.use(whole)

    async def use(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async def once() -> T:
            async with self._room:
                db = self._idle.pop() if self._idle else await self._connect()
                try:
                    result = await work(db)
                except BaseException:
                    db.terminate()  # which also rolls back
                    raise
                self._idle.append(db)
                return result

        return await self._persist(once)

    @asynccontextmanager
    async def claim(self, session: str) -> AsyncIterator[None]:
        # The server needs a moment to notice that the last driver has died.
        for tries_left in reversed(range(10)):
            if await self._persist(lambda: self._lock(session)):
                break
            if not tries_left:
                raise UsageError(f"Session {session} is in use by a running depute.")
            await asyncio.sleep(0.02)
        try:
            yield
        finally:
            async with self._claiming:
                self._claims.discard(session)
                self.hearers.pop(session, None)
                with suppress(*_FAILURES):
                    if db := self._claimant:
                        await db.execute("SELECT pg_advisory_unlock($1)", _key(session))
                        await db.remove_listener(session, self._heard)

    async def notify(self, session: str, texts: Sequence[str]) -> None:
        """Tell a session's driver, if it has one. Nothing is stored."""
        await self.read("SELECT pg_notify(?, unnest(?::text[]))", session, texts)

    def _heard(self, db: Connection, sender: int, session: str, text: str) -> None:
        if hearer := self.hearers.get(session):
            hearer(text)

    async def claimed(self, sessions: Collection[str]) -> set[str]:
        held = {key for (key,) in await self.read(_CLAIMS)} if sessions else set()
        return {session for session in sessions if _key(session) in held}

    async def scrub(self) -> None:
        await self.use(lambda db: db.execute("VACUUM events, runs, words, sessions, parcels"))

    async def aclose(self) -> None:
        if self._reclaiming:
            self._reclaiming.cancel()
        connections = [*self._idle, *filter(None, [self._claimant])]
        self._idle, self._claimant = [], None
        for db in connections:
            with suppress(*_FAILURES):
                await db.close(timeout=2)

    async def _lock(self, session: str | None) -> bool:
        """Claims live on a connection of their own, and are taken again when it breaks."""
        async with self._claiming:
            if (db := self._claimant) is None or db.is_closed():
                db = self._claimant = await self._connect()
                db.add_termination_listener(self._reclaim)
                for held in self._claims:  # if another was quicker, it also took the pen
                    await db.execute("SELECT pg_try_advisory_lock($1)", _key(held))
                    await db.add_listener(held, self._heard)
            if session is None or session in self._claims:
                return False
            if taken := await db.fetchval("SELECT pg_try_advisory_lock($1)", _key(session)):
                await db.add_listener(session, self._heard)
                self._claims.add(session)
            return bool(taken)

    def _reclaim(self, _: object) -> None:
        async def again() -> None:
            with suppress(JournalError):
                await self._persist(lambda: self._lock(None))

        if self._claims:
            self._reclaiming = asyncio.create_task(again())

    async def _persist(self, work: Callable[[], Awaitable[T]]) -> T:
        deadline = None
        while True:
            try:
                return await work()
            except _FAILURES as error:
                deadline = deadline or monotonic() + self._patience
                passing = (getattr(error, "sqlstate", None) or "08").startswith(_PASSING)
                if not (self._ready and passing and monotonic() < deadline):
                    raise self._failure(error) from None
            await asyncio.sleep(0.1)

    async def _connect(self) -> Connection:
        try:
            db = await asyncpg.connect(
                self._url, timeout=10, command_timeout=120, server_settings=_SETTINGS
            )
        except ValueError:  # its message may quote the password
            raise UsageError("DEPUTE_DATABASE_URL is not a valid PostgreSQL URL.") from None
        try:
            if not self._ready:
                await _prepare(db)
                self._ready = True
        except BaseException:
            db.terminate()
            raise
        return db

    def _failure(self, error: Exception) -> JournalError:
        place = re.sub(r"^.*@|^.*://|\?.*", "", self._url)
        remedy = "Then run `depute resume`." if self._ready else "Check DEPUTE_DATABASE_URL."
        cause = str(error) or "it does not answer"
        return JournalError(f"The journal in PostgreSQL at {place} failed: {cause}. {remedy}")


async def execute(db: Connection, statements: Sequence[Statement]) -> None:
    for sql, same in groupby(statements, itemgetter(0)):
        await db.executemany(_numbered(sql), [values for _, values in same])


async def _prepare(db: Connection) -> None:
    exists = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'depute' AND tablename = 'format'"
    if not await db.fetchval(exists):
        await db.execute(f"{_BEGIN}; SELECT pg_advisory_xact_lock(0, 0)")
        if not await db.fetchval(exists):  # or another process was quicker
            if not await db.fetchval("SELECT to_regnamespace('depute') IS NOT NULL"):
                await db.execute("CREATE SCHEMA depute")
            await db.execute(f"{SCHEMA.format(bytes='BYTEA')};{_SHARED_SCHEMA}")
            await db.execute(f"CREATE TABLE format AS SELECT {FORMAT} AS number")
        await db.execute("COMMIT")
    if (found := await db.fetchval("SELECT number FROM format")) > FORMAT:
        raise JournalError(
            f"The journal in PostgreSQL has format {found}, and this depute knows only format "
            f"{FORMAT}. Upgrade depute, or set DEPUTE_DATABASE_URL to another database."
        )


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _key(session: str) -> int:
    return int.from_bytes(blake2b(session.encode(), digest_size=7).digest())
