"""What the journal needs of a database. All else is shared by every back end."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

Statement = tuple[str, Sequence[Any]]  # SQL with `?` marks, and their values


class Store(Protocol):
    """Every method raises JournalError when the database fails."""

    async def read(self, sql: str, *values: Any) -> Sequence[Sequence[Any]]: ...

    async def write(self, statements: Sequence[Statement]) -> None:
        """Commit all or none."""

    def claim(self, session: str) -> AbstractAsyncContextManager[None]:
        """Hold a session until the block or the process ends. UsageError if another holds it."""

    async def claimed(self, sessions: Collection[str]) -> set[str]:
        """Those that somebody holds now."""

    async def scrub(self) -> None:
        """Remove from disk what is left of deleted rows."""

    async def aclose(self) -> None: ...
