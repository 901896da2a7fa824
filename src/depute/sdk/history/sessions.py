"""Past and live sessions, for every face: lists, trees, reports, and their upkeep."""

import asyncio
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, cast

from msgspec.structs import replace

from depute.core.errors import JournalError, UsageError
from depute.core.events import session_of
from depute.core.files import remove_tree
from depute.core.journal import Archive, RunRow, SessionRow
from depute.core.messages import Usage
from depute.core.report import Receipt, Report, Status
from depute.journal.sql import SqlJournal
from depute.journal.sqlite import SqliteStore
from depute.sdk.settings.levels import find_homes

if TYPE_CHECKING:
    from depute.sdk.history.transcript import Step


# All sessions of one thread and database share a store, and so their commits.
_open: dict[tuple[int, str], SqlJournal] = {}


def open_journal(home: Path, env: Mapping[str, str]) -> Archive:
    """The journal at DEPUTE_DATABASE_URL, or else under `home`. Match it with one `aclose()`."""
    url = env.get("DEPUTE_DATABASE_URL", "").strip()
    key = threading.get_ident(), url or os.path.abspath(home)
    if not (journal := _open.get(key)):
        journal = _open[key] = _in_postgres(url) if url else SqlJournal(SqliteStore(key[1]))
        journal.on_close = lambda: _open.pop(key)
    else:
        journal.users += 1
    return journal


def _in_postgres(url: str) -> SqlJournal:
    from depute.core.extras import missing_extra

    if problem := missing_extra("remote", "DEPUTE_DATABASE_URL"):
        raise UsageError(problem)
    from depute.journal.postgres import PostgresStore
    from depute.journal.shared import SharedJournal

    return SharedJournal(PostgresStore(url))


class History:
    """`async with History() as history`. Lists and figures come from `.journal`."""

    def __init__(self, home: Path | None = None, env: Mapping[str, str] = os.environ) -> None:
        self.home, self._env = home or find_homes(env)[0], env
        self.journal = open_journal(self.home, env)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.journal.aclose()

    async def resolve(self, typed: str) -> str:
        """A run's id, from one whose session part may be just its start."""
        start, dot, rest = typed.strip().partition(".")
        found = await self.journal.session_ids(start) if start else []
        if start not in found and len(found) > 1:
            raise UsageError(f"{start} could mean {', '.join(found)}. Give more of the id.")
        if not found:
            raise UsageError(f"There is no session {start}. See `depute sessions list`.")
        return (start if start in found else found[0]) + dot + rest

    async def session(self, run: str) -> SessionRow:
        """The session that a run belongs to."""
        if (row := await self.journal.session(session_of(run))) is None:
            raise UsageError(f"There is no session {session_of(run)}. See `depute sessions list`.")
        return row

    async def tree(self, run: str) -> list[RunRow]:
        """A run and all below it, each after its parent."""
        rows = await self.journal.runs(run)
        if rows and rows[0].id == run:
            return rows
        session = await self.session(run)
        if run != session.id:
            raise UsageError(f"There is no run {run}. See `depute sessions show {session.id}`.")
        # Its top run never started, as when it only dispatched.
        what = run, None, "main", "", "", None
        return [RunRow(*what, session.status, session.created, None, 0.0, 0, Usage()), *rows]

    async def report(self, run: str) -> Report:
        """With all its children. One that has not ended has the status running or interrupted."""
        rows = await self.tree(run)
        ended = await self.journal.reports(run)
        reports: dict[str, Report] = {}
        for row in rows:
            report = ended.get(row.id) if row.finished is not None else None
            report = report or await self._so_far(row)
            reports[row.id] = replace(report, usage=row.usage, children=[])
            if row.id != run:
                reports.get(row.parent or run, reports[run]).children.append(reports[row.id])
        for report in reversed(reports.values()):
            report.usage = sum((child.usage for child in report.children), report.usage)
        return reports[run]

    async def transcript(self, run: str) -> "list[Step]":
        from depute.sdk.history.transcript import steps_of

        return steps_of(await self.journal.events(run))

    async def export(self, run: str, form: Literal["markdown", "json"] = "markdown") -> str:
        """A run and all below it, with whole transcripts."""
        from depute.sdk.history.export import as_json, as_markdown

        session, report = await self.session(run), await self.report(run)
        steps = {each.id: await self.transcript(each.id) for each in report.walk()}
        return (as_json if form == "json" else as_markdown)(session, report, steps)

    async def archive(self, session: str) -> None:
        await self.journal.set_archived(await self.whole_session(session), True)

    async def restore(self, session: str) -> None:
        await self.journal.set_archived(await self.whole_session(session), False)

    async def delete(self, *sessions: str) -> None:
        """With their children and their files. Refuses a session that is being driven."""

        async def remove_files(session: str) -> None:
            from depute.sdk.history.leftovers import salvage

            await salvage(self.home, self._env, session, (await self.session(session)).workspace)
            await asyncio.to_thread(_remove_folder, self.home / "sessions" / session)

        known = [await self.whole_session(session) for session in sessions]
        await self.journal.delete(*known, first=remove_files)

    async def whole_session(self, run: str) -> str:
        """`run`, provided that it names a session and not a part of one."""
        session = (await self.session(run)).id
        if run != session:
            raise UsageError(f"{run} is a subagent, and stays with its session. Name {session}.")
        return session

    async def _so_far(self, row: RunRow) -> Report:
        from depute.engine.record import replay

        record = replay(await self.journal.events(row.id))
        return Report(
            id=row.id,
            agent=row.agent,
            model=row.model,
            status=cast(Status, row.status),
            description=row.description,
            item=row.item,
            text=record.text if record else "",
            turns=row.turns,
            receipt=record.evidence.receipt([], record.spec.notes) if record else Receipt(),
        )


def _remove_folder(folder: Path) -> None:
    import shutil

    remove_tree(folder)
    try:
        shutil.rmtree(folder)  # whatever is left, for the reason why
    except FileNotFoundError:
        pass
    except OSError as error:
        raise JournalError(f"Cannot delete the session's files in {folder}: {error}") from None
