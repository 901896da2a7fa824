"""A handle on a child that the SDK started."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from depute.core.journal import Writer
from depute.core.report import Report, Status
from depute.engine.desk import Desk
from depute.engine.halt import cancelled_by_user, interrupted
from depute.engine.run import Run


class Child:
    def __init__(
        self, desk: Callable[[], Desk], writer: Writer, state: Run | Report, output: Any
    ) -> None:
        self._desk, self._writer, self._state, self._output = desk, writer, state, output
        self.id = state.id

    @property
    def report(self) -> Report | None:
        """None while it works."""
        state = self._state
        report = state.report if isinstance(state, Run) else state
        return report and typed(report, self._output)

    @property
    def status(self) -> Status | str:
        """`queued`, `running`, or how it ended."""
        if report := self.report:
            return report.status
        run = self._state
        return "running" if isinstance(run, Run) and hasattr(run, "kit") else "queued"

    async def wait(self) -> Report:
        state = self._state
        report = await state.wait() if isinstance(state, Run) else state
        await self._writer.committed()
        return typed(report, self._output)

    async def send(self, message: str) -> None:
        """Steer it. If it has ended, this is a follow-up, and `wait` gives the new report."""
        self._state = await self._desk().follow_up(self.id, message)

    async def cancel(self) -> Report:
        """Stop it and everything below it."""
        if isinstance(self._state, Run):
            self._state.stop(cancelled_by_user())
        return await self.wait()

    async def own(self) -> Report:
        """Like `wait`, but the run ends with the task that awaits it."""
        try:
            return await self.wait()
        except asyncio.CancelledError:
            if isinstance(run := self._state, Run):
                run.stop(interrupted())
                await run.gone()
            raise


def typed(report: Report, output: Any) -> Report:
    if output is None or report.status != "completed":
        return report
    from depute.engine.output import convert

    try:
        return replace(report, output=convert(report.output, output))
    except ValueError as error:
        return replace(report, status="failed", error=f"The answer does not fit: {error}")
