"""Past and live sessions, for every face: lists, trees, reports, and their upkeep."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path

from depute.core.journal import Archive
from depute.journal.sql import SqlJournal
from depute.journal.sqlite import SqliteStore


class _SharedJournal(SqlJournal):
    """All sessions of one thread and home share a connection, and so their commits."""

    users = 0

    def __init__(self, key: tuple[int, str]) -> None:
        super().__init__(SqliteStore(key[1]))
        self._key = key

    async def aclose(self) -> None:
        self.users -= 1
        if not self.users:
            del _open[self._key]
            await super().aclose()


_open: dict[tuple[int, str], _SharedJournal] = {}


def open_journal(home: Path, env: Mapping[str, str]) -> Archive:
    """The journal under `home`. Match each call with one `aclose()`."""
    key = threading.get_ident(), os.path.abspath(home)
    journal = _open[key] = _open.get(key) or _SharedJournal(key)
    journal.users += 1
    return journal
