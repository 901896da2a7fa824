"""A live run: its record, its place in the tree, its slot and its clock."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from depute.core import events as ev
from depute.core.agent import Task
from depute.core.grant import Grant
from depute.core.messages import Image, Usage
from depute.core.model import Model
from depute.core.report import Command, Report
from depute.core.tool import Change, Intent, Permit, View
from depute.core.workspace import Work, Workspace, Worktree
from depute.engine.clock import Clock
from depute.engine.halt import Halt
from depute.engine.host import Kit, Runtime
from depute.engine.prompt import BYTES_PER_TOKEN, Prompt
from depute.engine.purse import worst_case
from depute.engine.record import Record

if TYPE_CHECKING:
    from depute.engine.tree import Tree


class Run:
    """It is also the Caller that tools see, and the Listener that its model streams to."""

    kit: Kit  # set when its work begins
    elsewhere: Runtime | None = None  # has its work done on another machine
    contest: asyncio.Lock | None = None  # its children are attempts, and take this to land

    def __init__(
        self, tree: Tree, record: Record, parent: Run | None, grant: Grant, model: Model
    ) -> None:
        self.tree, self.record, self.parent = tree, record, parent
        self.id, self.name = record.spec.id, record.spec.agent.name
        self.grant, self.model = grant, model
        self.workspace: Workspace = self.outer_workspace
        self.window = 0
        self.prompt: Prompt | None = None
        self.streamed: list[str] = []  # the reply so far, kept in case the run is cut short
        self.thought = 0  # characters of thinking in that reply
        self.output: Any = None
        self.position = 0  # of the call that is being prepared
        self.children: dict[str, Run] = {}  # the live ones that its model started
        self.owed: tuple[Task, ...] = ()  # agents that the user named, and that must be called
        self.awaited = False  # a call will return its report, so no message needs to
        self.resuming = False  # it takes its unfinished children up again
        self.has_slot = parent is None  # the top run needs none
        self.clock = Clock(record.spec.timeout, self._time_out)
        self.owner: asyncio.Task[None] | None = None
        self.task: asyncio.Task[None] | None = None  # the owner, while it may be cancelled
        self.ending: Halt | None = None
        self.final: Report | None = None
        self._sleepers: list[asyncio.Future[None]] = []

    @property
    def spec(self) -> ev.RunSpec:
        return self.record.spec

    @property
    def report(self) -> Report | None:
        """None while it works. It stays the same though its record may be started again."""
        return self.final or self.record.report

    @property
    def outer_workspace(self) -> Workspace:
        """Where its dispatcher works."""
        return (
            self.parent.workspace if self.parent and not self.spec.direct else self.tree.workspace
        )

    async def branch(self, work: Work) -> Worktree:
        return await self.outer_workspace.branch(self.id, work, self.view)

    @property
    def outer_grant(self) -> Grant:
        return self.parent.grant if self.parent else self.tree.grant

    def ancestors(self) -> list[Run]:
        return [*self.parent.ancestors(), self.parent] if self.parent else []

    def terms(self) -> str:
        """For `core.inheritance.bequest`."""
        return self.tree.host.terms_of(self)

    # Recording

    def log(self, event: ev.Event) -> None:
        event.run, event.agent = self.id, self.name
        self.tree.writer.append(event)
        for message in self.record.apply(event):
            if self.prompt:
                self.prompt.add(message)

    def show(self, event: ev.Event) -> None:
        """Tell listeners of something that is not worth storing."""
        event.run, event.agent = self.id, self.name
        self.tree.publish(event)

    def tell(
        self,
        text: str,
        origin: Literal["user", "parent", "child", "harness"] = "harness",
        *,
        images: tuple[Image, ...] = (),
        child: str | None = None,
        key: str | None = None,
    ) -> None:
        """Send a message, which the run reads before its next turn."""
        if key in self.record.keys:
            return
        text = self.tree.clean(text)
        if origin == "user":
            self.tree.policy.note_urls(text)
        self.log(ev.Prompted(text=text, images=images, origin=origin, child=child, key=key))
        self.wake()

    def delta(self, text: str, thinking: bool = False) -> None:
        if thinking:
            self.thought += len(text)
        else:
            self.streamed.append(text)
        if self.tree.streaming:
            self.show(ev.Delta(text=text, thinking=thinking))

    def retrying(self, reason: str) -> None:
        if usage := self.broke_off():
            self.tree.purse.spend(usage)
        self.streamed.clear()
        self.log(ev.Notice(text=self.tree.clean(reason), retry=True))

    def broke_off(self) -> Usage | None:
        """Record an estimate for a reply that had begun, since its provider bills it."""
        written, self.thought = self.thought + sum(map(len, self.streamed)), 0
        if not (written and self.prompt):
            return None
        usage = worst_case(self.model, self.prompt.tokens, written // BYTES_PER_TOKEN)
        self.log(ev.Spent(usage=usage))
        return usage

    # What tools see

    @property
    def view(self) -> View:
        return self.tree.policy.view(self.grant)

    @property
    def sees_images(self) -> bool:
        return self.model.info.images

    @property
    def versions(self) -> dict[str, str]:
        return self.record.evidence.versions

    def account(self, changes: tuple[Change, ...], command: Command | None = None) -> None:
        self.log(ev.Accounted(changes=changes, command=command))

    async def permit(self, intent: Intent, preview: Callable[[], str] | None = None) -> Permit:
        from depute.engine.gate import authorise

        return await authorise(self, intent, preview)

    # Waiting

    async def take_slot(self) -> None:
        if self.has_slot:
            return
        slots = self.tree.slots
        if slots.locked():
            self.show(ev.Phase(phase="queued"))
            with self.clock_paused(ancestors=False):
                await slots.acquire()
        else:
            await slots.acquire()
        if self.has_slot:  # another of its calls got one first
            slots.release()
        self.has_slot = True
        self.show(ev.Phase(phase="running"))

    def leave_slot(self) -> None:
        """A run that waits holds no slot, or parents could starve their own children."""
        if self.has_slot and self.parent:
            self.has_slot = False
            self.tree.slots.release()

    @contextmanager
    def clock_paused(self, ancestors: bool = True) -> Iterator[None]:
        runs = [*self.ancestors(), self] if ancestors else [self]
        for run in runs:
            run.clock.pause()
        try:
            yield
        finally:
            for run in runs:
                run.clock.resume()

    def changed(self) -> asyncio.Future[None]:
        """Resolves at the next `wake`: a message came, a child ended, or this run did."""
        self._sleepers.append(future := asyncio.get_running_loop().create_future())
        return future

    def wake(self) -> None:
        while self._sleepers:
            if not (future := self._sleepers.pop()).done():
                future.set_result(None)

    async def idle(self) -> None:
        """Wait for a message or a background child."""
        self.leave_slot()
        self.show(ev.Phase(phase="waiting"))
        await self.changed()
        self.show(ev.Phase(phase="running"))

    async def start_owed(self) -> bool:
        owed, self.owed = self.owed, ()
        for position, task in enumerate(owed):
            await self.tree.spawn(self, f"{self.record.turns}.{position}", task)
        return bool(owed)

    async def wait(self) -> Report:
        while (report := self.report) is None:
            await self.changed()
        return report

    async def gone(self) -> None:
        """Wait until it has ended, and so has the request that was open for it."""
        await self.wait()
        if self.owner:
            await asyncio.wait([self.owner])

    # Ending

    def stop(self, ending: Halt) -> None:
        """End this run and everything below it."""
        if self.ending:
            return
        self.ending = ending
        self.stop_children(ending.resumable)
        if self.task:
            self.task.cancel()

    def stop_children(self, resumable: bool) -> None:
        for child in self.children.values():
            reason = "Interrupted." if resumable else "Its parent ended."
            child.stop(Halt("cancelled", reason, resumable))

    def _time_out(self) -> None:
        reason = f"Stopped at the time limit of {self.spec.timeout:g} s (timeout, --timeout)."
        self.stop(Halt("timed_out", reason))
