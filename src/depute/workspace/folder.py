"""The folder that runs work in: the user's workspace, or a worktree made from it."""

import os
import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from depute.core.config import Config
from depute.core.tool import Change, Place, View
from depute.core.workspace import Ran, Work
from depute.workspace.guard import PathGuard
from depute.workspace.threads import offload

if TYPE_CHECKING:
    from depute.workspace.programs.shell import Shell
    from depute.workspace.versions.changes import Changes
    from depute.workspace.versions.contents import Contents
    from depute.workspace.versions.git import Git
    from depute.workspace.versions.index import Index
    from depute.workspace.versions.merge import GitTrees
    from depute.workspace.versions.scanner import Scanner
    from depute.workspace.versions.worktree import GitWorktree


class Folder:
    """Each part is imported and built when it is first used."""

    def __init__(
        self,
        root: Path,
        *,
        config: Config,
        env: Mapping[str, str],
        home: Path,
        user_home: Path | None,
        store: Path,
        hidden_variables: frozenset[str],
        mount: Path | None = None,
        borrowed: Sequence[str] = (),
    ) -> None:
        self.root = root
        self.config = config
        self.env = env
        self.home = home
        self.user_home = user_home
        self.store = store
        self.hidden_variables = hidden_variables
        self.mount = mount
        self.borrowed = borrowed

    @cached_property
    def guard(self) -> PathGuard:
        workspace = self.mount or self.root
        added = [workspace / folder for folder in self.config.permissions.add_dirs]
        return PathGuard(
            self.root, added, mount=self.mount, user_home=self.user_home, borrowed=self.borrowed
        )

    @cached_property
    def shell(self) -> "Shell":
        from depute.workspace.programs.shell import Shell
        from depute.workspace.sandbox.plan import Site

        site = Site(
            root=self.root,
            config=self.config,
            env=self.env,
            home=self.home,
            user_home=self.user_home,
            mount=self.mount,
            borrowed=self.borrowed,
        )
        return Shell(site, self.store, self.hidden_variables)

    @cached_property
    def contents(self) -> "Contents":
        from depute.workspace.versions.contents import Contents

        return Contents(os.path.abspath(self.store))

    @cached_property
    def git(self) -> "Git":
        from depute.workspace.versions.git import Git

        return Git(self.contents, os.path.realpath(self.root), self.env, self.user_home)

    @cached_property
    def index(self) -> "Index":
        from depute.workspace.versions.index import Index

        return Index(self.git, self.git.workspace, f"{self.contents.git_dir}/index")

    @cached_property
    def changes(self) -> "Changes":
        from depute.workspace.versions.changes import Changes

        def scanner() -> "Scanner":
            from depute.workspace.versions.scanner import Scanner

            return Scanner(self.index)

        return Changes(self.contents, scanner)

    @cached_property
    def trees(self) -> "GitTrees":
        from depute.workspace.versions.merge import GitTrees

        return GitTrees(self.workspace.index)

    @cached_property
    def plan(self) -> str:
        """Where an `apply` under way saves what it is doing."""
        key = zlib.crc32(os.fsencode(self.guard.root))
        return f"{self.home}/applying/{os.path.basename(self.guard.root)[:40]}-{key:08x}"

    @property
    def workspace(self) -> "Folder":
        """The user's own folder."""
        return self

    def locate(self, path: str, *, follow: bool = True) -> Place:
        return self.guard.locate(path, follow=follow)

    def count_lines(self, place: Place) -> int | None:
        return self.guard.count_lines(place)

    async def release(self, run: str) -> None:
        if "shell" in self.__dict__:
            await self.shell.release(run)

    async def why_unrunnable(self, command: str) -> str | None:
        from depute.workspace.programs.preflight import why_unrunnable

        return await why_unrunnable(command, self.guard.workspace, self.env)

    async def check(
        self, command: str, *, owner: str, view: View, read_only: bool, timeout: float
    ) -> Ran:
        try:
            # Watched, so that no other command is blamed for what it writes.
            async with self.changes.watch(view):
                return await self.shell.run(
                    command, owner=owner, view=view, read_only=read_only, timeout=timeout
                )
        finally:
            await self.shell.release(owner)

    async def snapshot(self, view: View, also: Collection[str] = ()) -> str:
        from depute.workspace.versions.worktree import require_repository

        await offload(require_repository, self.workspace)
        return await self.changes.snapshot(view, also)

    async def apply(self, changes: Sequence[Change]) -> None:
        from depute.workspace.versions.apply import apply

        if not changes:
            return
        await offload(self.git.own, [change.after for change in changes])
        async with self.changes.unobserved():
            await offload(apply, self.guard.root, self.contents, changes, self.plan)
            for change in changes:
                self.changes.wrote(change)

    async def recover(self) -> None:
        if os.path.exists(self.plan):
            from depute.workspace.versions.apply import recover

            await offload(recover, self.guard.root, self.plan)

    async def branch(self, name: str, work: Work, view: View) -> "GitWorktree":
        from depute.workspace.versions.worktree import GitWorktree

        worktree = await offload(GitWorktree, self.workspace, name)
        await offload(worktree.check_out, work, view.hides)
        return worktree

    async def reopen(self, name: str, view: View) -> "GitWorktree | None":
        from depute.workspace.versions.worktree import GitWorktree

        worktree = await offload(GitWorktree, self.workspace, name)
        return worktree if await worktree.take_up(view) else None
