"""A worker's writer. No call that changed files is stored without a checkpoint of them."""

import asyncio
from collections.abc import Iterable
from typing import cast

from depute.core import events as ev
from depute.core.errors import DeputeError
from depute.core.tool import View
from depute.core.workspace import Work, Worktree
from depute.engine.delivery.isolation import work_so_far
from depute.engine.run import Run
from depute.journal.shared import Pen
from depute.runtimes.remote import notes
from depute.runtimes.remote.parcels import Parcels


class Checkpoints:
    """Of the worktree of the run that was handed off, and those of isolated runs below it."""

    def __init__(self, root: Run, work: Work, view: View, parcels: Parcels) -> None:
        """`view` is the caller's: a file that only the worker hides must not count as deleted."""
        self.root, self._view, self._parcels = root, view, parcels
        self._saved = {root.id: work}

    def owner(self, event: ev.Event) -> Run | None:
        """The run whose worktree the event says was changed."""
        if isinstance(event, ev.CallFinished):
            changes = event.outcome.changes
        else:
            changes = event.changes if isinstance(event, ev.Accounted | ev.Merged) else ()
        run = self.root.tree.runs.get(event.run) if changes else None
        if run and isinstance(event, ev.Merged):
            run = run.parent
        while run and not self._has_worktree(run):
            run = run.parent
        return run

    async def take(self, run: Run) -> ev.Event | None:
        root, parcels = self.root, self._parcels
        if not self._has_worktree(run):  # any more
            return None
        view = self._view if run is root else run.view
        work = await work_so_far(run, cast(Worktree, run.workspace), view)
        if work == (last := self._saved.get(run.id)):
            return None
        if run is not root:
            await parcels.send(work.base, self._saved[root.id].tree)
        await parcels.send(work.tree, last.tree if last else work.base)
        self._saved[run.id] = work
        return notes.relayed(root.id, root.name, notes.Checkpoint(run.id, work))

    async def restore(self, past: Iterable[ev.Event]) -> None:
        """Give isolated runs below the root what they had: a worktree, or work under a ref."""
        root, folder = self.root, self.root.workspace
        unmerged: dict[str, Work] = {}
        ended: dict[str, bool] = {}
        for event in past:
            if isinstance(event, ev.Relayed):
                note = notes.note_in(event)
                if isinstance(note, notes.Checkpoint) and note.run != root.id:
                    unmerged[note.run] = note.work
            elif isinstance(event, ev.Merged) and not event.merge.ref:
                if unmerged.pop(event.run, None):
                    await folder.trees.unshelve(event.run)  # from an earlier visit here
            elif isinstance(event, ev.RunStarted | ev.RunFinished):
                ended[event.run] = isinstance(event, ev.RunFinished)
        for name, work in unmerged.items():
            await self._parcels.receive(work.base)
            await self._parcels.receive(work.tree)
            if ended[name]:
                await folder.trees.shelve(name, work)
            else:
                await folder.branch(name, work, root.view)

    def _has_worktree(self, run: Run) -> bool:
        return run is self.root or run.workspace is not run.outer_workspace


class CheckpointWriter:
    """Implements `core.journal.Writer`. Events wait here while a checkpoint is being taken."""

    checkpoints: Checkpoints | None = None  # a run that cannot write has none

    def __init__(self, pen: Pen, worker: str) -> None:
        self._pen, self._worker = pen, worker
        self._held: list[ev.Event] = []
        self._due: dict[Run, None] = {}
        self._task: asyncio.Task[None] | None = None

    def append(self, event: ev.Event) -> None:
        if isinstance(event, ev.CallFinished) and event.tool.startswith("mcp__"):
            event.outcome.text += f"\n(Called from worker {self._worker}.)" * event.outcome.is_error
        if self.checkpoints and (owner := self.checkpoints.owner(event)):
            self.save(owner)
        if self._task:
            self._held.append(event)
        else:
            self._pen.append(event)

    def save(self, run: Run) -> None:
        """Commit a checkpoint of its worktree, together with the next event."""
        if self.checkpoints:
            self._due[run] = None
            self._task = self._task or asyncio.create_task(self._flush(self.checkpoints))

    async def committed(self) -> None:
        if self._task:
            await asyncio.wait([self._task])
        await self._pen.committed()

    async def _flush(self, checkpoints: Checkpoints) -> None:
        try:
            while self._held or self._due:
                events, due, self._held, self._due = self._held, self._due, [], {}
                taken = [await checkpoints.take(owner) for owner in due]
                # With no await between them, these all go into one transaction.
                for event in (*events, *filter(None, taken)):
                    self._pen.append(event)
        except (DeputeError, OSError) as error:
            self._pen.fail(f"Its files could not be saved: {error}")
        finally:
            self._task = None
