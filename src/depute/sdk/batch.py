"""A handle on a map that the SDK started."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, Self

from depute.core.report import Report, Status
from depute.engine.halt import Halt, cancelled_by_user
from depute.engine.mapping import Map

Started = Callable[[Map], None]


class Batch:
    """A child's id is the batch's, a hyphen, and the number of its item, from 0."""

    _job: Map
    _task: asyncio.Task[None]

    def __init__(self) -> None:
        self.reports: list[Report] = []  # as they end

    @classmethod
    async def start(cls, open_map: Callable[[Started], AsyncGenerator[Report, None]]) -> Self:
        batch = cls()
        started: asyncio.Future[Map] = asyncio.get_running_loop().create_future()

        async def collect() -> None:
            async with aclosing(open_map(started.set_result)) as reports:
                async for report in reports:
                    batch.reports.append(report)

        batch._task = asyncio.create_task(collect())
        either: list[asyncio.Future[Any]] = [started, batch._task]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            batch._task.cancel()
            raise
        if not started.done():
            await batch._task  # raises what was wrong with the arguments
        batch._job = started.result()
        return batch

    @property
    def id(self) -> str:
        return self._job.progress.map

    @property
    def total(self) -> int:
        return self._job.progress.total

    @property
    def status(self) -> Status | str:
        """`running`, or how it ended: `completed` only if every item and the final check were."""
        return self._ending.status if self._task.done() else "running"

    @property
    def error(self) -> str | None:
        return self._ending.error if self._task.done() else None

    async def wait(self) -> list[Report]:
        await asyncio.shield(self._task)
        return self.reports

    def stop(self) -> None:
        """Stop the children that work, and start no more. Each item still gets a report."""
        if not self._task.done():
            self._job.stop(cancelled_by_user())

    @property
    def _ending(self) -> Halt:
        statuses = [report.status for report in self.reports]
        if not (failed := self.total - statuses.count("completed")):
            return self._job.failure or Halt("completed")
        said = f"{failed:,} of {self.total:,} items did not complete."
        if "over_budget" in statuses:
            return Halt("over_budget", said)
        return Halt("cancelled" if set(statuses) <= {"completed", "cancelled"} else "failed", said)
