"""The worker's side of a handoff: pick a run up from the journal, and run the one loop on it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from contextvars import ContextVar
from typing import Any, cast

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.errors import Denied, JournalError, ToolError, UsageError
from depute.core.grant import Grant
from depute.core.tasks import to_the_end
from depute.core.tool import Intent
from depute.engine.approvals import Approvals
from depute.engine.halt import Halt, interrupted
from depute.engine.record import Record, replay
from depute.engine.run import Run
from depute.engine.tree import Tree
from depute.journal.shared import Pen, SharedJournal
from depute.policy.judge import Verdict
from depute.runtimes.remote import notes
from depute.runtimes.remote.checkpoints import Checkpoints, CheckpointWriter
from depute.runtimes.remote.live import Speaker
from depute.runtimes.remote.site import Site

SiteFor = Callable[[str, str], AbstractAsyncContextManager[Site]]  # by run and `Sent.setup`

# The visit that the current task works for. A site's outfit and purse serve many at once.
current: ContextVar["Visit"] = ContextVar("visit")


async def visit(
    journal: SharedJournal,
    worker: str,
    run: str,
    handoff: str,
    site_for: SiteFor,
) -> None:
    """Return once the handoff needs no more work. Raise if another worker should try."""
    if not (events := await journal.events(run)):
        raise JournalError(f"The database has no run {run}. Is it the one that the caller uses?")
    if not _due(events, handoff):
        return
    async with journal.lend(handoff, run, events[-1].seq) as pen:
        # No earlier worker can write now, so this is all that they did.
        if cast(ev.RunStarted, events[0]).spec.agent.can_spawn:
            below = await journal.events(run, below=True)
            events = [e for e in below if not e.run.startswith(f"{run}.0.")]  # the user's own
        else:
            events += await journal.events(run, after=events[-1].seq)
        if state := _due([event for event in events if event.run == run], handoff):
            async with pen.listening():
                await Visit(journal, worker, pen, state, events).make(site_for)


def _due(events: Sequence[ev.Event], handoff: str) -> notes.State | None:
    """The handoff's state, unless it or its run has ended."""
    marks = [event for event in events if isinstance(event, ev.RunStarted | ev.RunFinished)]
    state = notes.open_handoffs(events).get(marks[-1].run)
    is_open = state and state.sent.id == handoff and not state.returned
    return state if is_open and isinstance(marks[-1], ev.RunStarted) else None


class Visit:
    brief: notes.Brief
    run: Run

    def __init__(
        self,
        journal: SharedJournal,
        worker: str,
        pen: Pen,
        state: notes.State,
        past: list[ev.Event],
    ) -> None:
        self._journal, self.worker, self._pen, self.state = journal, worker, pen, state
        self._past, self._known = past, past[-1].seq
        self._record = cast(Record, replay(past))
        self._writer = CheckpointWriter(pen, worker)
        self._speaker = Speaker(journal.store, pen.session)
        self._tree: _WorkerTree | None = None
        self._answers: dict[str, asyncio.Future[str | None]] = {}
        self._warnings: list[str] = []

    async def make(self, site_for: SiteFor) -> None:
        state, run_id = self.state, self._record.spec.id
        current.set(self)
        self._pen.hear, self._pen.on_failure = self._hear, lambda _: self._halt(interrupted())
        if stop := state.stops.get(run_id):  # the caller has stopped waiting for a worker
            self._relay(notes.Returned(state.sent.id, stop))
            return
        self._relay(notes.Claimed(self.worker))
        async with AsyncExitStack() as exits:
            try:
                self._site = await exits.enter_async_context(site_for(run_id, state.sent.setup))
                await exits.enter_async_context(self._site.turn_of(run_id))
                await self._take_up(exits)
            except (UsageError, ToolError, OSError) as error:
                ending = notes.Ending(
                    "failed", f"Worker {self.worker} cannot run it: {error}", True
                )
                self._relay(notes.Returned(state.sent.id, ending))
                return
            await self._work()

    async def _take_up(self, exits: AsyncExitStack) -> None:
        site, state, record = self._site, self.state, self._record
        self.brief = brief = await site.parcels.get(state.sent.brief, notes.Brief)
        policy = site.outfit.policy_for(state.rules)
        tree = _WorkerTree(
            self,
            host=site.outfit,
            workspace=site.folder,
            grant=site.outfit.grant,
            policy=policy,
            limits=site.setup.limits,
            purse=site.purse,
            approvals=_FarApprovals(policy, None, lambda rules, always: None),
            journal=self._journal,
            writer=self._writer,
            publish=self._show,
            secrets=site.outfit.secrets,
        )
        tree.slots = site.slots
        # Its worktree and its check are the caller's, where its work is merged.
        record.spec = replace(record.spec, grant=brief.grant, isolation=None, check=None)
        record.evidence.versions = brief.versions | record.evidence.versions
        sent, name, view = state.sent, record.spec.id, policy.view(brief.grant)
        work = state.checkpoints.get(name, sent.work)
        folder = await exits.enter_async_context(site.folder_for(name, work, sent.writes, view))
        self.run = run = tree.attach_below(record, brief.parent)  # a model may be one of the files
        run.workspace, run.resuming = folder, True
        if sent.writes:
            self._writer.checkpoints = Checkpoints(run, work, view, site.parcels)
            await self._writer.checkpoints.restore(self._past)
        for event in self._past:
            if isinstance(event, ev.Prompted) and event.origin == "user":
                policy.note_urls(event.text)
        self._tree, self._past = tree, []

    async def _work(self) -> None:
        run, state = self.run, self.state
        await self._pen.committed()
        owner = cast("asyncio.Task[None]", run.tree.launch(run).owner)
        waiting: list[notes.Note] = [state.rules, *state.mail]
        waiting += [notes.Stop(*each) for each in state.stops.items()]
        for note in waiting:
            self._obey(note)
        try:
            await asyncio.wait([owner])
        except asyncio.CancelledError:
            # To the journal this is a death, which is what the next worker knows how to follow.
            self._pen.fail("The worker has let go of the run.")
            await to_the_end(owner)
            raise
        # Unlike a call, a hook or a command in the background does not say when it writes.
        hooks = hasattr(run, "kit") and run.kit.hooks
        if hooks or run.record.evidence.commands or run.record.reports:
            self._writer.save(run)
        ending = notes.Ending.of(run.ending or interrupted())
        if ending.error:
            where = f" (on worker {self.worker})" * (ending.status == "failed")
            ending = replace(ending, error=run.tree.clean(ending.error) + where)
        streamed = run.tree.clean("".join(run.streamed))
        self._relay(
            notes.Returned(state.sent.id, ending, run.output, streamed, tuple(self._warnings))
        )
        await self._writer.committed()
        await self._speaker.nudge()

    # Speaking with the caller

    def warn(self, run: Run, text: str) -> None:
        if (text := run.tree.clean(f"On worker {self.worker}: {text}")) not in self._warnings:
            self._warnings.append(text)
            run.log(ev.Notice(text=text))

    async def ask(self, question: notes.Question) -> str | None:
        """Why the caller says no, if it does."""
        future = self._answers[question.id] = asyncio.Future[str | None]()
        self._relay(question)
        try:
            return await future
        finally:
            del self._answers[question.id]

    def _show(self, event: ev.Event) -> None:
        """The caller knows the phase of the run that it handed off."""
        own_phase = isinstance(event, ev.Phase) and event.run == self.run.id
        if (run := self.run.tree.runs.get(event.run)) and not own_phase:
            self._speaker.say(event, run.record.turns)

    def _relay(self, note: notes.Note) -> None:
        spec = self._record.spec
        self._writer.append(notes.relayed(spec.id, spec.agent.name, note))

    def _hear(self, event: ev.Event) -> None:
        if event.seq <= self._known:
            return
        if isinstance(event, ev.Relayed):
            self.state.apply(note := notes.note_in(event))
            self._obey(note)
        elif isinstance(event, ev.Tainted):
            self._record.apply(event)

    def _obey(self, note: notes.Note) -> None:
        if not ((tree := self._tree) and self.run.owner):
            return  # `_work` finds it in the state
        match note:
            case notes.Rules():
                tree.policy.mode, tree.streaming = note.mode, note.streaming
                tree.policy.allow(note.allow)
            case notes.Mail(message=message) if (run := tree.runs.get(note.to)) and not run.ending:
                run.tell(message.text, message.origin, images=message.images, key=message.key)
            case notes.Stop() if run := tree.runs.get(note.run):
                run.stop(note.ending.halt)
            case notes.Answer() if (future := self._answers.get(note.id)) and not future.done():
                future.set_result(note.refusal)
            case notes.TakenBack():
                self._pen.fail("The caller has taken the run back.")

    def _halt(self, ending: Halt) -> None:
        if self._tree:
            self.run.stop(ending)


async def more_budget(meter: str, limit: float) -> bool:
    here = current.get()
    asked = notes.MoreBudget(Tree.new_id(), meter, limit)
    return here.state.rules.can_raise and await here.ask(asked) is None


class _WorkerTree(Tree):
    """The run that was handed off, and those that it starts."""

    def __init__(self, here: Visit, **parts: Any) -> None:
        super().__init__(**parts)
        self._here = here

    def attach_below(self, record: Record, above: ev.RunSpec | None) -> Run:
        """Its parent is here only to be looked at. Without its own model, it takes the parent's."""
        spec, parent = record.spec, None
        if above:
            with suppress(UsageError):
                parent = self.attach(Record(above), None)
            parent = parent or self.attach(Record(replace(above, model=spec.model)), None)
        try:
            return self.attach(record, parent)
        except UsageError as error:
            if not parent or record.turns:
                raise
            record.spec = replace(spec, model=parent.model.name, effort=parent.model.effort)
            run = self.attach(record, parent)
            note = f"Runs on {run.model.name} instead of {spec.model}. {error}"
            run.log(ev.Rerouted(model=run.model.name, effort=run.model.effort, note=note))
            return run

    def finish(self, run: Run, ending: Halt) -> None:
        if run is not self._here.run:  # which the caller ends, once it is checked and merged
            super().finish(run, ending)


class _FarApprovals(Approvals):
    async def ask(
        self,
        run: Run,
        grant: Grant,
        intent: Intent,
        verdict: Verdict,
        preview: Callable[[], str] | None,
    ) -> None:
        if not (here := current.get()).state.rules.can_ask:
            await super().ask(run, grant, intent, verdict, preview)  # which refuses, with a hint
        shown = run.tree.clean(preview() if preview else intent.command or intent.url)
        with run.clock_paused():
            run.leave_slot()
            refusal = await here.ask(notes.MayI(run.tree.new_id(), run.id, grant, intent, shown))
        if refusal is not None:
            raise Denied(refusal)
        await run.take_slot()
