"""Paths and whole files: reading one safely, replacing one in a single step, removing a tree."""

import errno
import os
import stat
import time
from contextlib import suppress

AnyPath = str | os.PathLike[str]

_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # a FIFO would wait for a writer


class NotAFile(OSError):
    """A FIFO, a socket or a device."""


def below(folder: str, path: str) -> str | None:
    """`path` relative to `folder`, or None if it lies elsewhere. Both are absolute."""
    if path == folder:
        return "."
    prefix = folder.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


def expand_user(path: str, user_home: AnyPath | None) -> str | None:
    """With a leading `~` filled in. None if it has one, and no home folder is known."""
    if path.partition("/")[0] != "~":
        return path
    return None if user_home is None else f"{user_home}{path[1:]}"


def open_file(path: AnyPath, *, follow: bool = False) -> tuple[int, int]:
    """The descriptor and the size of a regular file.

    Paths that the gate has judged arrive resolved, so a link there is new, and is not followed.
    """
    descriptor = os.open(path, _READ if follow else _READ | os.O_NOFOLLOW)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        kind = IsADirectoryError if stat.S_ISDIR(status.st_mode) else NotAFile
        raise kind(errno.EINVAL, "it is not a regular file", os.fspath(path))
    return descriptor, status.st_size


def load(path: AnyPath, limit: int, *, follow: bool = False) -> bytes | None:
    """A regular file's bytes, or None if there are more than `limit`."""
    descriptor, size = open_file(path, follow=follow)
    try:
        if size > limit:
            return None
        data = os.read(descriptor, size + 1)
        if len(data) != size:  # it is growing, or it does not know its size
            while len(data) <= limit and (more := os.read(descriptor, 1 << 18)):
                data += more
        return data if len(data) <= limit else None
    finally:
        os.close(descriptor)


def write_atomic(
    path: AnyPath, data: bytes, mode: int | None = None, *, follow: bool = True, sync: bool = True
) -> None:
    """A reader or a crash never meets half of it. Missing folders are made.

    Without `mode`, the file keeps its own. `sync` may be off for what can be made again.
    """
    target = os.path.realpath(path) if follow else os.path.abspath(path)
    folder = os.path.dirname(target)
    try:
        old = os.lstat(target)
    except FileNotFoundError:
        old = None
        os.makedirs(folder, exist_ok=True)
    if old and mode is None:
        mode = stat.S_IMODE(old.st_mode)
    draft = os.path.join(folder, f".depute-{os.urandom(6).hex()}.tmp")
    # Private until it has its mode. A new file's mode is left to the umask.
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, 0o666 if mode is None else 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):  # only root can give a file away
                    os.fchown(descriptor, old.st_uid, old.st_gid)
            if mode is not None:
                os.fchmod(descriptor, mode)
            if old and old.st_size == len(data) and int(old.st_mtime) >= int(time.time()):
                # Python's bytecode cache, among others, knows a file by its size and its second.
                os.utime(descriptor, (time.time(), int(old.st_mtime) + 1))
            if sync:
                os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def remove_tree(folder: AnyPath) -> None:
    """Remove what can be removed, including folders that a tool such as Go left read-only."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
