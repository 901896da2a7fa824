"""Writes a set of changes into a folder: all of them or, even after a crash, none.

The plan is saved before the first write and dropped after the last. Whoever finds a plan that
nobody holds takes back its writes. The plan's lock keeps other processes' merges waiting.
"""

import fcntl
import glob
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import msgspec

from depute.core.errors import Outdated, WorkspaceError
from depute.core.files import write_atomic
from depute.core.tool import Change
from depute.workspace.versions.contents import LINK, PROGRAM, STAMP, Contents, look, stamp


class _Plan(msgspec.Struct):
    store: str
    changes: list[tuple[bytes, str | None, str | None]]  # a file's name need not be UTF-8


def apply(root: str, contents: Contents, changes: Sequence[Change], plan: str) -> None:
    """Every `after` must be in `contents`."""
    with _held(plan) as file:
        _take_back(root, file)
        writer = _Writer(root, contents)
        # Files go before any come, since a folder may take a file's place, or a file a folder's.
        changes = sorted(changes, key=lambda change: change.after is not None)
        leaving = {change.path for change in changes if not change.after}
        if outdated := [each.path for each in changes if not writer.fits(each, leaving)]:
            raise Outdated(outdated)
        entries = [(os.fsencode(each.path), each.before, each.after) for each in changes]
        file.write(msgspec.msgpack.encode(_Plan(contents.store, entries)))
        file.flush()
        os.fsync(file.fileno())
        try:
            for change in changes:
                writer.write(change)
        except (OSError, Outdated) as error:
            _take_back(root, file)
            if isinstance(error, Outdated):
                raise
            raise WorkspaceError(f"cannot write {change.path}: {error.strerror}") from None
        file.truncate(0)


def recover(root: str, plan: str) -> None:
    with _held(plan) as file:
        _take_back(root, file)


@contextmanager
def _held(plan: str) -> Iterator[IO[bytes]]:
    os.makedirs(os.path.dirname(plan), 0o700, exist_ok=True)
    while True:
        with open(plan, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not os.fstat(file.fileno()).st_nlink:
                continue  # its last holder removed it
            try:
                yield file
            finally:
                if not os.fstat(file.fileno()).st_size:
                    os.unlink(plan)
            return


def _take_back(root: str, file: IO[bytes]) -> None:
    file.seek(0)
    stuck = []
    with suppress(msgspec.DecodeError):  # no plan, or half of one: nothing was written
        plan = msgspec.msgpack.decode(file.read(), type=_Plan)
        writer = _Writer(root, Contents(plan.store))
        for name, before, after in reversed(plan.changes):
            change = Change(os.fsdecode(name), after, before)
            try:
                writer.sweep(change.path)
                if not before or writer.contents.has(before):
                    writer.write(change)
            except Outdated:  # it was not reached, or somebody has written it since
                continue
            except OSError as error:
                stuck.append(f"{change.path} ({error.strerror})")
    if stuck:
        raise WorkspaceError(
            f"A merge was cut short, and {stuck[0]} cannot be put back. "
            f"Remove the cause, or delete {file.name} to leave the files as they are."
        )
    file.truncate(0)


class _Writer:
    def __init__(self, root: str, contents: Contents) -> None:
        self.root = root
        self.contents = contents

    def fits(self, change: Change, leaving: set[str]) -> bool:
        """Whether the change can be made once the files in `leaving` have gone."""
        path = os.path.join(self.root, change.path)
        if blocker := self._blocker(change.path):
            return not change.before and blocker in leaving
        if os.path.isdir(path) and not os.path.islink(path):
            return not change.before and all(
                os.path.relpath(entry := f"{folder}/{name}", self.root) in leaving
                or (name in folders and not os.path.islink(entry))
                for folder, folders, files in os.walk(path)
                for name in folders + files
            )
        if (change.before or "").startswith(STAMP):
            return bool((status := look(path)) and stamp(status) == change.before)
        # Storing it is what lets the write be taken back.
        return self.contents.keep(path, largest=float("inf")) == change.before

    def write(self, change: Change) -> None:
        if not self.fits(change, set()):
            raise Outdated([change.path])
        path = os.path.join(self.root, change.path)
        if not change.after:
            os.unlink(path)
            self._prune(change.path)
            return
        data, permissions = self.contents.read(change.after)
        if not (old := look(path)):
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)
        elif stat.S_ISREG(old.st_mode):
            permissions = stat.S_IMODE(old.st_mode)
        if change.after.startswith(LINK):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            draft = f"{os.path.dirname(path)}/.depute-{os.urandom(6).hex()}.tmp"
            os.symlink(data, draft)
            os.replace(draft, path)
            return
        if not change.after.startswith(PROGRAM):
            permissions &= ~0o111
        elif not permissions & stat.S_IXUSR:
            permissions |= (permissions & 0o444) >> 2
        write_atomic(path, data, permissions, follow=False)

    def sweep(self, name: str) -> None:
        """Remove what a killed write left beside a path."""
        if not self._blocker(name):
            folder = glob.escape(os.path.dirname(os.path.join(self.root, name)))
            for draft in glob.glob(f"{folder}/.depute-{'[0-9a-f]' * 12}.tmp"):
                os.unlink(draft)

    def _blocker(self, name: str) -> str | None:
        """The file or link that stands where one of the path's folders should be."""
        parts = name.split("/")
        for end in range(1, len(parts)):
            folder = "/".join(parts[:end])
            if parts[end - 1] == ".." or look(os.path.join(self.root, folder)):
                return folder
        return None

    def _prune(self, name: str) -> None:
        with suppress(OSError):
            while not os.path.isabs(name) and (name := os.path.dirname(name)):
                os.rmdir(os.path.join(self.root, name))
