"""Grep and Glob: a page of results, in order of path."""

import asyncio
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta, Struct, ValidationError, field, json

from depute.core.errors import ToolError
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Place, Shown
from depute.tools.files.base import FileTool, missing, sayable

if TYPE_CHECKING:
    from depute.workspace.matching import Pattern

A = TypeVar("A")

PAGE_RESULTS = 200
PAGE_CHARACTERS = 20_000
MAX_PATTERN = 10_000
MAX_CONTEXT = 20
MAX_SLOW_FILES = 3
MAX_OFFSET = 10_000_000
NOTHING = "No matches. (What .gitignore lists is searched only when given as `path`.)"


class _Search(FileTool[A]):
    def _start(self, pattern: str, path: str, offset: int) -> Place:
        if not 0 < len(pattern) <= MAX_PATTERN:
            raise ToolError(f"{self.name} needs a pattern of 1 to {MAX_PATTERN:,} characters.")
        if not 0 <= offset <= MAX_OFFSET:
            raise ToolError(f"`offset` must be from 0 to {MAX_OFFSET:,}.")
        return self.locate(path)

    async def _files(
        self, place: Place, globs: list[str], caller: Caller, pattern: "Pattern | None" = None
    ) -> Iterator[tuple[str, str]]:
        from depute.workspace.globs import Globs
        from depute.workspace.search import find_files

        if place.name != "." and caller.view.hides(place.name):
            raise ToolError(f"{place.name} is secret or denied, so it is not searched.")
        if not os.path.exists(place.real):
            raise missing(place, caller.view)
        if not os.path.isdir(place.real):
            return iter([(place.name, place.real)])
        arguments = pattern.ripgrep_arguments if pattern else ()
        guard, env = self.folder.guard, self.folder.env
        return await find_files(guard, place, Globs(*globs), caller.view, env, arguments)


class GrepArguments(Struct):
    pattern: str
    path: str | None = None
    glob: Annotated[str | None, Meta(description="Only such files, e.g. *.{ts,tsx}")] = None
    ignore_case: bool = False
    context: Annotated[int, Meta(description="Lines around each match")] = 0
    files_only: bool = False
    offset: int = 0


class _Habits(Struct):
    """Arguments that models bring from other tools. Ignoring them would change the answer."""

    ignore_case: bool | None = field(default=None, name="-i")
    around: int | None = field(default=None, name="-C")
    after: int | None = field(default=None, name="-A")
    before: int | None = field(default=None, name="-B")
    output_mode: str | None = None
    include: str | None = None


class Grep(_Search[GrepArguments]):
    name = "Grep"
    description = "Find lines that match a regular expression. Gives `path:line:text`."
    arguments = GrepArguments

    def parse(self, text: str) -> GrepArguments:
        arguments = super().parse(text)
        with suppress(ValidationError):
            habits = json.decode(text, type=_Habits, strict=False)
            arguments.ignore_case |= bool(habits.ignore_case)
            arguments.files_only |= habits.output_mode == "files_with_matches"
            arguments.glob = arguments.glob or habits.include
            contexts = arguments.context, habits.around, habits.after, habits.before
            arguments.context = max(lines or 0 for lines in contexts)
        return arguments

    def prepare(self, arguments: GrepArguments, caller: Caller) -> Action:
        path = arguments.path or "."
        place = self._start(arguments.pattern, path, arguments.offset)
        if len(arguments.glob or "") > MAX_PATTERN:
            raise ToolError(f"`glob` may have at most {MAX_PATTERN:,} characters.")
        # Models also write several globs, apart by commas or spaces.
        globs = re.findall(r"(?:\{[^{}]*\}|[^\s,])+", arguments.glob or "")
        if place.name != ".":  # a glob may start from the workspace as well as from `path`
            globs += [g.replace(f"{place.name}/", "/", 1) for g in globs if f"{place.name}/" in g]
        if len(globs) > 1 and not all("*" in glob or glob[0] == "!" for glob in globs):
            globs.append(arguments.glob or "")

        async def run(permit: Permit) -> Outcome:
            from depute.workspace.matching import Pattern

            self.confirm(path, place)
            pattern = Pattern(arguments.pattern, arguments.ignore_case)
            files = await self._files(place, globs, caller, pattern)
            scan = _Scan(pattern, arguments)
            try:
                return await asyncio.to_thread(scan.page, files)
            finally:
                scan.deadline = 0  # if this call was cancelled, the thread stops too

        return Action(Intent(self.name, "read", arguments.pattern, (place,)), run)


class _Scan:
    """Reads files in order, only until the page is full."""

    def __init__(self, pattern: "Pattern", arguments: GrepArguments) -> None:
        from depute.workspace.search import TIME_LIMIT

        self.deadline = time.monotonic() + TIME_LIMIT
        self._pattern, self._arguments = pattern, arguments
        self._slow: list[str] = []

    def page(self, files: Iterator[tuple[str, str]]) -> Outcome:
        offset, files_only = self._arguments.offset, self._arguments.files_only
        page: list[str] = []
        shown: list[Shown] = []
        room, failed = PAGE_CHARACTERS, False
        try:
            for name, number, line, matched in islice(self._lines(files), offset, None):
                if room < 0 or len(page) == PAGE_RESULTS:
                    page.append(f"[More: offset={offset + len(page)}, or narrow the search]")
                    break
                mark = ":" if matched else "-"
                page.append(name if files_only else f"{name}{mark}{number}{mark}{line}")
                room -= len(page[-1])
                if not files_only:
                    joins = shown and (shown[-1].path, shown[-1].last) == (name, number - 1)
                    shown.append(Shown(name, shown.pop().first if joins else number, number))
        except TimeoutError:
            failed = True
            page.append("[Stopped, as it took too long. Simplify the pattern or narrow `path`.]")
        if self._slow and not failed:
            page.append(f"[The pattern took too long in {', '.join(self._slow)}: not all searched]")
        return Outcome("\n".join(page) or _nothing(offset), failed, shown=tuple(shown))

    def _lines(self, files: Iterator[tuple[str, str]]) -> Iterator[tuple[str, int, str, bool]]:
        files_only = self._arguments.files_only
        context = 0 if files_only else max(0, min(self._arguments.context, MAX_CONTEXT))
        for name, real in files:
            try:
                lines = self._pattern.lines(real, context, lambda: time.monotonic() > self.deadline)
                for found in islice(lines, 1 if files_only else None):
                    yield sayable(name), *found
            except TimeoutError:  # one minified file should not spoil a search
                self._slow.append(sayable(name))
                if len(self._slow) == MAX_SLOW_FILES or time.monotonic() > self.deadline:
                    raise
            except OSError:
                continue  # it has gone, or cannot be read


class GlobArguments(Struct):
    pattern: str
    path: str | None = None
    offset: int = 0


class Glob(_Search[GlobArguments]):
    name = "Glob"
    description = "List files by a pattern such as src/**/*.py. With no slash, at any depth."
    arguments = GlobArguments

    def prepare(self, arguments: GlobArguments, caller: Caller) -> Action:
        from depute.workspace.globs import split_folder

        folder, glob = split_folder(arguments.pattern)
        path = os.path.join(arguments.path or "", folder) if folder[:1] != "~" else folder
        path, offset = path or ".", arguments.offset
        place = self._start(arguments.pattern, path, offset)

        async def run(permit: Permit) -> Outcome:
            self.confirm(path, place)
            files = await self._files(place, [glob], caller)
            found = await asyncio.to_thread(list, islice(files, offset, offset + PAGE_RESULTS + 1))
            page = [sayable(name) for name, _ in found[:PAGE_RESULTS]]
            if len(found) > PAGE_RESULTS:
                page.append(f"[More: offset={offset + PAGE_RESULTS}, or narrow the pattern]")
            return Outcome("\n".join(page) or _nothing(offset))

        return Action(Intent(self.name, "read", arguments.pattern, (place,)), run)


def _nothing(offset: int) -> str:
    return "No more matches." if offset else NOTHING
