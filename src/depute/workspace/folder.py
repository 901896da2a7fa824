"""The folder that runs work in: the user's workspace, or a worktree made from it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from depute.core.config import Config
from depute.core.tool import Place
from depute.workspace.guard import PathGuard

if TYPE_CHECKING:
    from depute.workspace.changes import Changes
    from depute.workspace.contents import Contents
    from depute.workspace.git import Git
    from depute.workspace.index import Index
    from depute.workspace.scanner import Scanner
    from depute.workspace.shell import Shell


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
        return PathGuard(self.root, added, mount=self.mount, user_home=self.user_home)

    @cached_property
    def shell(self) -> "Shell":
        from depute.workspace.shell import Shell

        return Shell(
            self.root,
            config=self.config,
            env=self.env,
            home=self.home,
            user_home=self.user_home,
            store=self.store,
            hidden_variables=self.hidden_variables,
            mount=self.mount,
            borrowed=self.borrowed,
        )

    @cached_property
    def contents(self) -> "Contents":
        from depute.workspace.contents import Contents

        return Contents(os.path.abspath(self.store))

    @cached_property
    def git(self) -> "Git":
        from depute.workspace.git import Git

        return Git(self.contents, os.path.realpath(self.root), self.env, self.user_home)

    @cached_property
    def index(self) -> "Index":
        from depute.workspace.index import Index

        return Index(self.git, self.git.workspace, f"{self.contents.git_dir}/index")

    @cached_property
    def changes(self) -> "Changes":
        from depute.workspace.changes import Changes

        def scanner() -> "Scanner":
            from depute.workspace.scanner import Scanner

            return Scanner(self.index)

        return Changes(self.contents, scanner)

    def locate(self, path: str) -> Place:
        return self.guard.locate(path)

    def count_lines(self, place: Place) -> int | None:
        return self.guard.count_lines(place)

    async def release(self, run: str) -> None:
        if "shell" in self.__dict__:
            await self.shell.release(run)
