"""The Journal port. Every method raises JournalError when the store fails."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from msgspec import Struct

from depute.core.events import Event
from depute.core.messages import Usage
from depute.core.report import Report, Status

State = Status | Literal["running", "interrupted"]  # interrupted: its driver died


class SessionRow(Struct, frozen=True):
    id: str
    title: str  # the start of its first prompt
    status: State  # its top run's
    workspace: str
    source: str | None
    user: str | None
    created: float
    updated: float
    archived: bool
    agents: int  # the runs below the top one
    usage: Usage


class RunRow(Struct, frozen=True):
    """One run, over all the times that it was started."""

    id: str
    parent: str | None
    agent: str
    model: str
    description: str
    item: str | None
    status: State
    started: float
    finished: float | None
    seconds: float  # from each start to its finish
    turns: int
    usage: Usage  # its own, without its children's


class Figures(Struct, frozen=True):
    """Totals of the runs that share an agent, a model, an outcome and a day."""

    agent: str
    model: str
    status: State
    day: int  # days since 1970, UTC
    calls: int  # a run counts each time that it starts
    seconds: float
    usage: Usage


class LogEntry(Struct, frozen=True):
    at: float
    kind: Literal["approved", "refused", "denied", "changed"]  # refused by a person, denied by rule
    subject: str  # a call, an agent or a setting
    detail: str
    by: str | None = None
    run: str | None = None
    agent: str | None = None


class Writer(Protocol):
    """One session's pen. Its events reach the store in the order of `append`."""

    def append(self, event: Event) -> None:
        """Queue an event. It is committed soon, with whatever else is queued. Never raises."""

    def committed(self) -> Awaitable[None]:
        """Wait until all that was appended is stored. After one failure it always raises."""


class Journal(Protocol):
    def drive(
        self, session: str, publish: Callable[[Event], None]
    ) -> AbstractAsyncContextManager[Writer]:
        """Become a session's only driver, or raise UsageError if another is alive.

        `publish` gets each event, in order, once it is committed and has its `seq`.
        """

    async def events(self, run: str, *, below: bool = False, after: int = 0) -> list[Event]:
        """A run's events past `after`, in order; with `below`, its descendants' too."""


class Archive(Journal, Protocol):
    """A journal with the queries that faces need. `user` keeps to that user's sessions."""

    async def outline(self, session: str) -> list[Event]:
        """Its events, less the tool output that models have read: all that a replay needs."""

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
        """The most recently used first. Every word of `search` must occur, in any case."""

    async def session(self, session: str) -> SessionRow | None: ...

    async def has_session(self, session: str, user: str | None = None) -> bool:
        """Quicker than `session`, which adds up its runs."""

    async def is_driven(self, session: str) -> bool:
        """Whether any process has the session open."""

    async def session_ids(self, prefix: str) -> list[str]:
        """A few of the ids that start so."""

    async def latest_session(self, workspace: str) -> str | None: ...

    async def runs(self, run: str) -> list[RunRow]:
        """A run and all below it, in the order of their first start."""

    async def reports(self, run: str) -> dict[str, Report]:
        """The latest report of a run and of each below it, for those that have finished."""

    async def costs(self, run: str) -> list[Figures]:
        """The figures of a run and all below it, unfinished ones included."""

    async def figures(self, *, since_day: int = 0, user: str | None = None) -> list[Figures]:
        """The figures of every run that has ended, but for top runs that only held children."""

    async def decisions(
        self, *, user: str | None, kinds: Sequence[str], limit: int
    ) -> list[LogEntry]:
        """The latest approvals, refusals and denials."""

    async def set_archived(self, session: str, archived: bool) -> None: ...

    async def delete(
        self, *sessions: str, first: Callable[[str], Awaitable[None]] | None = None
    ) -> None:
        """Leave none of their text in the store. Raises UsageError if one is being driven.

        `first` is awaited for each, once nobody can drive it.
        """

    async def aclose(self) -> None: ...
