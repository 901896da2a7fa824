"""A worker's writer. No call that changed files is stored without a checkpoint of them."""

import asyncio
from collections.abc import Awaitable, Callable

from depute.core import events as ev
from depute.core.errors import DeputeError
from depute.engine.run import Run
from depute.journal.shared import Pen

Take = Callable[[Run], Awaitable[ev.Event | None]]


class CheckpointWriter:
    """Implements `core.journal.Writer`. Events wait here while a checkpoint is being taken."""

    def __init__(self, pen: Pen, owner: Callable[[ev.Event], Run | None], take: Take) -> None:
        """`owner` gives the run whose worktree an event says was changed."""
        self._pen, self._owner, self._take = pen, owner, take
        self._held: list[ev.Event] = []
        self._due: dict[Run, None] = {}
        self._task: asyncio.Task[None] | None = None

    def append(self, event: ev.Event) -> None:
        if owner := self._owner(event):
            self._due[owner] = None
            self._task = self._task or asyncio.create_task(self._flush())
        if self._task:
            self._held.append(event)
        else:
            self._pen.append(event)

    async def committed(self) -> None:
        if self._task:
            await asyncio.wait([self._task])
        await self._pen.committed()

    async def _flush(self) -> None:
        try:
            while self._held:
                events, due, self._held, self._due = self._held, self._due, [], {}
                checkpoints = [await self._take(owner) for owner in due]
                # With no await between them, these all go into one transaction.
                for event in (*events, *filter(None, checkpoints)):
                    self._pen.append(event)
        except (DeputeError, OSError) as error:
            self._pen.fail(f"Its files could not be saved: {error}")
        finally:
            self._task = None
