"""Finds what changed in a folder between two looks, with the contents before and after.

The folder's last known state is the private index plus the few files that differ from it, so a
look costs about one `git status` and seldom writes anything.
"""

import os
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

from msgspec import Struct

from depute.core.errors import WorkspaceError
from depute.core.tool import Change
from depute.workspace.versions.contents import FILE, LARGEST, PROGRAM, STAMP, look, stamp
from depute.workspace.versions.index import Hides, Index

_MANY = 300  # with more files than this beside the index, it pays to rewrite the index
_ROOM = 1 << 30  # for the untracked contents that are there at the first look
_CLOCK_STEP = 2 * 10**9  # a file written this recently can change again and keep its times


class _Seen(Struct, gc=False):
    content: str | None
    stamp: str | None = None  # while the file has this stamp, it has this content
    stored: bool = True
    whole: str | None = None  # its stored content, where `content` is only a stamp


class Scanner:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._root = index.root
        self._contents = index.git.contents
        self._beside: dict[str, _Seen] = {}
        self._tracked: set[str] = set()  # by the user, but not in the index: no rule ignores them
        self._looked = 0

    def scan(self, hides: Hides) -> list[Change]:
        """The changes since the last scan. Contents that `hides` names are not stored."""
        started, previous = time.time_ns(), self._looked
        candidates = self.index.candidates() if previous else self._start(hides)
        is_real = self._folder_test()
        beside, changes = {}, []
        for name in candidates.keys() | self._beside.keys() | self._tracked:
            old = self._beside.get(name)
            new = self._see(name, old, hides) if is_real(os.path.dirname(name)) else _Seen(None)
            before = old.content if old else candidates.get(name)
            if previous and new.content != before:
                changes.append(Change(name, before, new.content))
            if name in candidates or name in self._tracked:
                beside[name] = new
        self._beside, self._looked = beside, started
        if len(beside) > _MANY and self.index.git.program:
            small = [n for n, seen in beside.items() if not (seen.content or "").startswith(STAMP)]
            if len(small := [name for name in small if not hides(name)]) > _MANY:
                with suppress(WorkspaceError):  # a file went meanwhile; the next scan tries again
                    self._fold(small)
        return self._doubt_unignored(sorted(changes, key=lambda change: change.path), previous)

    def snapshot(self, hides: Hides, also: Collection[str] = ()) -> str:
        """The folder as of the last scan, as a git tree. `also` go in though hidden or ignored."""
        is_real = self._folder_test()
        for name in (*also, *(name for name in self.index.newly_forced() if not hides(name))):
            if is_real(os.path.dirname(name)):
                self._beside[name] = self._see(name, self._beside.get(name), lambda _: False)
                self._tracked.add(name)
        contents = {
            name: self._stored(name, seen)
            for name, seen in self._beside.items()
            if name in also or not hides(name)
        }
        return self.index.write_tree(hides, contents)

    def _stored(self, name: str, seen: _Seen) -> str | None:
        """A snapshot needs every content, also one that is too large for a scan to keep."""
        path = f"{self._root}/{name}"
        if not (seen.content and seen.content.startswith(STAMP)):
            return seen.content
        if not (seen.whole or os.access(path, os.R_OK)):
            return None
        if not seen.whole:
            key = self.index.git.line("hash-object", "-w", "--no-filters", "--", path)
            seen.whole = f"{PROGRAM if os.stat(path).st_mode & stat.S_IXUSR else FILE}:{key}"
        return seen.whole

    def _start(self, hides: Hides) -> dict[str, str | None]:
        """The first look. Where much is untracked, git stores it faster than `_see` would."""
        dropped = self.index.seed()
        is_real = self._folder_test()
        self._tracked = {
            name
            for name in dropped
            if is_real(os.path.dirname(name)) and look(f"{self._root}/{name}")
        }
        candidates = self.index.candidates()
        room, small = _ROOM, []
        for name in sorted(candidates.keys() | self._tracked):
            status = is_real(os.path.dirname(name)) and look(path := f"{self._root}/{name}")
            if not status or hides(name):
                continue
            if status.st_size <= min(room, LARGEST) and os.access(path, os.R_OK):
                room -= status.st_size
                small.append(name)
            elif not os.path.islink(path):
                self._beside[name] = _Seen(stamp(status), stamp(status))
        if len(small) > _MANY and self.index.git.program:
            with suppress(WorkspaceError):
                self.index.add(small)
                self._tracked.difference_update(small)
            return self.index.candidates()
        return candidates

    def _see(self, name: str, old: _Seen | None, hides: Hides) -> _Seen:
        path = f"{self._root}/{name}"
        try:
            status = look(path)
        except PermissionError:
            return old or _Seen(None)
        if not status:
            return _Seen(None)
        now = stamp(status)
        if old and old.stamp == now and (old.stored or hides(name)):
            return old
        store = not hides(name)
        steady = time.time_ns() - status.st_ctime_ns > _CLOCK_STEP
        return _Seen(self._contents.keep(path, store=store), now if steady else None, store)

    def _fold(self, names: list[str]) -> None:
        """They stay beside the index for one more scan, which sees if they changed meanwhile."""
        self.index.remove([name for name in names if not self._beside[name].content])
        self.index.add([name for name in names if self._beside[name].content])
        self._tracked.difference_update(names)

    def _folder_test(self) -> Callable[[str], bool]:
        """A file that is reached through a link is not in this folder."""
        root = self._root
        return cache(
            lambda name: not name or os.path.realpath(f"{root}/{name}") == f"{root}/{name}"
        )

    def _doubt_unignored(self, changes: list[Change], previous: int) -> list[Change]:
        """When ignore rules change, old files come into sight. They must not count as created."""
        if not any(change.before and change.path.endswith(".gitignore") for change in changes):
            return changes
        for at, change in enumerate(changes):
            status = None if change.before else look(f"{self._root}/{change.path}")
            if status and status.st_ctime_ns < previous:
                changes[at] = Change(change.path, None, change.after, uncertain=True)
        return changes
