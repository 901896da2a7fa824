"""The journal's store as one SQLite file, used from the event loop and shared by processes."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from time import monotonic
from typing import Any, TypeVar

from depute.core.errors import JournalError, UsageError
from depute.journal import locks
from depute.journal.schema import FORMAT, SCHEMA
from depute.journal.store import Statement

T = TypeVar("T")

_BLOCK = 0.01  # seconds for which SQLite may hold up the event loop, waiting for another process
_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Another program keeps it locked. End that, then run `depute resume`.",
    sqlite3.SQLITE_FULL: "Free some disk space, then run `depute resume`.",
    sqlite3.SQLITE_IOERR: "The disk may be full. Free some space, then run `depute resume`.",
    sqlite3.SQLITE_NOTADB: "Move it away to start a new one.",
    sqlite3.SQLITE_CORRUPT: "Move it away to start a new one.",
}


class SqliteStore:
    """Implements `Store`. The file is opened, and made if need be, on first use."""

    def __init__(self, home: str, patience: float = 10.0) -> None:
        self.path = os.path.join(home, "journal.db")
        self._home = home
        self._locks = os.path.join(home, "locks")
        self._scrubbing = os.path.join(self._locks, ".scrub")
        self._patience = patience  # seconds for which another program may keep the file locked
        self._connection: sqlite3.Connection | None = None

    async def read(self, sql: str, *values: Any) -> Sequence[Sequence[Any]]:
        return await self._use(lambda db: db.execute(sql, values).fetchall())

    async def write(self, statements: Sequence[Statement]) -> None:
        def transact(db: sqlite3.Connection) -> None:
            execute = db.cursor().execute
            execute("BEGIN IMMEDIATE")
            try:
                for sql, values in statements:
                    execute(sql, values)
                execute("COMMIT")
            except BaseException:
                db.rollback()
                raise

        await self._use(transact)

    @asynccontextmanager
    async def claim(self, session: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            try:
                self._make_folders()
                # The patience outlasts somebody's look at the lock, not a driver.
                lock = locks.hold(os.path.join(self._locks, session), patience=0.1)
                taken = await stack.enter_async_context(lock)
            except OSError as error:
                raise self._failure(error) from None
            if not taken:
                raise UsageError(f"Session {session} is in use by a running depute.")
            yield

    async def claimed(self, sessions: Collection[str]) -> set[str]:
        try:
            return {name for name in sessions if locks.is_held(os.path.join(self._locks, name))}
        except OSError as error:
            raise self._failure(error) from None

    async def scrub(self) -> None:
        # Zeroing deleted rows misses the stale copies that moving a row leaves in a page.
        def rewrite() -> bool:
            with closing(
                sqlite3.connect(self.path, timeout=self._patience, isolation_level=None)
            ) as db:
                db.execute("VACUUM")
                return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        try:
            async with locks.hold(self._scrubbing, patience=self._patience):
                cause = None if await asyncio.to_thread(rewrite) else "another program reads it"
        except (sqlite3.Error, OSError) as error:
            cause = str(error)
        if cause:
            raise JournalError(
                f"Deleted, but traces may stay in {self.path} until the next delete: {cause}."
            )

    async def aclose(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    async def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        deadline = None
        while True:
            try:
                return work(self._connection or self._connect())
            except (sqlite3.Error, OSError) as error:
                if deadline is None or locks.is_held(self._scrubbing):
                    deadline = monotonic() + self._patience
                if _code(error) != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                    raise self._failure(error) from None
            await asyncio.sleep(_BLOCK)

    def _make_folders(self) -> None:
        if not os.path.isdir(self._locks):
            os.makedirs(self._home, 0o700, exist_ok=True)
            os.makedirs(self._locks, 0o700, exist_ok=True)

    def _connect(self) -> sqlite3.Connection:
        self._make_folders()
        # SQLite gives its side files this file's mode. An existing file is not opened here,
        # since closing it would drop the locks of every connection in this process.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        if os.stat(self.path).st_mode & 0o077:
            os.chmod(self.path, 0o600)
        db = sqlite3.connect(self.path, timeout=_BLOCK, isolation_level=None)
        try:
            if self._format(db) == 0:
                self._create(db)
            # A commit then survives the death of the process without waiting for the disk.
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA journal_size_limit = 16777216")
        except BaseException:
            db.close()
            raise
        self._connection = db
        return db

    def _format(self, db: sqlite3.Connection) -> int:
        found: int = db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise JournalError(
                f"The journal {self.path} has format {found}, and this depute knows only format "
                f"{FORMAT}. Upgrade depute, or set DEPUTE_HOME to another folder."
            )
        return found

    def _create(self, db: sqlite3.Connection) -> None:
        db.execute("PRAGMA synchronous = OFF")  # there is nothing to lose yet
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("BEGIN IMMEDIATE")
        if self._format(db) == 0:  # or another process was quicker
            for statement in SCHEMA.format(bytes="BLOB").split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT}")
        db.execute("COMMIT")

    def _failure(self, error: Exception) -> JournalError:
        remedy = _REMEDIES.get(_code(error), "")
        return JournalError(f"The journal {self.path} cannot be used: {error}. {remedy}".strip())


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
