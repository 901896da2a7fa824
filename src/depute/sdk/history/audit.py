"""Who approved, was denied or changed what.

Approvals and denials are in the journal, and go with their session. Changes to definitions
and settings belong to no session, so they have a file of their own.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from itertools import islice
from time import time

import msgspec

from depute.core.journal import Archive, LogEntry
from depute.sdk.settings.levels import Settings

_BLOCK = 1 << 16


def note_change(settings: Settings, by: str | None, subject: str, detail: str) -> None:
    """Without `by`, it is the user of this machine."""
    by = by or settings.env.get("USER") or settings.env.get("LOGNAME")
    line = msgspec.json.encode(LogEntry(time(), "changed", subject, detail, by)) + b"\n"
    with suppress(OSError):  # the change is made, and must not be reported as failed
        os.makedirs(os.path.dirname(path := _path(settings)), 0o700, exist_ok=True)
        with open(path, "ab") as file:
            file.write(line)


async def read_log(
    settings: Settings, journal: Archive, *, user: str | None, kinds: set[str], limit: int
) -> list[LogEntry]:
    """The newest first. `user` keeps approvals and denials to that user's sessions."""
    decisions = await journal.decisions(user=user, kinds=sorted(kinds), limit=limit)
    changes = _changes(_path(settings)) if "changed" in kinds else ()
    return list(islice(merge(decisions, changes, key=lambda entry: -entry.at), limit))


def _path(settings: Settings) -> str:
    return f"{settings.home}/logs/changes-{settings.workspace_key}.jsonl"


def _changes(path: str) -> Iterator[LogEntry]:
    """Read from the end, so that a page costs the same however long the file is."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        end, rest = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(end - _BLOCK, 0))
            lines = (file.read(end - start) + rest).split(b"\n")
            end, rest = start, lines.pop(0) if start else b""
            for line in reversed(lines):
                with suppress(msgspec.DecodeError):
                    yield msgspec.json.decode(line, type=LogEntry)
