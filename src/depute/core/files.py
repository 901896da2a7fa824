"""The one way to replace a file, so that a reader or a crash never meets half of it."""

import os
import stat
import time
from contextlib import suppress


def write_atomic(
    path: str | os.PathLike[str], data: bytes, mode: int | None = None, *, follow: bool = True
) -> None:
    """Write through links and make missing folders. Without `mode`, the file keeps its own."""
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
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """Remove what can be removed, including folders that a tool such as Go left read-only."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
