"""A mount can protect only a path that exists. So while a command runs, empty folders stand in
for the settings and agent folders that the workspace lacks, and it cannot create them."""

import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

# What git, depute and other agents act on as soon as it appears at the top of a project.
RESERVED = (
    *(".git", ".depute", ".mcp.json", ".agents", ".claude", ".plural", ".syntic", ".codex"),
    *(".cursor", ".gemini", ".opencode", ".github/agents"),
)
_MARK = stat.S_ISVTX  # tells a placeholder, even one that a crash left, from the user's folder


@contextmanager
def placeholders(root: str, names: Sequence[str]) -> Iterator[None]:
    """Removing one would undo its mount in every sandbox, so the last command out removes them."""
    paths = sorted({f"{root}/{part}" for name in names for part in (name, name.partition("/")[0])})
    lock = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):  # some shared file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_SH)
        for path in paths:
            with suppress(OSError):  # it exists, or a command could not make it either
                os.mkdir(path, 0o777 | _MARK)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in reversed(paths):
                _remove(path)
        os.close(lock)


def _remove(path: str) -> None:
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode) and mode & _MARK:
            try:
                os.rmdir(path)
            except OSError:  # it has come into use
                os.chmod(path, stat.S_IMODE(mode) & ~_MARK)
