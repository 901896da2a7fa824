"""Finds the paths of a tree that a view hides or protects, before every command.

The tree is walked once. After that only the folders whose names changed are read again, which
the kernel reports for a large tree, and a folder's own change time shows for a small one.
"""

import os
import threading
import time
import weakref
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from depute.core.tool import View

if TYPE_CHECKING:
    from depute.workspace.sandbox.inotify import Notices

ANY = "\x01"  # a name that no rule spells out, so it stands for every name
_POLLED = 200  # folders that are checked one by one before the kernel is asked
_MAX_DEPTH = 200
_MAX_VIEWS = 32
# Published packages hold certificates and sample keys, and must stay easy to remove.
_PACKAGES = ("node_modules", "site-packages")


class Finding(Struct, frozen=True, gc=False):
    path: str  # relative to the tree
    hidden: bool  # else protected
    placed: bool  # it would escape its rule if a folder above it were renamed


class _Folder:
    __slots__ = ("files", "folders", "found", "parent", "path", "stale", "watch")

    def __init__(self, path: str, parent: "_Folder | None") -> None:
        self.path = path  # relative, and ending in a slash unless it is the root
        self.parent = parent
        self.files: list[str] = []
        self.folders: dict[str, tuple[int, _Folder]] = {}  # by name, with the inode
        self.found: dict[tuple[View, str], tuple[Finding, ...]] = {}  # here and below
        self.stale = True
        self.watch: int | None = None


class Tree:
    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/") + "/"
        self._lock = threading.Lock()
        self._large = False
        self._top = _Folder("", None)
        self._polled: dict[_Folder, tuple[int, int] | None] = {}
        self._watched: dict[int, _Folder] = {}

    def survey(self, view: View, prefix: str = "") -> tuple[Finding, ...]:
        """`prefix` turns a path in the tree into the name by which the view knows it."""
        with self._lock:
            for folder in self._changed():
                folder.stale = True
                above: _Folder | None = folder
                while above:
                    above.found.clear()
                    above = above.parent
            return self._find(self._top, view, prefix)

    @cached_property
    def _notices(self) -> "Notices | None":
        from depute.workspace.sandbox.inotify import Notices

        return Notices.open(self._root)

    def _changed(self) -> list[_Folder]:
        changed = [f for f, was in self._polled.items() if was is None or was != self._stamp(f)]
        if self._watched and self._notices:
            fired = self._notices.changed()
            watches = self._watched if fired is None else fired & self._watched.keys()
            changed += (self._watched[watch] for watch in watches)
        return changed

    def _stamp(self, folder: _Folder) -> tuple[int, int] | None:
        """None if the folder changed so lately that a further change could get the same time."""
        try:
            status = os.stat(self._root + folder.path)
        except OSError:
            return None
        tick = 0.05 if status.st_ctime_ns % 10**9 else 2.5
        recent = time.time() - status.st_ctime < tick
        return None if recent else (status.st_ino, status.st_ctime_ns)

    def _read(self, folder: _Folder) -> None:
        path = self._root + folder.path
        watch = None
        if not self._large and len(self._polled) >= _POLLED and self._notices:
            self._large = True
            self._polled = dict.fromkeys(self._polled)  # read them again, to watch them too
        if self._large and self._notices:
            watch = self._notices.watch(path)
        if watch != folder.watch:
            self._unwatch(folder)
        if watch is None:
            self._polled[folder] = self._stamp(folder)
        else:
            folder.watch, self._watched[watch] = watch, folder
            self._polled.pop(folder, None)

        files, inodes = [], {}
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    inodes[entry.name] = entry.inode()
                else:
                    files.append(entry.name)
        for name, (inode, child) in list(folder.folders.items()):
            if inodes.get(name) != inode:
                self._drop(child)
                del folder.folders[name]
        for name in inodes.keys() - folder.folders.keys():
            folder.folders[name] = inodes[name], _Folder(f"{folder.path}{name}/", folder)
        folder.files, folder.stale = files, False

    def _unwatch(self, folder: _Folder) -> None:
        # A folder that was moved keeps its watch, which its new place may have taken over.
        if folder.watch and self._watched.get(folder.watch) is folder and self._notices:
            del self._watched[folder.watch]
            self._notices.unwatch(folder.watch)
        folder.watch = None

    def _drop(self, folder: _Folder) -> None:
        self._polled.pop(folder, None)
        self._unwatch(folder)
        for _, child in folder.folders.values():
            self._drop(child)

    def _find(self, folder: _Folder, view: View, prefix: str) -> tuple[Finding, ...]:
        if (known := folder.found.get((view, prefix))) is not None:
            return known
        if folder.path.count("/") > _MAX_DEPTH:
            return (Finding(folder.path[:-1], True, False),)
        if folder.stale:
            try:
                self._read(folder)
            except OSError:  # what cannot be checked is not shown
                self._polled[folder] = None
                return (Finding(folder.path[:-1], True, False),)

        here = prefix + folder.path
        packaged = any(name in folder.path for name in _PACKAGES)
        # A folder that is protected as a whole needs no word on each thing in it.
        protected = bool(folder.path) and view.protects(here + ANY)
        found: list[Finding] = []

        def note(name: str, hidden: bool, inside: str = "") -> bool:
            applies = view.hides if hidden else view.protects
            placed = not applies(f"{ANY}/{name}{inside}")
            if placed or not packaged:
                found.append(Finding(folder.path + name, hidden, placed))
            return placed or not packaged

        for name in folder.files:
            if view.hides(here + name):
                note(name, True)
            elif not protected and view.protects(here + name):
                note(name, False)
        for name, (_, child) in folder.folders.items():
            inner = f"{here}{name}/{ANY}"
            if view.hides(here + name) and view.hides(inner) and note(name, True, f"/{ANY}"):
                continue
            if not protected and view.protects(inner):
                note(name, False, f"/{ANY}")
            if name != ".git":
                found += self._find(child, view, prefix)
        if len(folder.found) >= _MAX_VIEWS:
            folder.found.clear()
        folder.found[view, prefix] = result = tuple(found)
        return result


_trees: "weakref.WeakValueDictionary[str, Tree]" = weakref.WeakValueDictionary()


def tree_at(root: str) -> Tree:
    """Shells that share a folder share what is known of it."""
    return _trees.setdefault(root, Tree(root))
