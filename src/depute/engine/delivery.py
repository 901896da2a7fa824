"""Wraps a run's work with what must happen before its result counts."""

from depute.engine.run import Run
from depute.engine.work import work


async def deliver(run: Run) -> None:
    """Return when the run has completed, and raise Halt for any other ending."""
    await work(run)
