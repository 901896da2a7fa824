"""Where a path really leads. The gate judges the answer; nothing is refused here."""

import os
import stat
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from depute.core.errors import ToolError
from depute.core.files import below, expand_user
from depute.core.tool import Place

MAX_COUNTED = 32 * 2**20  # bytes


class PathGuard:
    """`mount` is the path at which the model knows the folder: for a worktree, the workspace.
    The `borrowed` folders are that workspace's own."""

    alias: str | None = None  # on a worker, the path that the caller has for the folder

    def __init__(
        self,
        root: Path,
        added: Sequence[Path] = (),
        *,
        mount: Path | None = None,
        user_home: Path | None = None,
        borrowed: Sequence[str] = (),
    ) -> None:
        self._borrowed = borrowed
        self._given = root, added, mount
        self._user_home = user_home

    @cached_property
    def root(self) -> str:
        return os.path.realpath(self._given[0])

    @cached_property
    def _added(self) -> list[str]:
        return [os.path.realpath(folder) for folder in self._given[1]]

    @cached_property
    def workspace(self) -> str:
        """The user's own folder, also where `root` is a worktree of it."""
        return os.path.realpath(self._given[2] or self.root)

    def locate(self, path: str, *, follow: bool = True) -> Place:
        """With `follow` off, a link at the end of the path is itself the place."""
        place = self._locate(path, follow)
        if not self._borrowed:
            return place
        name = self._relative(place.real)
        if not (name and self.borrows(name)):
            return place
        place = self._lender.locate(name, follow=follow)
        if place.name.startswith("/") or self.borrows(place.name):
            return place
        # A package manager's link to the project's own code.
        return replace(self._locate(place.name, follow), spelled=name)

    def borrows(self, name: str) -> bool:
        return any(below(folder, name) for folder in self._borrowed)

    def root_of(self, place: Place) -> str:
        """The folder that the place's name is relative to."""
        return self.workspace if self.borrows(place.name) else self.root

    @cached_property
    def _lender(self) -> "PathGuard":
        return PathGuard(Path(self.workspace), self._given[1])

    def _locate(self, path: str, follow: bool) -> Place:
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        if path.startswith("~"):
            path = expand_user(path, self._user_home) or path
        if path.startswith("/"):
            path = self._relative(path) or (self.alias and below(self.alias, path)) or path
        if self._is_plain(path):
            return Place(f"{self.root.rstrip('/')}/{path}", path, True)

        written = os.path.join(self.workspace, path)
        real = self._resolve(os.path.join(self.root, path), follow)
        if self.workspace != self.root and below(self.root, real) is None:
            # A path or a link that leads to the mount means this folder's copy.
            real = self._resolve(written if path.startswith("..") else real, follow)
            if name := below(self.workspace, real):
                real = self._resolve(os.path.join(self.root, name), follow)
        name = below(self.root, real)
        inside = name is not None or (
            any(below(folder, real) for folder in self._added) and not below(self.workspace, real)
        )
        name = name or real
        written = os.path.normpath(written)
        spelled = self._relative(written) or written
        return Place(real, name, inside, None if spelled == name else spelled)

    def count_lines(self, place: Place) -> int | None:
        """None when it is not a file. Past `MAX_COUNTED`, the most that it could have."""
        if not os.path.isfile(place.real):
            return None
        lines, last = 0, b"\n"
        try:
            with open(place.real, "rb", buffering=0) as file:
                while block := file.read(1 << 16):
                    lines += block.count(b"\n")
                    last = block[-1:]
                    if file.tell() > MAX_COUNTED:  # every run would wait for the rest
                        return lines + os.fstat(file.fileno()).st_size - file.tell() + 1
        except OSError:
            return None
        return lines + (last != b"\n")

    def _relative(self, path: str) -> str | None:
        return below(self.root, path) or below(self.workspace, path)

    def _is_plain(self, path: str) -> bool:
        """Whether it is a relative path with no dots to fold and no links: the usual case."""
        parts = path.split("/")
        if "" in parts or "." in parts or ".." in parts:
            return False
        real = self.root
        for part in parts:
            real = f"{real}/{part}"
            try:
                if stat.S_ISLNK(os.lstat(real).st_mode):
                    return False
            except OSError:
                break
        return True

    @staticmethod
    def _resolve(path: str, follow: bool) -> str:
        folder, last = os.path.split(path.rstrip("/"))
        if not follow and last not in ("", ".", ".."):
            return os.path.join(PathGuard._resolve(folder, True), last)
        real = os.path.realpath(path)
        # At a loop of links, realpath gives up and leaves later links in its answer.
        if os.path.islink(real) or os.path.realpath(real) != real:
            raise ToolError("That path runs through a loop of links.")
        return real
