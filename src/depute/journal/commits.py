"""Group commit: whatever all runs of all sessions queued goes into one transaction."""

import asyncio
from collections.abc import Awaitable, Callable

from depute.core.errors import JournalError
from depute.core.events import Event
from depute.journal.rows import statements_for
from depute.journal.store import Store

LINGER = 0.01  # seconds for which events that nobody awaits may wait for company


class SessionWriter:
    """Implements `core.journal.Writer`."""

    def __init__(
        self, committer: "Committer", session: str, seq: int, publish: Callable[[Event], None]
    ) -> None:
        self.session = session
        self.dormant: set[str] = set()
        self._committer = committer
        self._seq = seq
        self._publish = publish
        self._queue: list[Event] = []
        self._appended = self._stored = seq
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._failure: str | None = None

    def append(self, event: Event) -> None:
        if self._failure is None:
            self._appended += 1
            if not self._queue:
                self._committer.enlist(self)
            self._queue.append(event)

    def committed(self) -> Awaitable[None]:
        # Each caller has its own future, or one cancelled run would cancel the others.
        future = self._committer.loop.create_future()
        if self._failure is not None:
            future.set_exception(JournalError(self._failure))
        elif self._stored == self._appended:
            future.set_result(None)
        else:
            self._waiters.append((self._appended, future))
            self._committer.hurry()
        return future

    def take(self) -> list[Event]:
        """Number the queued events and hand them over."""
        events, self._queue = self._queue, []
        for event in events:
            event.seq = self._seq = self._seq + 1
        return events

    def stored(self, events: list[Event]) -> None:
        self._stored += len(events)
        for event in events:
            self._tell(self._publish, event)
        waiters, self._waiters = self._waiters, []
        for seq, future in waiters:
            if seq > self._stored:
                self._waiters.append((seq, future))
            elif not future.done():
                future.set_result(None)

    def _tell(self, listener: Callable[[Event], None], event: Event) -> None:
        try:
            listener(event)
        except Exception as error:
            context = {"message": "A listener of the journal failed", "exception": error}
            self._committer.loop.call_exception_handler(context)

    def fail(self, reason: str) -> None:
        """Store nothing more, since the record would have a gap."""
        self._failure = self._failure or reason
        self._queue.clear()
        for _, future in self._waiters:
            if not future.done():
                future.set_exception(JournalError(self._failure))
        self._waiters.clear()


class Committer:
    """One task that commits for every writer, once in each pass of the event loop at most."""

    def __init__(self, store: Store) -> None:
        self.loop = asyncio.get_running_loop()
        self._store = store
        self._pending: list[SessionWriter] = []
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._wake: asyncio.Future[None] | None = None

    def enlist(self, writer: SessionWriter) -> None:
        self._pending.append(writer)
        if self._timer is None:
            self._timer = self.loop.call_later(LINGER, self._lingered)

    def hurry(self) -> None:
        if self._task is None:
            self._task = self.loop.create_task(self._serve())
            self._task.add_done_callback(self._ended)
        elif self._wake is not None and not self._wake.done():
            self._wake.set_result(None)

    def close(self) -> None:
        self._pending.clear()  # its writers are closed, and must not start the task again
        if self._timer is not None:
            self._timer.cancel()
        if self._task is not None:
            self._task.cancel()

    def _lingered(self) -> None:
        self._timer = None
        if self._pending:
            self.hurry()

    def _ended(self, _: object) -> None:
        # A closing loop cancels every task, and runs still have their ends to record.
        self._task = self._wake = None
        if self._pending:
            self.hurry()

    async def _serve(self) -> None:
        while True:
            while self._pending:
                await self._commit()
            self._wake = self.loop.create_future()
            await self._wake

    async def _commit(self) -> None:
        writers, self._pending = self._pending, []
        batch = []
        statements = []
        for writer in writers:
            if events := writer.take():
                try:
                    statements += statements_for(writer.session, events, writer.dormant)
                    batch.append((writer, events))
                except Exception as error:  # one session's odd event must not stop the others
                    writer.fail(f"An event cannot be stored in the journal: {error}")
        try:
            if statements:
                await self._store.write(statements)
        except BaseException as error:
            for writer, _ in batch:
                writer.fail(str(error) or "A write to the journal was interrupted.")
            if not isinstance(error, Exception):
                raise
        else:
            for writer, events in batch:
                writer.stored(events)
