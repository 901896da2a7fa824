"""A server's list of tools, kept on disk so that offering them does not start it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from depute.core.config import McpServer
from depute.core.files import write_atomic

MAX_AGE = 7 * 24 * 3600  # seconds; a server that nobody calls may have been upgraded
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")


class Listed(Struct, frozen=True):
    """One tool, as its server describes it."""

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool


Listing = tuple[Listed, ...]


class _Entry(Struct):
    program_times: list[int]
    tools: Listing


class ListingCache:
    def __init__(self, config: McpServer, *, home: Path, workspace: Path) -> None:
        import hashlib

        self._config = config
        self._workspace = workspace
        identity = msgspec.json.encode([config, os.fsencode(workspace)], order="sorted")
        self._path = home / "cache" / "mcp" / f"{hashlib.sha256(identity).hexdigest()[:32]}.json"

    def load(self) -> Listing | None:
        with suppress(OSError, msgspec.DecodeError):
            if time.time() - self._path.stat().st_mtime < MAX_AGE:
                entry = msgspec.json.decode(self._path.read_bytes(), type=_Entry)
                if entry.program_times == self._program_times():
                    return entry.tools
        return None

    def save(self, tools: Listing) -> None:
        with suppress(OSError):  # without it, the server merely starts earlier next time
            write_atomic(self._path, msgspec.json.encode(_Entry(self._program_times(), tools)))

    def _program_times(self) -> list[int]:
        """Someone who is writing a server expects to see its new tools at once."""
        scripts = [argument for argument in self._config.args if argument.endswith(_SCRIPTS)]
        times = []
        for name in filter(None, [self._config.command, *scripts]):
            with suppress(OSError, ValueError):
                times.append((self._workspace / name).stat().st_mtime_ns)
        return times
