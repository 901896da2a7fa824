"""Runs commands in a folder: in the sandbox where there is one, and never past their run's end."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from depute.core.errors import ToolError
from depute.core.tasks import to_the_end
from depute.core.tool import Access, View
from depute.workspace.programs.job import Job
from depute.workspace.programs.process import installed, without
from depute.workspace.sandbox import sandbox_problem
from depute.workspace.sandbox.enclosure import Enclosure, Launch
from depute.workspace.sandbox.hints import explain
from depute.workspace.sandbox.plan import Site
from depute.workspace.sandbox.repository import disarmed
from depute.workspace.threads import offload

MAX_COMMAND = 120_000  # bytes; Linux takes 128 KiB in one argument
# Nobody is there to page, edit or type a password.
_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",
}

Around = Callable[[Job], AbstractAsyncContextManager[object]]


class Completed(Struct, frozen=True):
    exit_code: int | None  # None: it was stopped
    output: str
    timed_out: bool


class Shell:
    def __init__(self, site: Site, store: Path, hidden_variables: Collection[str]) -> None:
        self._config = site.config.sandbox
        self.env = {"PATH": os.defpath} | without(site.env, hidden_variables) | _UNATTENDED
        self._jobs: dict[str, set[Job]] = {}
        self.enclosure = Enclosure(replace(site, env=self.env), store)
        self.on_release: list[Callable[[str], object]] = []

    @property
    def sandboxed(self) -> bool:
        """Whether depute's own sandbox is in use."""
        config, workspace = self._config, self.enclosure.planner.workspace
        return config.kind == "auto" and not sandbox_problem(config, self.env, workspace)

    async def run(
        self,
        command: str,
        *,
        owner: str,
        view: View,
        read_only: bool = False,
        access: Access = "sandbox",
        timeout: float,
    ) -> Completed:
        job = self.start(
            command, owner=owner, view=view, read_only=read_only, access=access, timeout=timeout
        )
        await self.finish(job)
        output = job.output.read() + (job.hint and f"\n[{job.hint}]")
        return Completed(job.exit_code, output, job.timed_out)

    def start(
        self,
        command: str,
        *,
        owner: str,
        view: View,
        read_only: bool = False,
        access: Access = "sandbox",
        timeout: float | None,
        background: bool = False,
        around: Around = nullcontext,
    ) -> Job:
        """`around` is entered before the command starts, and left once all of it has ended."""
        check_command(command)
        job = Job(command, timeout)

        async def live() -> None:
            launching = self._launch(command, owner, view, read_only, access, background)
            async with around(job), launching as launch:
                await job.execute(launch)
                # A pipeline or a list may end well although a part of it failed.
                doubtful = job.exit_code or (not read_only and set(command) & set("|;\n"))
                if launch.layout and doubtful:
                    ending = job.output.read(max(job.output.size - 20_000, 0))
                    job.hint = explain(command, ending, launch.layout, read_only)

        jobs = self._jobs.setdefault(owner, set())
        jobs.add(job)
        job.task = asyncio.create_task(live())
        job.task.add_done_callback(lambda _: jobs.discard(job))
        return job

    async def finish(self, job: Job) -> None:
        """Wait for its end. If the caller is cancelled, the command ends first."""
        try:
            await asyncio.shield(job.task)
        except asyncio.CancelledError:
            await job.stop()
            raise

    async def release(self, owner: str) -> None:
        """End a run's commands, and drop its temp folder and loopback, even if cancelled."""
        await to_the_end(self._release(owner))

    async def _release(self, owner: str) -> None:
        await asyncio.gather(*(job.stop() for job in self._jobs.pop(owner, ())))
        await self.enclosure.release(owner)
        for forget in self.on_release:
            forget(owner)

    @asynccontextmanager
    async def _launch(
        self, command: str, owner: str, view: View, read_only: bool, access: Access, serves: bool
    ) -> AsyncIterator[Launch]:
        planner = self.enclosure.planner
        argv = [installed("bash", self.env, planner.workspace) or "/bin/sh", "-c", command]
        if self.sandboxed and (read_only or access != "host"):
            network = not read_only and (access == "network" or self._config.network)
            async with self.enclosure.wrap(
                argv, owner=owner, view=view, read_only=read_only, network=network, serves=serves
            ) as launch:
                yield launch
            return
        env = self.env | {"PWD": planner.root}
        if read_only:
            found = await offload(planner.survey, view, planner.root)
            nested = [f"{planner.root}/{one.path}" for one in found if one.path.endswith("/.git")]
            folders = [planner.root, *map(os.path.dirname, nested)]
            env |= await disarmed(env, planner.workspace, folders)
        yield Launch(argv, planner.root, env)


def check_command(command: str) -> None:
    if not command.strip():
        raise ToolError("The command is empty.")
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    if len(command.encode()) > MAX_COMMAND:
        raise ToolError(f"A command is at most {MAX_COMMAND:,} bytes. Write it to a file first.")
