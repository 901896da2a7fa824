"""The journal, in SQL that SQLite and PostgreSQL both speak."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from depute.core.errors import JournalError, UsageError
from depute.core.events import CallFinished, Event, Replied, RunFinished, session_of
from depute.core.journal import Figures, LogEntry, RunRow, SessionRow, State, Writer
from depute.core.messages import Usage
from depute.core.report import Report
from depute.core.tool import Outcome
from depute.journal.commits import Committer, SessionWriter
from depute.journal.rows import column, decode
from depute.journal.store import Statement, Store

_USAGE = "SUM(input_tokens), SUM(cached_tokens), SUM(output_tokens), SUM(usd)"
_FIGURES = f"""SELECT agent, model, status, day, COUNT(*), SUM(seconds), {_USAGE}
    FROM runs WHERE {{}} GROUP BY agent, model, status, day"""
_SESSIONS = f"""WITH page AS (SELECT * FROM sessions s WHERE {{}}
        ORDER BY updated DESC, id LIMIT ? OFFSET ?)
    SELECT s.id, s.title,
        (SELECT status FROM runs WHERE session = s.id AND id = s.id ORDER BY seq DESC LIMIT 1),
        s.workspace, s.source, s.owner, s.created, s.updated, s.archived, t.*
    FROM page s LEFT JOIN (
        SELECT session, COUNT(DISTINCT NULLIF(id, session)), {_USAGE}
        FROM runs WHERE session IN (SELECT id FROM page) GROUP BY session
    ) t ON t.session = s.id ORDER BY s.updated DESC, s.id"""
_ABANDON = "UPDATE runs SET status = 'interrupted' WHERE session = ? AND status = 'running'"
_DORMANT = "SELECT id FROM runs WHERE session = ? AND status = 'interrupted'"


class SqlJournal:
    """Implements `core.journal.Archive`."""

    _tables: tuple[str, ...] = ("events", "runs", "words", "decisions")  # with a session's rows

    def __init__(self, store: Store) -> None:
        self._store = store
        self._committer: Committer | None = None
        self._drivers = 0
        self.users = 1  # it closes when each has closed it
        self.on_close: Callable[[], object] = lambda: None

    @asynccontextmanager
    async def drive(self, session: str, publish: Callable[[Event], None]) -> AsyncIterator[Writer]:
        async with self._store.claim(_checked(session)):
            sql = "SELECT MAX(seq) FROM events WHERE session = ?"
            if seq := (await self._store.read(sql, session))[0][0]:
                await self._store.write([(_ABANDON, (session,))])
            dormant = await self._store.read(_DORMANT, session) if seq else ()
            async with self._writer(session, seq or 0, publish) as writer:
                writer.dormant.update(run for (run,) in dormant)
                yield writer

    def _writer(
        self, session: str, seq: int, publish: Callable[[Event], None]
    ) -> AbstractAsyncContextManager[SessionWriter]:
        committer = self._committer = self._committer or Committer(self._store)
        return self._writing(SessionWriter(committer, session, seq, publish))

    @asynccontextmanager
    async def _writing(self, writer: SessionWriter) -> AsyncIterator[SessionWriter]:
        self._drivers += 1
        try:
            yield writer
        except BaseException:
            with suppress(JournalError):
                await writer.committed()
            raise
        else:
            await writer.committed()
        finally:
            writer.fail(f"Session {writer.session} is closed.")
            self._drivers -= 1
            if not self._drivers and self._committer:
                self._committer.close()
                self._committer = None

    async def events(self, run: str, *, below: bool = False, after: int = 0) -> list[Event]:
        where, values = _subtree(run, "run") if below else ("run = ?", (column(run),))
        sql = f"SELECT body FROM events WHERE {where} AND seq > ? ORDER BY seq"
        rows = await self._store.read(sql, *values, after)
        return [event for (body,) in rows for event in decode(body) if event.seq > after]

    async def outline(self, session: str) -> list[Event]:
        sql = "SELECT seq, body FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT 2000"
        events: list[Event] = []
        unread: dict[str, list[Outcome]] = {}  # by run
        after = 0
        while rows := await self._store.read(sql, column(session), after):
            after = rows[-1][0]
            events += (page := [event for _, body in rows for event in decode(body)])
            for event in page:
                if isinstance(event, CallFinished) and not event.outcome.denied:
                    unread.setdefault(event.run, []).append(event.outcome)
                elif isinstance(event, Replied):
                    for outcome in unread.pop(event.run, ()):
                        outcome.text, outcome.images = "", ()
        return events

    async def sessions(
        self,
        *,
        workspace: str | None = None,
        user: str | None = None,
        archived: bool | None = False,
        search: str = "",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[SessionRow]:
        equal = {
            "workspace": workspace and column(workspace),
            "owner": user,
            "archived": None if archived is None else int(archived),
        }
        tests = [(f"{name} = ?", value) for name, value in equal.items() if value is not None]
        found = "EXISTS (SELECT 1 FROM words WHERE session = s.id AND text LIKE ? ESCAPE '!')"
        tests += [(found, f"%{_literal(word)}%") for word in search.casefold().split()[:20]]
        return await self._sessions(tests, 2**62 if limit is None else limit, offset)

    async def session(self, session: str) -> SessionRow | None:
        return next(iter(await self._sessions([("id = ?", column(session))], 1, 0)), None)

    async def has_session(self, session: str, user: str | None = None) -> bool:
        rows = await self._store.read("SELECT owner FROM sessions WHERE id = ?", column(session))
        return any(user in (None, owner) for (owner,) in rows)

    async def is_driven(self, session: str) -> bool:
        return bool(await self._store.claimed([column(session)]))

    async def session_ids(self, prefix: str) -> list[str]:
        sql = "SELECT id FROM sessions WHERE id LIKE ? ESCAPE '!' ORDER BY id LIMIT 5"
        return [name for (name,) in await self._store.read(sql, f"{_literal(prefix)}%")]

    async def latest_session(self, workspace: str) -> str | None:
        rows = await self.sessions(workspace=workspace, limit=1)
        return rows[0].id if rows else None

    async def runs(self, run: str) -> list[RunRow]:
        where, values = _subtree(run, "id")
        sql = f"""SELECT id, parent, agent, model, description, item, status, started, seconds,
            turns, input_tokens, cached_tokens, output_tokens, usd
            FROM runs WHERE {where} ORDER BY seq"""
        driven = await self.is_driven(session_of(run))
        runs: dict[str, RunRow] = {}
        for row in await self._store.read(sql, *values):
            name, parent, agent, model, description, item, status, started, seconds, turns = row[
                :10
            ]
            finished = None if seconds is None else started + seconds
            seconds, usage = seconds or 0.0, Usage(*row[10:])
            if before := runs.get(name):
                started, seconds = before.started, before.seconds + seconds
                turns, usage = before.turns + turns, before.usage + usage
            what = name, parent, agent, model, description, item
            status = _state(status, driven)
            runs[name] = RunRow(*what, status, started, finished, seconds, turns, usage)
        return list(runs.values())

    async def reports(self, run: str) -> dict[str, Report]:
        where, values = _subtree(run, "id")
        sql = f"""SELECT body FROM events WHERE session = ?
            AND seq IN (SELECT MAX(report_seq) FROM runs WHERE {where} GROUP BY id)"""
        return {
            event.run: event.report
            for (body,) in await self._store.read(sql, values[0], *values)
            for event in decode(body)
            if isinstance(event, RunFinished)
        }

    async def costs(self, run: str) -> list[Figures]:
        where, values = _subtree(run, "id")
        return _figures(await self._store.read(_FIGURES.format(where), *values))

    async def figures(self, *, since_day: int = 0, user: str | None = None) -> list[Figures]:
        where, values = ("", ()) if user is None else (" AND owner = ?", (user,))
        sql = _FIGURES.format(f"status <> 'running' AND day >= ?{where}")
        return _figures(await self._store.read(sql, since_day, *values))

    async def decisions(
        self, *, user: str | None, kinds: Sequence[str], limit: int
    ) -> list[LogEntry]:
        where, values = ("", ()) if user is None else (" AND owner = ?", (user,))
        sql = f"""SELECT moment, kind, subject, detail, actor, run, agent FROM decisions
            WHERE kind IN ({", ".join("?" * len(kinds)) or "NULL"}){where}
            ORDER BY moment DESC LIMIT ?"""
        return [LogEntry(*row) for row in await self._store.read(sql, *kinds, *values, limit)]

    async def set_archived(self, session: str, archived: bool) -> None:
        sql = "UPDATE sessions SET archived = ? WHERE id = ?"
        await self._store.write([(sql, (int(archived), session))])

    async def delete(
        self, *sessions: str, first: Callable[[str], Awaitable[None]] | None = None
    ) -> None:
        statements: list[Statement] = []
        async with AsyncExitStack() as claims:
            for session in dict.fromkeys(sessions):
                await claims.enter_async_context(self._store.claim(_checked(session)))
                statements += [
                    (f"DELETE FROM {table} WHERE session = ?", (session,)) for table in self._tables
                ]
                statements.append(("DELETE FROM sessions WHERE id = ?", (session,)))
            if first:
                for session in sessions:
                    await first(session)
            await self._store.write(statements)
        await self._store.scrub()

    async def aclose(self) -> None:
        self.users -= 1
        if not self.users:
            self.on_close()
            await self._store.aclose()

    async def _sessions(
        self, tests: Sequence[tuple[str, Any]], limit: int, offset: int
    ) -> list[SessionRow]:
        sql = _SESSIONS.format(" AND ".join(test for test, _ in tests) or "1 = 1")
        rows = await self._store.read(sql, *(value for _, value in tests), limit, offset)
        driven = await self._store.claimed([row[0] for row in rows if row[2] in (None, "running")])
        return [
            SessionRow(
                id=row[0],
                title=row[1] or "",
                status=_state(row[2] or "running", row[0] in driven),
                workspace=row[3],
                source=row[4],
                user=row[5],
                created=row[6],
                updated=row[7],
                archived=bool(row[8]),
                agents=row[10] or 0,
                usage=_usage(row[11:]),
            )
            for row in rows
        ]


def _checked(session: str) -> str:
    """An id names a lock and a folder too."""
    plain = session.replace("-", "").replace("_", "")
    if not (plain.isascii() and plain.isalnum() and len(session) <= 100):
        raise UsageError(f"{session!r} is not a session id.")
    return session


def _subtree(run: str, name: str) -> tuple[str, tuple[Any, ...]]:
    """The test, on the column `name`, for a run and all below it."""
    session = session_of(run := column(run))
    if run == session:
        return "session = ?", (session,)
    # The range is for the index. "/" follows ".", and only a map's "-" comes before it.
    test = f"session = ? AND {name} >= ? AND {name} < ? AND substr({name} || '.', 1, ?) = ?"
    return test, (session, run, f"{run}/", len(run) + 1, f"{run}.")


def _literal(text: str) -> str:
    return column(text[:1000]).replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _state(status: State, driven: bool) -> State:
    return "interrupted" if status == "running" and not driven else status


def _usage(sums: Sequence[Any]) -> Usage:
    return Usage(int(sums[0] or 0), int(sums[1] or 0), int(sums[2] or 0), sums[3])


def _figures(rows: Iterable[Sequence[Any]]) -> list[Figures]:
    return [Figures(r[0], r[1], r[2], r[3], r[4], r[5] or 0.0, _usage(r[6:])) for r in rows]
