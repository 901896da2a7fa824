"""The Workspace port: what the engine needs of the folder that a run works in.

A tree is a git tree's id: the files of a folder at one moment. Whatever cannot be done raises
WorkspaceError.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import Struct

from depute.core.tool import Change, Place, View


class Work(Struct, frozen=True):
    """What an isolated run did: it turned the tree `base` into `tree`."""

    base: str
    tree: str


class Combined(Struct, frozen=True):
    """A merge's result. Paths in `conflicts` stay as they were in the tree that was merged onto."""

    tree: str
    conflicts: tuple[str, ...] = ()


class Ran(Protocol):
    @property
    def exit_code(self) -> int | None: ...
    @property
    def output(self) -> str: ...
    @property
    def timed_out(self) -> bool: ...


class Trees(Protocol):
    """Operations on trees. None of them touches a folder."""

    async def merge(self, onto: str, work: Work) -> Combined: ...

    async def difference(self, old: str, new: str) -> tuple[Change, ...]: ...

    def patch(self, changes: Sequence[Change]) -> str: ...

    async def shelve(self, name: str, work: Work) -> str:
        """Keep work under a ref of the user's repository, and return the ref."""

    async def shelved(self, name: str) -> Work | None: ...

    async def unshelve(self, name: str) -> None: ...


class Workspace(Protocol):
    @property
    def trees(self) -> Trees: ...

    def locate(self, path: str, *, follow: bool = True) -> Place: ...

    def count_lines(self, place: Place) -> int | None:
        """None when it is not a file."""

    async def release(self, run: str) -> None:
        """End the processes that a run started, and drop what it held."""

    async def why_unrunnable(self, command: str) -> str | None:
        """Why a command could never run, such as a syntax error. It is not run to find out."""

    async def check(
        self, command: str, *, owner: str, view: View, read_only: bool, timeout: float
    ) -> Ran:
        """Run a command that the gate has allowed, in a fresh shell."""

    async def snapshot(self, view: View, also: Collection[str] = ()) -> str:
        """The files as they are now, less those ignored or hidden and not named in `also`."""

    async def apply(self, changes: Sequence[Change]) -> None:
        """All or nothing. Raises Outdated if a path no longer holds what its change starts from."""

    async def recover(self) -> None:
        """Take back an `apply` that a crash cut short."""

    async def branch(self, name: str, work: Work, view: View) -> "Worktree":
        """A new worktree that holds `work.tree`."""

    async def reopen(self, name: str, view: View) -> "Worktree | None":
        """The worktree that a crash left behind, if there is one."""


class Worktree(Workspace, Protocol):
    base: str
    aside: str  # where `remove` puts the files that it keeps
    notes: dict[str, bytes | None]  # the engine's own; they outlast a crash

    async def note(self, name: str, value: bytes | None) -> None: ...

    async def reset(self, work: Work, view: View) -> None:
        """Make it hold `work.tree`. Ignored files, such as build output, stay."""

    async def byproducts(self, tree: str) -> list[str]:
        """The files that commands made here, and that ignore rules left out of its snapshot."""

    async def remove(self, keeping: Sequence[str] = ()) -> None:
        """Of `keeping`, the smallest are kept, up to 64 MiB."""
