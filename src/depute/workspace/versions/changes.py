"""Who changed what in a folder. File tools say so themselves; commands are watched."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from depute.core.tool import Change, View
from depute.workspace.threads import offload
from depute.workspace.versions.contents import Contents

if TYPE_CHECKING:
    from depute.workspace.versions.scanner import Scanner


class Watch:
    """What changed while one command ran."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._found: dict[str, Change] = {}

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for change in self._found.values() if change.before != change.after)

    def add(self, change: Change, shared: bool) -> None:
        self._found[change.path] = _then(self._found.get(change.path), change, shared)


def _then(first: Change | None, second: Change, uncertain: bool = False) -> Change:
    """Two changes of one path as one. If somebody wrote between them, it is uncertain."""
    uncertain = uncertain or second.uncertain
    if first:
        uncertain = uncertain or first.uncertain or first.after != second.before
    return Change(second.path, (first or second).before, second.after, uncertain)


class Changes:
    """The folder is scanned whenever a command starts or ends. So between two scans the same
    commands are running, and a change is certain if there is only one of them."""

    def __init__(self, contents: Contents, scanner: "Callable[[], Scanner]") -> None:
        self._contents = contents
        self._make_scanner = scanner
        self.written: set[str] = set()  # every path in the folder that a write was reported for
        self._watches: list[Watch] = []
        self._reported: dict[str, Change] = {}  # by file tools and merges, while commands run
        self._scanning = asyncio.Lock()
        self._merging: asyncio.Event | None = None

    @cached_property
    def _scanner(self) -> "Scanner":
        return self._make_scanner()

    def keep(self, path: str) -> str | None:
        """Store what is at this real path now, and name it. None if nothing is there."""
        return self._contents.keep(path)

    def wrote(self, change: Change) -> None:
        """Report a write, so that a command that is running meanwhile is not blamed for it."""
        if not change.path.startswith("/"):
            self.written.add(change.path)
        if self._watches:
            self._reported[change.path] = _then(self._reported.get(change.path), change)

    @asynccontextmanager
    async def watch(self, view: View) -> AsyncIterator[Watch]:
        watch = Watch(view)
        async with self._scanning:
            await self._scan(view)
            self._watches.append(watch)
        try:
            yield watch
        finally:
            try:
                async with self._scanning:
                    await self._scan(view)
            finally:
                self._watches.remove(watch)

    async def look(self, view: View) -> None:
        """Bring the watches up to date."""
        async with self._scanning:
            await self._scan(view)

    async def snapshot(self, view: View, also: Collection[str] = ()) -> str:
        """The folder as it is now, as a git tree, without what is ignored or hidden from `view`."""
        async with self._scanning:
            await self._scan(view)
            return await offload(self._scanner.snapshot, view.hides, also)

    @asynccontextmanager
    async def unobserved(self) -> AsyncIterator[None]:
        """No scan or snapshot sees the folder while this lasts."""
        async with self._scanning:
            self._merging = over = asyncio.Event()
            try:
                yield
            finally:
                self._merging = None
                over.set()

    async def merges_over(self) -> bool:
        """A merge writes from a thread, so a file tool waits for it. True if it had to."""
        waited = False
        while self._merging:
            waited = await self._merging.wait()
        return waited

    async def _scan(self, view: View) -> None:
        scanner, watches = self._scanner, list(self._watches)
        views = {view, *(watch.view for watch in watches)}
        earlier, self._reported = self._reported, {}
        found: list[Change] = []

        def hides(name: str) -> bool:
            return all(each.hides(name) for each in views)

        def scan() -> None:
            found.extend(scanner.scan(hides))
            if watches and scanner.index.git.program:
                scanner.index.git.own(each.before for each in found if not hides(each.path))

        try:
            await offload(scan)
        finally:  # a scan tells of each change once, so pass it on even when cancelled
            for change in found:
                if rest := self._unreported(change, earlier.get(change.path)):
                    for watch in watches:
                        watch.add(rest, shared=len(watches) > 1)

    def _unreported(self, change: Change, earlier: Change | None) -> Change | None:
        """The part of a change that the reported writes do not explain."""
        meanwhile = self._reported.get(change.path)  # the scan saw it either before or after this
        if meanwhile and change.after != meanwhile.before:
            earlier = _then(earlier, self._reported.pop(change.path))
        if not earlier:
            return change
        if earlier.uncertain or (earlier.before != change.before and earlier.after != change.after):
            return _then(None, change, uncertain=True)
        if earlier.before != change.before:
            return Change(change.path, change.before, earlier.before)
        return (
            Change(change.path, earlier.after, change.after)
            if earlier.after != change.after
            else None
        )
