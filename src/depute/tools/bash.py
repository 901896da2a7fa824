"""Bash runs a command. BashOutput reads on in its output, or stops it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from depute.core.errors import ToolError
from depute.core.report import Command
from depute.core.text import printable
from depute.core.tool import Access, Action, Caller, Change, Intent, Outcome, Permit, Tool
from depute.tools.files.sight import versions_after

if TYPE_CHECKING:
    from depute.workspace.folder import Folder
    from depute.workspace.programs.job import Job

TIMEOUT = 120.0
MAX_TIMEOUT = 3600.0
PAGE = 24_000  # bytes of output in one result
MAX_BACKGROUND = 16  # for each run
REMEMBERED = 8  # ended commands whose output a run can still read
FIRST_WORDS = 0.3  # seconds for a background command to fail or say that it is up


class BashArguments(Struct):
    command: str
    timeout: Annotated[float, Meta(description="Seconds; 120 unless in the background")] = 0
    background: bool = False
    access: Annotated[
        Access | None,
        Meta(description="Asks the user. network: installs. host: no sandbox, e.g. git commit"),
    ] = None


class OutputArguments(Struct):
    id: int
    offset: int | None = None
    wait: Annotated[float, Meta(description="Seconds to wait for its end")] = 0
    stop: bool = False


class _Entry(Struct):
    job: "Job"
    seen: int = 0  # bytes of output that the model has been shown


class _Kept:
    """The commands that each run can still ask about."""

    def __init__(self, folder: "Folder") -> None:
        self._folder = folder
        self._runs: dict[str, dict[int, _Entry]] = {}

    def add(self, run: str, entry: _Entry) -> int:
        if self._forget not in (listeners := self._folder.shell.on_release):
            listeners.append(self._forget)
        entries = self._runs.setdefault(run, {})
        number = max(entries, default=0) + 1
        for old in [key for key, one in entries.items() if one.job.task.done()][:-REMEMBERED]:
            del entries[old]
        entries[number] = entry
        return number

    def get(self, run: str, number: int) -> _Entry:
        entries = self._runs.get(run, {})
        if number not in entries:
            known = ", ".join(map(str, entries)) or "none"
            raise ToolError(f"No command has id {number}; they end with their run. Known: {known}.")
        return entries[number]

    def running(self, run: str) -> int:
        return sum(not entry.job.task.done() for entry in self._runs.get(run, {}).values())

    def _forget(self, run: str) -> None:
        self._runs.pop(run, None)


class Bash(Tool[BashArguments]):
    name = "Bash"
    description = (
        "Run a bash command. Each starts afresh in the workspace, in a sandbox with no network. "
        "All it starts ends with it, so run servers with `background`."
    )
    arguments = BashArguments

    def __init__(self, folder: "Folder", kept: _Kept) -> None:
        self._folder = folder
        self._kept = kept

    def prepare(self, arguments: BashArguments, caller: Caller) -> Action:
        from depute.workspace.programs.shell import check_command

        command = arguments.command
        check_command(command)
        if not arguments.timeout >= 0:
            raise ToolError("`timeout` is a number of seconds, above zero.")
        if arguments.background and self._kept.running(caller.id) >= MAX_BACKGROUND:
            raise ToolError(f"{MAX_BACKGROUND} commands are running. Stop one with BashOutput.")
        access = arguments.access or "sandbox"
        intent = Intent(self.name, "command", command, command=command, access=access)
        return Action(intent, lambda permit: self._run(arguments, caller, permit), lambda: command)

    async def _run(self, arguments: BashArguments, caller: Caller, permit: Permit) -> Outcome:
        folder, background = self._folder, arguments.background
        changes: tuple[Change, ...] = ()
        detached = False  # the call has returned, and the command goes on

        @asynccontextmanager
        async def watched(job: "Job") -> AsyncIterator[None]:
            nonlocal changes
            watching = nullcontext() if permit.read_only else folder.changes.watch(caller.view)
            async with watching as watch:
                yield
            changes = watch.changes if watch else ()
            if detached:
                caller.account(changes, Command(job.command, job.exit_code))

        job = folder.shell.start(
            arguments.command,
            owner=caller.id,
            view=caller.view,
            read_only=permit.read_only,
            access=arguments.access or "sandbox",
            timeout=min(arguments.timeout, MAX_TIMEOUT) or (None if background else TIMEOUT),
            background=background,
            around=watched,
        )
        try:
            while background and not job.task.done() and not detached:
                started = job.started.is_set()
                await asyncio.wait([job.task], timeout=FIRST_WORDS if started else 0.02)
                detached = started and not job.task.done()
            if not detached:
                await asyncio.shield(job.task)
        except asyncio.CancelledError:
            try:
                await job.stop()
            finally:
                if changes:
                    caller.account(changes)
            raise

        entry = _Entry(job)
        number = self._kept.add(caller.id, entry) if detached or job.output.size > PAGE else 0
        if detached:
            return Outcome(_news(entry, number))
        command = Command(job.command, job.exit_code)
        text, versions = _news(entry, number), versions_after(changes, caller.versions)
        return Outcome(
            text, job.exit_code != 0, versions=versions, changes=changes, command=command
        )


class BashOutput(Tool[OutputArguments]):
    name = "BashOutput"
    description = "Read a command's new output, or from byte `offset`; or stop it."
    arguments = OutputArguments

    def __init__(self, kept: _Kept) -> None:
        self._kept = kept

    def prepare(self, arguments: OutputArguments, caller: Caller) -> Action:
        async def run(permit: Permit) -> Outcome:
            entry = self._kept.get(caller.id, arguments.id)
            job = entry.job
            if arguments.wait > 0:
                await asyncio.wait([job.task], timeout=min(arguments.wait, MAX_TIMEOUT))
            if arguments.stop:
                await job.stop()
            if arguments.offset is None:
                return Outcome(_news(entry, arguments.id))
            start = max(arguments.offset, 0)
            text, end = printable(job.output.read(start, start + PAGE)), start + PAGE
            more = f"[More from offset {end}, of {job.output.size}]"
            return Outcome(f"{text}\n{more if end < job.output.size else '[End of output]'}")

        return Action(Intent(self.name, "internal", str(arguments.id)), run)


def _news(entry: _Entry, number: int) -> str:
    """The output that the model has not seen, and how the command stands."""
    job, start = entry.job, entry.seen
    output = job.output
    entry.seen = output.size
    if output.size - start <= PAGE:
        text = output.read(start)
    else:
        cut, resume = start + PAGE // 3, output.size - PAGE * 2 // 3
        way = f"BashOutput(id={number}, offset={cut}) reads on"
        text = f"{output.read(start, cut)}\n[{resume - cut} bytes cut; {way}]\n"
        text += output.read(resume)
    notes = (f"[{note}]" for note in (_status(job, number), job.hint) if note)
    # A carriage return redraws a progress bar, and the model needs only its last state.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n"))
    return "\n".join([printable("\n".join(lines)), *notes]).lstrip("\n") or "[No output]"


def _status(job: "Job", number: int) -> str:
    if not job.task.done():
        return f"Running in the background with id {number}; BashOutput reads or stops it"
    if job.timed_out:
        return f"Timed out after {job.timeout:g} s and stopped. Raise `timeout` or use `background`"
    if job.flooded:
        return f"Stopped after {job.output.size >> 20} MiB of output. Send it to a file instead"
    if job.exit_code is None:
        return "Stopped"
    return f"Exit code {job.exit_code}" if job.exit_code or number else ""


def shell_tools(folder: "Folder") -> list[Tool[Any]]:
    kept = _Kept(folder)
    return [Bash(folder, kept), BashOutput(kept)]
