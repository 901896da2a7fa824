"""The Workspace port: what the engine needs of the folder that a run works in."""

from typing import Protocol

from depute.core.tool import Place


class Workspace(Protocol):
    def locate(self, path: str) -> Place: ...

    def count_lines(self, place: Place) -> int | None:
        """None when it is not a file."""

    async def release(self, run: str) -> None:
        """End the processes that a run started, and drop what it held."""
