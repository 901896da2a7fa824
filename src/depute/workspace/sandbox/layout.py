"""What a sandboxed program sees, as plain data."""

import os
from typing import Literal

from msgspec import Struct

from depute.core.files import below

Kind = Literal[
    "read",
    "write",
    "borrow",  # readable, and whatever is written never reaches the source
    "empty",  # a folder that shows nothing but the mounts below it
    "mask",  # a file or socket that cannot be opened
]


class Mount(Struct, frozen=True):
    kind: Kind
    source: str


class Layout(Struct):
    """The whole machine read-only, but for `mounts`. The mount nearest to a path decides."""

    cwd: str
    env: dict[str, str]
    network: bool
    mounts: dict[str, Mount] = {}
    hidden: list[str] = []  # the secret and denied names that `mounts` cover
    nests: bool = False  # the program starts a sandbox of its own

    def add(self, kind: Kind, path: str, source: str | None = None) -> None:
        self.mounts[path] = Mount(kind, source or path)

    def behind(self, path: str) -> Mount | None:
        """The real file that the program finds at this path, and on what terms."""
        folder = path
        while folder not in self.mounts:
            if not (folder := folder.rpartition("/")[0]):
                return Mount("read", path)
        mount = self.mounts[folder]
        if mount.kind in ("empty", "mask"):
            return None
        return Mount(mount.kind, mount.source + path[len(folder) :])

    def covers(self, path: str) -> bool:
        """Whether this is a path of the machine, outside the workspace, that a mount conceals."""
        if (found := self.behind(path)) and found.source == path:
            return False
        return not below(self.cwd, path) and os.path.exists(path)

    def show(self, path: str) -> None:
        if self.covers(path):
            self.add("read", path)

    def hide(self, path: str) -> None:
        if (found := self.behind(path)) and os.path.exists(found.source):
            self.add("empty" if os.path.isdir(found.source) else "mask", path)

    def protect(self, path: str) -> None:
        if (found := self.behind(path)) and found.kind == "write" and os.path.exists(found.source):
            self.add("read", path, found.source)

    def substitute(self, real: str, copy: str) -> None:
        """Show `copy`, read-only, wherever the program would find the path `real`."""
        for path, mount in list(self.mounts.items()):
            inner = mount.kind in ("read", "write") and below(mount.source, real)
            if inner and self.behind(place := os.path.normpath(f"{path}/{inner}")):
                self.add("read", place, copy)

    def pin(self, path: str) -> None:
        """Keep the folders above a path from being renamed, which would carry it out of a rule."""
        if path not in self.mounts:
            return
        while (path := os.path.dirname(path)) not in (self.cwd, "/"):
            found = self.behind(path)
            if found and found.kind == "write" and os.path.isdir(found.source):
                self.mounts[path] = found

    def ordered(self) -> list[tuple[str, Mount]]:
        """Each folder before what is below it."""
        return sorted(self.mounts.items())
