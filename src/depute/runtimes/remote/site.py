"""What a worker keeps of one session: a repository with its files, its outfit and its purse."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Protocol
from weakref import WeakValueDictionary

from depute.core.files import remove_tree
from depute.core.grant import Grant
from depute.core.tasks import to_the_end
from depute.core.tool import View
from depute.core.workspace import Work
from depute.engine.host import Host
from depute.journal.postgres import PostgresStore
from depute.policy.judge import Policy
from depute.runtimes.remote import notes
from depute.runtimes.remote.parcels import Parcels
from depute.runtimes.remote.purse import WorkerPurse
from depute.workspace.folder import Folder
from depute.workspace.sandbox.plan import cache_folder
from depute.workspace.threads import offload
from depute.workspace.versions.git import write_files
from depute.workspace.versions.index import Index

_AUTHOR = ("-c", "user.name=depute", "-c", "user.email=depute@localhost")


class Outfit(Host, Protocol):
    """The worker's own settings, with what the caller's add."""

    folder: Folder
    grant: Grant  # the worker's ceiling

    @property
    def secrets(self) -> tuple[str, ...]: ...

    def policy_for(self, rules: notes.Rules) -> Policy: ...

    async def aclose(self) -> None: ...


class Site:
    def __init__(
        self,
        store: PostgresStore,
        session: str,
        setup: notes.Setup,
        outfit: Outfit,
        more_budget: Callable[[str, float], Awaitable[bool]],
    ) -> None:
        self.setup, self.outfit, self.folder = setup, outfit, outfit.folder
        self.parcels = Parcels(store, session, self.folder.git, self.folder.git.in_repository)
        self.purse = WorkerPurse(store, session, more_budget)
        self.slots = asyncio.Semaphore(setup.limits.max_parallel)
        self._first: str | None = None  # the tree in the folder itself
        self._shared: dict[str, Folder] = {}
        self._readers: Counter[str] = Counter()
        self._arranging = asyncio.Lock()
        self._visits: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn_of(self, run: str) -> asyncio.Lock:
        """A worker can take a run over from itself, and the old visit must clear out first."""
        return self._visits.setdefault(run, asyncio.Lock())

    @asynccontextmanager
    async def folder_for(
        self, run: str, work: Work, writes: bool, view: View
    ) -> AsyncIterator[Folder]:
        """A writer gets a worktree. Readers of one snapshot share a folder."""
        await self.parcels.receive(work.tree)
        if self._first is None:
            await to_the_end(self._settle_in(work.tree))
        if writes:
            try:
                yield await self.folder.branch(run, work, view)
            finally:
                await to_the_end(self._clear(run))
        else:
            self._readers[work.tree] += 1
            try:
                yield self._shared.get(work.tree) or await to_the_end(self._share(work.tree, view))
            finally:
                self._readers[work.tree] -= 1
                await to_the_end(self._clear(run))

    async def aclose(self) -> None:
        await self.purse.aclose()
        await self.outfit.aclose()
        await offload(remove_tree, cache_folder(self.folder.home, self.folder.root))
        await offload(remove_tree, self.folder.store.parent)

    async def _settle_in(self, tree: str) -> None:
        """Skills and nested instructions are read from the first snapshot, which is also HEAD."""
        git, root = self.folder.git, str(self.folder.root)

        def check_out() -> None:
            top = self.folder.index.top
            Index(git, root, f"{top}/.git/index", top).check_out(tree)
            whole = git.in_repository("write-tree").decode().strip()
            command = "commit-tree", "--no-gpg-sign", "-m", "The caller's files", whole
            write_files(
                f"{top}/.git", {"refs/heads/main": git.in_repository(*_AUTHOR, *command).decode()}
            )

        async with self._arranging:
            if self._first is None:
                await offload(check_out)
                self._first, self._shared[tree] = tree, self.folder

    async def _share(self, tree: str, view: View) -> Folder:
        async with self._arranging:
            for old in [each for each in self._shared if not self._readers[each]]:
                if old != self._first:
                    del self._shared[old], self._readers[old]
                    await offload(remove_tree, self.folder.store / "worktrees" / old)
            if tree not in self._shared:
                self._shared[tree] = await self.folder.branch(tree, Work(tree, tree), view)
            return self._shared[tree]

    async def _clear(self, run: str) -> None:
        """Whatever it or its children left would be stale, should the run come here again."""
        worktrees = self.folder.store / "worktrees"
        # A child of turn 0 is the user's, and has a handoff of its own.
        for place in (*worktrees.glob(run), *worktrees.glob(f"{run}.[1-9]*")):
            await offload(remove_tree, place)
