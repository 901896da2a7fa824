"""What a run hands back. The harness writes the receipt; the model writes only the text."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from depute.core.messages import Usage

Status = Literal[
    "completed",
    "max_turns",
    "timed_out",
    "over_budget",
    "check_failed",
    "conflict",
    "failed",
    "cancelled",
]


class Command(Struct, frozen=True):
    command: str
    exit_code: int | None  # None: it was still running, or its outcome is unknown


class Denial(Struct, frozen=True):
    tool: str
    reason: str


class Citation(Struct, frozen=True):
    path: str
    line: int
    status: Literal["seen", "unseen", "missing"]


class Merge(Struct, frozen=True):
    """What became of an isolated run's work."""

    status: Literal["merged", "unchanged", "conflict", "kept"]
    ref: str | None = None  # where work that was not merged is kept
    conflicts: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # the first few git-ignored files that its commands made
    ignored_at: str | None = None  # they are never merged, but set aside in this folder


class Receipt(Struct):
    tool_calls: int = 0
    files_read: list[str] = []
    files_changed: list[str] = []
    files_uncertain: list[str] = []  # changed while another writer was at work too
    commands: list[Command] = []
    denied: list[Denial] = []
    citations: list[Citation] = []
    checks: list[Command] = []
    merge: Merge | None = None
    untrusted: bool = False  # the run, or one below it, read web or MCP text
    notes: list[str] = []  # such as a model that was substituted


class Report(Struct, kw_only=True):
    id: str
    agent: str
    model: str
    status: Status
    description: str = ""
    item: str | None = None
    text: str = ""
    output: Any = None
    error: str | None = None
    turns: int = 0
    usage: Usage = Usage()  # of this run and all below it
    receipt: Receipt
    children: list["Report"] = []

    def walk(self) -> Iterator["Report"]:
        """This report and every one below it."""
        yield self
        for child in self.children:
            yield from child.walk()
