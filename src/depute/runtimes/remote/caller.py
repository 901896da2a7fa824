"""The caller's tree. Its runs mirror what workers record, so nothing else sees the distance."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol, cast

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.agent import Task
from depute.core.grant import Grant
from depute.core.messages import Image
from depute.core.model import Model
from depute.core.workspace import Work, Worktree
from depute.engine.halt import Halt
from depute.engine.host import Kit
from depute.engine.record import Record
from depute.engine.run import Run
from depute.engine.tree import Tree
from depute.journal.shared import Pen, SharedJournal
from depute.policy.grants import is_read_only, why_not_named
from depute.runtimes.remote import notes
from depute.runtimes.remote.handoff import hand_off
from depute.runtimes.remote.landing import Landing
from depute.runtimes.remote.live import Hearer
from depute.runtimes.remote.lookout import Lookout
from depute.runtimes.remote.parcels import Parcels, Snapshots
from depute.runtimes.remote.purse import SharedPurse
from depute.runtimes.remote.temporal import Scheduler
from depute.workspace.folder import Folder

_WRITERS = ("Edit", "Write", "Move", "Delete", "Bash")


class Sender(Protocol):
    """What only the caller's settings can tell."""

    scheduler: Scheduler
    parcels: Parcels

    @property
    def setup(self) -> notes.Setup: ...

    def why_local(self, spec: ev.RunSpec) -> str | None:
        """Why a run needs the caller's own machine."""

    async def kit(self, run: Run) -> Kit: ...

    def stand_in(self, model: Model) -> Model:
        """A model that needs no server here."""

    def warn(self, text: str) -> None: ...


class FarRun(Run):
    """A run whose work a worker does, or one that such a run has started there."""

    tree: CallerTree
    root: FarRun  # the one that was handed off

    def relay(self, note: notes.Note) -> None:
        self.root.log(notes.relayed("", "", note))
        notes.advance(self.tree.handoffs, self.root.id, note)

    def tell(
        self,
        text: str,
        origin: Literal["user", "parent", "child", "harness"] = "harness",
        *,
        images: tuple[Image, ...] = (),
        child: str | None = None,
        key: str | None = None,
    ) -> None:
        """While it is away, only its worker knows where in the conversation a message falls."""
        if self.root.id not in self.tree.handoffs:
            super().tell(text, origin, images=images, child=child, key=key)
        elif key not in self.record.keys:
            key = key or f"mail:{self.tree.new_id()}"
            message = ev.Prompted(text=self.tree.clean(text), images=images, origin=origin, key=key)
            self.relay(notes.Mail(self.id, message))

    async def branch(self, work: Work) -> Worktree:
        if self.record.turns:  # its earlier work is looked at before it is sent
            return await super().branch(work)
        return Landing(cast(Folder, self.outer_workspace).workspace, self.id, work, self.view)

    def stop(self, ending: Halt) -> None:
        if self.root is self:
            super().stop(ending)
        elif not (self.ending or self.root.ending):
            self.ending = ending
            self.relay(notes.Stop(self.id, notes.Ending.of(ending)))

    async def take_slot(self) -> None:
        if self.root is self:
            await super().take_slot()


class CallerTree(Tree):
    journal: SharedJournal
    writer: Pen
    purse: SharedPurse

    def __init__(self, sender: Sender, past: Sequence[ev.Event], **parts: Any) -> None:
        super().__init__(**parts)
        self.sender = sender
        self.handoffs = notes.open_handoffs(past)
        self._known = past[-1].seq if past else 0  # what the records were replayed from
        self._records: dict[str, Record] = {}  # that a worker may add to
        self._live_events = Hearer(self._turns_of, self.publish, self.writer.look)
        self.lookout = Lookout(sender.scheduler, sender.warn, self._any_taken)
        self.snapshots = Snapshots()

    @property
    def rules(self) -> notes.Rules:
        people = self.approvals.possible, self.purse.can_raise, self.streaming
        return notes.Rules(self.policy.mode, self.policy.allowed, *people)

    def share_rules(self) -> None:
        """Pass a change, such as of the mode or of the allow rules, on to the workers."""
        for run_id, state in self.handoffs.items():
            if state.rules != self.rules and isinstance(run := self.runs.get(run_id), FarRun):
                run.relay(self.rules)

    def specify(self, run_id: str, task: Task, grant: Grant, inherited: Model) -> ev.RunSpec:
        return self._placed(super().specify(run_id, task, grant, inherited))

    def restart(self, record: Record, parent: Run | None, spec: ev.RunSpec) -> Run:
        return super().restart(record, parent, self._placed(spec))

    def attach(self, record: Record, parent: Run | None) -> Run:
        self.writer.hear, self.writer.on_failure = self._hear, lambda _: self._wake_all()
        self.journal.store.hearers[self.writer.session] = self._live_events.hear
        self._records |= {each.spec.id: each for each in _unfinished(record)}
        run, spec = super().attach(record, parent), record.spec
        # A run that began here, before the session had workers, has its edits in this folder.
        in_place = may_write(spec.grant) and not spec.isolation
        if not spec.grant.depth or in_place or self.sender.why_local(spec):
            return run
        far = FarRun(self, record, parent, run.grant, self.sender.stand_in(run.model))
        far.root, far.elsewhere = far, hand_off
        return far

    def finish(self, run: Run, ending: Halt) -> None:
        super().finish(run, ending)
        if run.id not in self.handoffs:
            self._records.pop(run.id, None)

    def mirror(self, run: FarRun) -> Callable[[], None]:
        """Show the runs that its worker has started, until the returned function is called."""
        for record in _unfinished(run.record):
            if record is not run.record and not record.ended:
                self._shadow(record)

        def forget() -> None:
            for record in _unfinished(run.record):
                shadow = self.runs.get(record.spec.id)
                if isinstance(shadow, FarRun) and shadow is not run and shadow.root is run:
                    del self.runs[shadow.id]

        return forget

    def _placed(self, spec: ev.RunSpec) -> ev.RunSpec:
        if not spec.grant.depth:
            return spec
        if reason := self.sender.why_local(spec):
            note = f"Runs with the caller and not on a worker, since {reason}."
            return spec if note in spec.notes else replace(spec, notes=(*spec.notes, note))
        return replace(spec, isolation="worktree") if may_write(spec.grant) else spec

    def _shadow(self, record: Record) -> None:
        parent = self.runs.get(record.spec.parent or "")
        if isinstance(parent, FarRun) and not record.spec.direct:
            run = FarRun(self, record, parent, record.spec.grant, parent.model)
            run.root, self.runs[run.id] = parent.root, run
            if kit := getattr(parent, "kit", None):  # by which `Child.status` knows that it runs
                run.kit = kit

    def _any_taken(self) -> bool:
        return any(state.worker for state in self.handoffs.values())

    def _wake_all(self) -> None:
        for run in self.runs.values():
            run.wake()

    def _turns_of(self, run: str) -> int | None:
        return self.runs[run].record.turns if run in self.runs else None

    def _hear(self, event: ev.Event) -> None:
        """Take in what a worker recorded."""
        if event.seq <= self._known:
            return
        if isinstance(event, ev.RunStarted):
            parent = self._records.get(event.spec.parent or "")
            self._shadow(self._records.setdefault(event.run, Record(event.spec, parent)))
        if record := self._records.get(event.run):
            record.apply(event)
        run = self.runs.get(event.run)
        if isinstance(event, ev.Replied):  # once it has been published
            asyncio.get_running_loop().call_soon(self._live_events.pass_on)
        if isinstance(event, ev.Relayed):
            notes.advance(self.handoffs, event.run, notes.note_in(event))
        elif isinstance(event, ev.RunFinished):
            self.runs.pop(event.run, None)
            if not event.resumable:
                self._records.pop(event.run, None)
            elif event.report.status == "over_budget":
                self.purse.exhausted = event.report.error
        else:
            return
        if isinstance(run, FarRun):
            run.wake()
            run.root.wake()


def may_write(grant: Grant) -> bool:
    """Whether it, or any run that it starts, can change files."""
    whole = replace(grant, withheld=())
    return not is_read_only(grant) and not all(why_not_named(whole, tool) for tool in _WRITERS)


def _unfinished(record: Record) -> Iterator[Record]:
    yield record
    for child in record.unfinished.values():
        yield from _unfinished(child)
