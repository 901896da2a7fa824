"""A dispatch or a map. It outlives the call that started it."""

import asyncio

from mcp import types

from depute.bridges.mcp import results
from depute.bridges.wording import progress_line
from depute.core.events import ApprovalAsked
from depute.engine.approvals import Decision
from depute.sdk.activity import Board, map_line
from depute.sdk.batch import Batch
from depute.sdk.child import Child
from depute.sdk.session import Session


class Job:
    def __init__(self, session: Session, board: Board, handle: Child | Batch) -> None:
        self.id, self.session = handle.id, session
        self._board, self._handle = board, handle
        self.ended: asyncio.Task[object] = asyncio.create_task(handle.wait())
        self.asking = False  # a call is putting one of its approvals to the user

    def holds(self, run: str) -> bool:
        return run == self.id or run.startswith((f"{self.id}.", f"{self.id}-"))

    @property
    def approvals(self) -> list[ApprovalAsked]:
        # The top run asks for a map's final check.
        top = self.session.id if isinstance(self._handle, Batch) else None
        pending = self.session.pending_approvals
        return [request for request in pending if request.run == top or self.holds(request.run)]

    @property
    def counts(self) -> tuple[int, int] | None:
        """A map's items: those that are done, and all."""
        handle = self._handle
        return (len(handle.reports), handle.total) if isinstance(handle, Batch) else None

    def progress(self, run: str | None = None) -> str:
        run = run or self.id
        if mapped := self._board.maps.get(run):
            return map_line(mapped) + (" · waiting for approval" if self.approvals else "")
        if activity := self._board.live.get(run):
            return f"{activity.title} · {progress_line(activity)}"
        return "waiting for approval" if self.approvals else "working"

    def stop(self) -> None:
        if isinstance(self._handle, Child):
            self.session.cancel(self.id)
            return
        self._handle.stop()
        if not self._handle.reports and self.id not in self._board.maps:
            for request in self.approvals[:1]:  # it waits to hear whether its final check may run
                self.session.answer(request.id, Decision("no", "Cancelled."))

    def result(self, offset: int = 0) -> types.CallToolResult:
        if not self.ended.done():
            return results.of_running(self.id, self.progress())
        self.ended.result()  # raises if the journal failed
        if isinstance(self._handle, Batch):
            return results.of_batch(self._handle, offset)
        assert self._handle.report
        return results.of_report(self._handle.report, offset)
