"""One run's changes, with those of the runs below it: to show, and to take back."""

import os
from contextlib import aclosing
from pathlib import Path
from typing import Self

from depute.core import events as ev
from depute.core.errors import UsageError, WorkspaceError
from depute.core.tool import Change
from depute.sdk.history import open_journal
from depute.sdk.settings import Settings
from depute.workspace.folder import Folder
from depute.workspace.threads import offload
from depute.workspace.undo import net, reversal


class RunChanges:
    def __init__(self, run: str, events: list[ev.Event], folder: Folder) -> None:
        self.run = run
        self._folder = folder
        self._specs = {e.run: e.spec for e in events if isinstance(e, ev.RunStarted)}
        if run not in self._specs:
            raise UsageError(f"There is no run {run}. `depute sessions show` lists a session's.")
        parent = self._specs[run].parent
        self._within = self._worktree_of(parent)  # None: the user's workspace
        self.changes: list[Change] = []
        self.refs: dict[str, str] = {}  # run -> where its unmerged work is kept
        for event in events:
            if event.run == run or event.run.startswith(f"{run}."):
                self._take(event)

    @classmethod
    async def load(cls, settings: Settings, run: str) -> Self:
        """`run` is any run's id, or the start of a session's."""
        async with aclosing(open_journal(settings.home, settings.env)) as journal:
            start, dot, below = run.partition(".")
            sessions = await journal.session_ids(start) if start else []
            if start not in sessions and len(sessions) != 1:
                many = f"Several sessions start with {start}."
                raise UsageError(many if sessions else f"There is no run {run}.")
            session = start if start in sessions else sessions[0]
            events = await journal.events(session, below=True)
        opened = [event.workspace for event in events if isinstance(event, ev.SessionOpened)]
        folder = Folder(
            Path(opened[-1]) if opened else settings.workspace,
            config=settings.config,
            env=settings.env,
            home=settings.home,
            user_home=settings.user_home,
            store=settings.home / "sessions" / session,
            hidden_variables=frozenset(),
        )
        return cls(session + dot + below, events, folder)

    @property
    def uncertain(self) -> list[str]:
        return sorted({change.path for change in self.changes if change.uncertain})

    async def diff(self) -> str:
        """A patch for `git apply`. An isolated run's holds its work whether or not it merged."""
        trees, rounds = self._folder.trees, net(self.changes)
        if self.run in self.refs and (work := await trees.shelved(self.run)):
            rounds.append(list(await trees.difference(work.base, work.tree)))
        return "".join([await offload(trees.patch, changes, True) for changes in rounds])

    async def undo(self) -> list[str]:
        """All or nothing. Returns the paths that went back."""
        folder = self._folder
        if self._within:
            raise WorkspaceError(f"It worked in the worktree of {self._within}. Undo that run.")
        if not os.path.isdir(folder.root):
            raise WorkspaceError(f"Its workspace, {folder.root}, is gone.")
        await folder.recover()
        await offload(folder.git.own, [change.before for change in self.changes])
        back = await offload(reversal, folder.guard.root, folder.contents, self.changes)
        await folder.apply(back)
        return [change.path for change in back]

    def _take(self, event: ev.Event) -> None:
        worker: str | None = event.run
        if isinstance(event, ev.CallFinished):
            changes = event.outcome.changes
        elif isinstance(event, ev.Accounted):
            changes = event.changes
        elif isinstance(event, ev.Merged):
            changes, worker = event.changes, self._specs[event.run].parent
            self.refs.pop(event.run, None)
            if event.merge.ref:
                self.refs[event.run] = event.merge.ref
        else:
            return
        drafted = self._worktree_of(worker) != self._within
        self.changes += [each for each in changes if not drafted or os.path.isabs(each.path)]

    def _worktree_of(self, run: str | None) -> str | None:
        """The isolated run in whose worktree this one works."""
        while run and not ((spec := self._specs[run]).isolation and spec.attempts == 1):
            run = spec.parent
        return run
