"""One run's changes, with those of the runs below it: to show, and to take back."""

import os
from collections.abc import Sequence
from typing import Self

from depute.core import events as ev
from depute.core.errors import UsageError, WorkspaceError
from depute.core.tool import Change
from depute.sdk.history.leftovers import session_folder
from depute.sdk.history.sessions import History
from depute.sdk.settings.levels import Settings
from depute.workspace.folder import Folder
from depute.workspace.threads import offload
from depute.workspace.versions.undo import net, reversal


class RunChanges:
    def __init__(self, run: str, events: list[ev.Event], folder: Folder) -> None:
        self.run = run
        self._folder, self._events = folder, events
        self._specs: dict[str, ev.RunSpec] = {}
        self._within: str | None = None  # the run in whose worktree it was dispatched
        self.changes: list[Change] = []
        self._pending: list[Change] = []  # in its own worktree, neither merged nor under a ref
        self.refs: dict[str, str] = {}  # run -> where its unmerged work is kept
        for event in events:
            if isinstance(event, ev.RunStarted):
                self._specs[event.run] = event.spec
                if event.run == run:
                    self._within = self._outer(event.spec)
            elif event.run == run or event.run.startswith(f"{run}."):
                self._take(event)
        if run not in self._specs:
            raise UsageError(f"There is no run {run}. `depute sessions show` lists a session's.")

    @classmethod
    async def load(cls, settings: Settings, run: str) -> Self:
        """`run` is any run's id, or the start of a session's."""
        async with History(settings.home, settings.env) as history:
            session = ev.session_of(run := await history.resolve(run))
            events = await history.journal.events(session, below=True)
        opened = [event.workspace for event in events if isinstance(event, ev.SessionOpened)]
        workspace = opened[-1] if opened else str(settings.workspace)
        return cls(run, events, session_folder(settings.home, settings.env, session, workspace))

    def requests(self) -> dict[int, Self]:
        """The same, for each user request that changed something, by its `seq`, oldest first."""
        starts = [event for event in self._events if isinstance(event, ev.RunStarted)]
        parts: dict[int, list[ev.Event]] = {}
        part: list[ev.Event] = []
        began = 0
        for event in self._events:
            if isinstance(event, ev.Requested):
                part = []
                began = event.seq
            elif isinstance(event, ev.Merged | ev.Accounted | ev.CallFinished):
                part.append(event)
                if (event.outcome if isinstance(event, ev.CallFinished) else event).changes:
                    parts[began] = part
        each = {n: type(self)(self.run, [*starts, *p], self._folder) for n, p in parts.items()}
        return {began: request for began, request in each.items() if request.changes}

    @property
    def uncertain(self) -> list[str]:
        return sorted({change.path for change in self.changes if change.uncertain})

    async def diff(self) -> str:
        """A patch for `git apply`. An isolated run's holds its work whether or not it merged."""
        trees, rounds = self._folder.trees, net(self.changes)
        if self.run in self.refs and (work := await trees.shelved(self.run)):
            rounds.append(list(await trees.difference(work.base, work.tree)))
        rounds += net(self._pending)
        return "".join([await offload(trees.patch, changes, True) for changes in rounds])

    async def undo(self) -> list[str]:
        """All or nothing. Returns the paths that went back."""
        back = await self._reversal()
        await self._folder.apply(back)
        return [change.path for change in back]

    async def is_undone(self) -> bool:
        try:
            return not await self._reversal()
        except WorkspaceError:
            return False

    async def _reversal(self) -> Sequence[Change]:
        folder = self._folder
        if self._within:
            raise WorkspaceError(f"It worked in the worktree of {self._within}. Undo that run.")
        if not os.path.isdir(folder.root):
            raise WorkspaceError(f"Its workspace, {folder.root}, is gone.")
        await folder.recover()
        await offload(folder.git.own, [change.before for change in self.changes])
        return await offload(reversal, folder.guard.root, folder.contents, self.changes)

    def _take(self, event: ev.Event) -> None:
        if isinstance(event, ev.CallFinished | ev.Accounted):
            changes = event.changes if isinstance(event, ev.Accounted) else event.outcome.changes
            place = self._own(self._specs[event.run])
        elif isinstance(event, ev.Merged):
            changes, place = event.changes, self._outer(self._specs[event.run])
            self.refs.pop(event.run, None)
            if event.run == self.run:
                self._pending = []
            if event.merge.ref:
                self.refs[event.run] = event.merge.ref
        else:
            return
        if place == self.run:
            self._pending += [change for change in changes if not os.path.isabs(change.path)]
        # What was written in a worktree counts only as a part of its merge.
        self.changes += [c for c in changes if place == self._within or os.path.isabs(c.path)]

    def _own(self, spec: ev.RunSpec) -> str | None:
        """The run in whose worktree this one works. None for the user's workspace."""
        return spec.id if spec.isolation and spec.attempts == 1 else self._outer(spec)

    def _outer(self, spec: ev.RunSpec) -> str | None:
        return self._own(self._specs[spec.parent]) if spec.parent and not spec.direct else None
