"""Linux's notices of names that come and go in a folder."""

import ctypes
import os
import struct
import sys
import weakref
from functools import cache

# Created, deleted, moved in or out; only folders, and never through a link.
_NAMES_CHANGED = 0x100 | 0x200 | 0x80 | 0x40 | 0x1000000 | 0x2000000
_EVENT = struct.Struct("iIII")
_OVERFLOW = -1
# Shared and virtual file systems send no notice of what another machine does.
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}
# The user's editor draws on the same allowance, so most of it is left alone.
_MAX_INSTANCES = 16
_SHARE_OF_WATCHES = 4

_instances: "weakref.WeakSet[Notices]" = weakref.WeakSet()


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _allowance() -> int:
    with open("/proc/sys/fs/inotify/max_user_watches") as file:
        return int(file.read()) // _SHARE_OF_WATCHES


def _is_local(path: str) -> bool:
    with open("/proc/self/mounts", errors="replace") as file:
        kinds = {row[1].replace("\\040", " ").rstrip("/"): row[2] for row in map(str.split, file)}
    while path and path not in kinds:
        path = path.rpartition("/")[0]
    return kinds.get(path) in _LOCAL


class Notices:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._watches: set[int] = set()
        self._others = sum(len(other._watches) for other in list(_instances))
        weakref.finalize(self, os.close, descriptor)
        _instances.add(self)

    @classmethod
    def open(cls, root: str) -> "Notices | None":
        """None where notices cannot be had or trusted."""
        if sys.platform != "linux" or len(_instances) >= _MAX_INSTANCES or not _is_local(root):
            return None
        descriptor = _libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        return cls(descriptor) if descriptor >= 0 else None

    def watch(self, folder: str) -> int | None:
        if self._others + len(self._watches) >= _allowance():
            return None
        watch: int = _libc().inotify_add_watch(
            self._descriptor, os.fsencode(folder), _NAMES_CHANGED
        )
        if watch < 0:
            return None
        self._watches.add(watch)
        return watch

    def unwatch(self, watch: int) -> None:
        self._watches.discard(watch)
        _libc().inotify_rm_watch(self._descriptor, watch)

    def changed(self) -> set[int] | None:
        """The watches that fired since the last call, or None if notices were lost."""
        fired: set[int] = set()
        while True:
            try:
                events = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return None if _OVERFLOW in fired else fired
            offset = 0
            while offset < len(events):
                watch, _, _, length = _EVENT.unpack_from(events, offset)
                fired.add(watch)
                offset += _EVENT.size + length
