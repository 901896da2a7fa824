"""The Journal port. Every method raises JournalError when the store fails."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from depute.core.events import Event


class Writer(Protocol):
    """One session's pen. Its events reach the store in the order of `append`."""

    def append(self, event: Event) -> None:
        """Queue an event. It is committed soon, with whatever else is queued. Never raises."""

    def committed(self) -> Awaitable[None]:
        """Wait until all that was appended is stored. After one failure it always raises."""


class Journal(Protocol):
    def drive(
        self, session: str, publish: Callable[[Event], None]
    ) -> AbstractAsyncContextManager[Writer]:
        """Become a session's only driver, or raise UsageError if another is alive.

        `publish` gets each event, in order, once it is committed and has its `seq`.
        """

    async def events(self, run: str, *, below: bool = False, after: int = 0) -> list[Event]:
        """A run's events past `after`, in order; with `below`, its descendants' too."""
