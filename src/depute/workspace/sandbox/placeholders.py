"""A mount can protect only a path that exists. So while a command runs, empty folders stand in
for the settings and agent folders that the workspace lacks, and it cannot create them.

Run as a script, it clears those that a killed depute left in a folder.
"""

import fcntl
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# What git, depute and other agents act on as soon as it appears at the top of a project.
RESERVED = (
    *(".git", ".depute", ".mcp.json", ".agents", ".claude", ".plural", ".syntic", ".codex"),
    *(".cursor", ".gemini", ".opencode", ".github/agents"),
)
_MARK = stat.S_ISVTX  # tells a placeholder, even one that a crash left, from the user's folder
_PATHS = sorted({part for name in RESERVED for part in (name, name.partition("/")[0])})


@contextmanager
def placeholders(root: str) -> Iterator[None]:
    lock = os.open(root, os.O_RDONLY)
    try:
        _share(lock)
        for path in _PATHS:
            with suppress(OSError):  # it exists, or a command could not make it either
                os.mkdir(f"{root}/{path}", 0o777 | _MARK)
        yield
    finally:
        _clear(root, lock)


def _share(lock: int) -> None:
    """Wait for another depute to finish clearing, but not for a program that keeps the lock."""
    for _ in range(100):
        try:
            return fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.001)
        except OSError:  # some shared file systems have no locks
            break
    return None


def _clear(root: str, lock: int) -> None:
    """Removing one would undo its mount in every sandbox, so the last command out removes them."""
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in reversed(_PATHS):
            _remove(f"{root}/{path}")
    os.close(lock)


def _remove(path: str) -> None:
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode) and mode & _MARK:
            try:
                os.rmdir(path)
            except OSError:  # it has come into use
                os.chmod(path, stat.S_IMODE(mode) & ~_MARK)


if __name__ == "__main__":
    _clear(sys.argv[1], os.open(sys.argv[1], os.O_RDONLY))
