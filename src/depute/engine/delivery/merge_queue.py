"""Lands isolated runs' work in a folder, one at a time, and only on a tree that passed its check.

All that wait are merged onto the folder's present tree, and each different check runs once on the
result. If one fails, the batch is split until the failure has one owner.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field

from depute.core.errors import Outdated
from depute.core.grant import Grant
from depute.core.tasks import to_the_end
from depute.core.tool import Change, View
from depute.core.workspace import Work, Workspace, Worktree
from depute.engine.delivery.checks import Check, Result

T = TypeVar("T")
MAX_OUTDATED = 5


class Conflict(Struct, frozen=True):
    paths: tuple[str, ...]


# What became of an entry: a conflict, a failed check, or None for landed.
Fate = Conflict | Result | None


class Entry(Struct, eq=False):
    work: Work
    worktree: Worktree
    view: View  # its dispatcher's
    check: Check | None
    passed_alone: bool
    approve: Callable[[Sequence[Change]], Awaitable[None]]
    announce: Callable[[Sequence[Change]], Awaitable[None]]  # so that a crash cannot hide them
    landed: Callable[[Sequence[Change]], Awaitable[None]]
    fate: asyncio.Future[Fate] = field(default_factory=asyncio.Future)
    busy: asyncio.Future[Any] | None = None  # a step of the queue that ends if this run does
    outdated: list[tuple[str, Conflict]] = []  # the trees on which it could not be applied

    def settle(self, fate: Fate) -> None:
        if not self.fate.done():
            self.fate.set_result(fate)

    def fail(self, error: BaseException) -> None:
        if not self.fate.done():
            self.fate.set_exception(error)


class _Left(Exception):
    """An entry left the batch, so the rest must be merged and checked without it."""


class MergeQueue:
    def __init__(self, folder: Workspace, name: str) -> None:
        self.users = 0
        self._folder, self._name = folder, name
        self._waiting: list[Entry] = []
        self._server: asyncio.Task[None] | None = None
        self._trial: Worktree | None = None  # where merged trees are checked
        self._results: dict[tuple[str, str, Grant], Result] = {}

    async def submit(self, entry: Entry) -> Fate:
        self._waiting.append(entry)
        if not self._server or self._server.done():
            self._server = asyncio.create_task(self._serve())
        try:
            return await entry.fate
        finally:
            if (busy := entry.busy) and busy.cancel():
                await to_the_end(asyncio.wait([busy]))

    async def close(self) -> None:
        if self._server:
            await self._server
        if self._trial:
            await self._trial.remove()

    async def _serve(self) -> None:
        while waiting := [entry for entry in self._waiting if not entry.fate.done()]:
            self._waiting = waiting
            # What needs no check goes first, and alone.
            unchecked = [entry for entry in waiting if not entry.check]
            await self._settle(unchecked[:1] or [e for e in waiting if e.view is waiting[0].view])
            self._results.clear()
        self._waiting.clear()

    async def _settle(self, batch: list[Entry]) -> None:
        """Any entry that this leaves without a fate comes up again in the next batch."""
        try:
            now, stack = await self._stack([entry for entry in batch if not entry.fate.done()])
            if not stack:
                return
            batch = list(stack)
            results = await self._check(batch, stack[batch[-1]])
            failed = [entry for entry, result in results.items() if not result.passed]
            if failed and len(batch) > 1:
                suspects = failed if len(failed) < len(batch) else batch[len(batch) // 2 :]
                await self._settle([entry for entry in batch if entry not in suspects])
                await self._settle(suspects)
                return
            for entry, result in results.items():
                if entry.check and not entry.fate.done():
                    entry.check.record(result)
                if failed:
                    entry.settle(result)
            if not failed:
                await self._land(now, stack)
        except _Left:
            pass
        except Exception as error:
            for entry in batch:
                entry.fail(error)

    async def _stack(self, batch: list[Entry]) -> tuple[str, dict[Entry, str]]:
        """The folder's tree, and the tree after each entry that merges onto those before it."""
        stack: dict[Entry, str] = {}
        now = top = await self._folder.snapshot(batch[0].view) if batch else ""
        for entry in batch:
            if entry.outdated and (
                entry.outdated[-1][0] == now or len(entry.outdated) >= MAX_OUTDATED
            ):
                entry.settle(entry.outdated[-1][1])  # such as an ignored file that is in the way
                continue
            combined = await self._folder.trees.merge(top, entry.work)
            if not combined.conflicts:
                top = stack[entry] = combined.tree
            elif not stack:  # otherwise the other side has not landed, and may never
                entry.settle(Conflict(combined.conflicts))
        return now, stack

    async def _check(self, batch: list[Entry], tree: str) -> dict[Entry, Result]:
        first = batch[0]
        alone = len(batch) == 1 and tree == first.work.tree
        checks = {entry: entry.check for entry in batch if entry.check}
        if not checks or (alone and first.passed_alone):
            return {}
        keys = {entry: (tree, check.command, check.grant) for entry, check in checks.items()}
        due = {key: entry for entry, key in keys.items() if key not in self._results}
        results = dict(self._results)
        if due:
            folder = first.worktree if alone else await self._hold(tree, first.view)
            running = [self._step(entry, checks[entry].run_in, folder) for entry in due.values()]
            for key, result in zip(
                due, await asyncio.gather(*running, return_exceptions=True), strict=True
            ):
                if isinstance(result, BaseException):
                    raise result
                results[key] = result
                # Checks that share a folder can trip over each other, so that failure is not final.
                if result.passed or len(due) == 1:
                    self._results[key] = result
        return {entry: results[key] for entry, key in keys.items()}

    async def _hold(self, tree: str, view: View) -> Worktree:
        if self._trial:
            await self._trial.reset(Work(tree, tree), view)
        else:
            self._trial = await self._folder.branch(self._name, Work(tree, tree), view)
        return self._trial

    async def _land(self, now: str, stack: dict[Entry, str]) -> None:
        """Only the whole batch was checked, so it lands whole or not at all."""
        trees, below = self._folder.trees, now
        shares: dict[Entry, Sequence[Change]] = {}
        for entry, tree in stack.items():
            shares[entry], below = await trees.difference(below, tree), tree
            await self._step(entry, entry.approve, shares[entry])
        whole = shares[entry] if len(shares) == 1 else await trees.difference(now, below)
        if any(entry.fate.done() for entry in stack):
            raise _Left

        async def write() -> None:
            await to_the_end(self._write(now, whole, shares))

        writing = asyncio.create_task(write())
        for entry in stack:
            entry.busy = writing
        await asyncio.wait([writing])
        if not writing.cancelled():
            writing.result()

    async def _write(
        self, now: str, whole: Sequence[Change], shares: dict[Entry, Sequence[Change]]
    ) -> None:
        for entry, changes in shares.items():
            await entry.announce(changes)
        try:
            if whole:
                await self._folder.apply(whole)
        except Outdated as error:
            paths = set(error.paths)
            hit = [e for e, changes in shares.items() if any(c.path in paths for c in changes)]
            for entry in hit or shares:
                entry.outdated.append((now, Conflict(tuple(error.paths))))
            return
        for entry, changes in shares.items():
            try:
                await entry.landed(changes)
                entry.settle(None)
            except Exception as error:
                entry.fail(error)

    @staticmethod
    async def _step(entry: Entry, work: Callable[[Any], Awaitable[T]], argument: object) -> T:
        if entry.fate.done():
            raise _Left
        entry.busy = step = asyncio.ensure_future(work(argument))
        await asyncio.wait([step])
        if step.cancelled():
            raise _Left
        if error := step.exception():
            entry.fail(error)
            raise _Left
        return step.result()
