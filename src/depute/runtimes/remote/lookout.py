"""One watch on the queue for all of a caller's handoffs, however many they are."""

import asyncio
from collections.abc import Callable
from time import monotonic

from depute.core.errors import DeputeError
from depute.runtimes.remote.temporal import Scheduler

LONG_WAIT = 10.0  # seconds after which the user hears that no worker has taken anything


class Lookout:
    def __init__(
        self, scheduler: Scheduler, warn: Callable[[str], None], any_taken: Callable[[], bool]
    ) -> None:
        self._scheduler, self._warn, self._any_taken = scheduler, warn, any_taken
        self._since: dict[asyncio.Future[DeputeError], float] = {}  # oldest first
        self._task: asyncio.Task[None] | None = None

    async def lasting_problem(self) -> DeputeError:
        """Wait until the queue has been without workers for as long as the caller has patience."""
        self._since[future := asyncio.Future[DeputeError]()] = monotonic()
        task = self._task = self._task or asyncio.create_task(self._watch())
        try:
            return await future
        finally:
            del self._since[future]
            if not self._since:
                task.cancel()
                self._task = None

    async def _watch(self) -> None:
        fine_at = 0.0
        while True:
            await asyncio.sleep(1)
            problem, now = await self._scheduler.problem(), monotonic()
            if problem:
                self._warn(str(problem))
                for future, began in self._since.items():
                    if now <= max(fine_at, began) + self._scheduler.config.patience:
                        break
                    if not future.done():
                        future.set_result(problem)
            else:
                fine_at = now
                if now > next(iter(self._since.values())) + LONG_WAIT and not self._any_taken():
                    self._warn("No worker has taken the work yet: all are busy, or gone.")
