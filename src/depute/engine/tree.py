"""The run tree of one session: it starts runs, owns them, and records how they end."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.agent import DEFAULT_MAX_TURNS, DEFAULT_TIMEOUT, AgentSpec, Task
from depute.core.config import Limits
from depute.core.errors import DeputeError, ToolError
from depute.core.grant import Grant
from depute.core.inheritance import bequest
from depute.core.journal import Journal, Writer
from depute.core.model import Model
from depute.core.report import Report
from depute.core.text import one_line
from depute.core.workspace import Workspace
from depute.engine.approvals import Approvals
from depute.engine.calls import close_calls
from depute.engine.delivery.deliver import deliver
from depute.engine.digest import digest
from depute.engine.halt import Halt, interrupted
from depute.engine.host import Host
from depute.engine.purse import Purse
from depute.engine.receipt import check_citations
from depute.engine.record import Record, replay
from depute.engine.run import Run
from depute.policy.grants import child_grant
from depute.policy.judge import Policy

if TYPE_CHECKING:
    from depute.engine.delivery.merge_queue import MergeQueue
    from depute.engine.mapping import Map

REPORT_TOKENS = 400  # the least of each report that the main agent must afford to read
SHORTEST_SECRET = 8  # anything shorter is a placeholder, and would match ordinary text


class Tree:
    def __init__(
        self,
        *,
        host: Host,
        workspace: Workspace,
        grant: Grant,
        policy: Policy,
        limits: Limits,
        purse: Purse,
        approvals: Approvals,
        journal: Journal,
        writer: Writer,
        publish: Callable[[ev.Event], None],
        secrets: Sequence[str],
    ) -> None:
        self.host, self.workspace, self.grant = host, workspace, grant
        self.policy, self.limits, self.purse, self.approvals = policy, limits, purse, approvals
        self.journal, self.writer, self.publish = journal, writer, publish
        self.slots = asyncio.Semaphore(limits.max_parallel)
        self.check_slots = asyncio.Semaphore(limits.max_checks)
        self.merge_queues: dict[Workspace, MergeQueue] = {}
        self.runs: dict[str, Run] = {}  # the live ones
        self.maps: dict[str, Map] = {}  # likewise
        # By output schema: a type's own checks, which a schema cannot hold. They raise ValueError.
        self.validators: dict[str, Callable[[object], object]] = {}
        self.streaming = False  # somebody listens to deltas
        self._secrets = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]

    @staticmethod
    def new_id() -> str:
        return os.urandom(5).hex()

    def clean(self, text: str) -> str:
        """Text that is fit to store and send: valid Unicode, with no provider key in it."""
        if not text.isascii():
            text = text.encode(errors="replace").decode()
        for secret in self._secrets:
            text = text.replace(secret, "[key hidden]")
        return text

    # Starting

    def specify(self, run_id: str, task: Task, grant: Grant, inherited: Model) -> ev.RunSpec:
        """Freeze a subagent's terms. `grant` and `inherited` are its dispatcher's."""
        agent = task.agent
        model, note = self._model_for(agent, bool(task.fork), inherited)
        return ev.RunSpec(
            id=run_id,
            agent=agent,
            description=self.clean(task.description or one_line(task.prompt, 60)),
            grant=child_grant(grant, agent),
            model=model.name,
            effort=model.effort,
            background=bool(task.background),
            isolation=task.isolation or agent.isolation,
            check=task.check or agent.check,
            attempts=task.attempts,
            output_schema=task.output_schema,
            item=task.item,
            notes=(note,) if note else (),
            **self._limits_for(agent),
        )

    def respecify(self, record: Record, inherited: Model | None) -> None:
        """Put a stopped subagent and its unfinished children under the limits that hold now.

        With `inherited`, its dispatcher's model, their own models are chosen again too.
        """
        spec = replace(record.spec, **self._limits_for(record.spec.agent))
        if inherited:
            inherited, note = self._model_for(spec.agent, spec.fork_at is not None, inherited)
            notes = (note,) if note else ()
            spec = replace(spec, model=inherited.name, effort=inherited.effort, notes=notes)
        record.spec = spec
        for child in record.unfinished.values():
            self.respecify(child, inherited)

    def _model_for(
        self, agent: AgentSpec, fork: bool, inherited: Model
    ) -> tuple[Model, str | None]:
        shared = fork and agent.runtime == "native"
        return (inherited, None) if shared else self.host.choose_model(agent, inherited)

    def _limits_for(self, agent: AgentSpec) -> dict[str, Any]:
        timeouts = filter(None, (agent.timeout, self.limits.timeout))
        return {
            "max_turns": agent.max_turns or self.limits.max_turns or DEFAULT_MAX_TURNS,
            "timeout": min(timeouts, default=DEFAULT_TIMEOUT),
        }

    async def spawn(self, parent: Run, key: str, task: Task, direct: bool = False) -> Run | Report:
        """Start the child `PARENT.KEY`, or find it if a replay has been here before.

        Raises Halt when the budget has no room for another agent.
        """
        run_id = f"{parent.id}.{key}"
        if known := self.runs.get(run_id) or parent.record.reports.get(run_id):
            return known
        await self.purse.make_room(1)
        if parent.ending and not direct:
            raise parent.ending
        if task.fork is None and task.agent.fork:
            task = replace(task, fork=True)
        spec = replace(
            self.specify(run_id, task, parent.grant, parent.model),
            parent=parent.id,
            direct=direct,
            fork_at=parent.record.turns if task.fork else None,
            untrusted=parent.record.evidence.untrusted and (bool(task.fork) or not direct),
        )
        self.purse.count_agent()
        if not parent.parent and parent.prompt:
            reports = REPORT_TOKENS * (len(parent.children) + 1)
            self.purse.keep_for_answer(parent.model, parent.prompt.billed_tokens + reports)
        parent.owed = tuple(owed for owed in parent.owed if owed.agent != task.agent)
        run = self.attach(Record(spec, parent.record), parent)
        run.log(ev.RunStarted(spec=spec))
        run.tell(briefing(task), "user" if direct else "parent")
        return self.launch(run)

    def attach(self, record: Record, parent: Run | None) -> Run:
        """A run for a record, under every restriction that its dispatcher has gained since."""
        spec = record.spec
        outer = parent.grant if parent else self.grant
        grant = spec.grant
        if added := tuple(layer for layer in outer.layers if layer not in grant.layers):
            grant = replace(grant, layers=added + grant.layers)
        return Run(self, record, parent, grant, self.host.model(spec.model, spec.effort))

    def launch(self, run: Run) -> Run:
        self.runs[run.id] = run
        if run.parent and not run.spec.direct:
            run.parent.children[run.id] = run
        # `run.task` is set from inside, since a task cancelled before its first step never runs.
        # Not create_task: a host's eager factory would run it before it has its message.
        run.owner = asyncio.Task(self._live(run))
        return run

    def resume(self, record: Record, parent: Run | None) -> Run:
        """Carry on a run that a crash, an interruption or the budget stopped."""
        run = self.attach(record, parent)
        run.resuming = True
        if record.ended:
            run.log(ev.RunStarted(spec=record.spec))
        return self.launch(run)

    def resume_children(self, run: Run) -> None:
        if not run.parent and (reply := run.record.last_reply):
            self.purse.keep_for_answer(run.model, reply.usage.tokens)
        for record in list(run.record.unfinished.values()):
            if not record.spec.direct and record.spec.id not in self.runs:
                self.resume(record, run)

    def restart(self, record: Record, parent: Run | None, spec: ev.RunSpec) -> Run:
        """Ready a run for a new message. What it left unfinished stays unfinished."""
        record.spec = spec
        run = self.attach(record, parent)
        for child in list(record.unfinished.values()):
            self._abandon(child, run)
        run.log(ev.RunStarted(spec=spec))
        for map_id in list(record.open_maps):
            run.log(ev.Closed(id=map_id))
        close_calls(run)
        return run

    def _abandon(self, record: Record, parent: Run) -> None:
        spec = record.spec
        if spec.id in self.runs:
            return
        if record.ended:
            parent.log(ev.Closed(id=spec.id))
        else:
            run = Run(self, record, parent, spec.grant, parent.model)
            for child in list(record.unfinished.values()):
                self._abandon(child, run)
            run.awaited = True
            self.finish(run, Halt("cancelled", "Interrupted."))
        report = parent.record.reports[spec.id]
        accounted_for = spec.direct or spec.item is not None or parent.record.awaits(spec.id)
        if report.status == "cancelled" and not accounted_for:
            parent.tell(digest(report), "child", child=spec.id)

    async def recall(self, parent: Run, run_id: str) -> Record:
        """The record of a child that has ended."""
        await self.writer.committed()
        if not (record := replay(await self.journal.events(run_id, below=True))):
            raise ToolError(f"There is no subagent {run_id}.")
        record.parent = parent.record
        return record

    async def follow_up(
        self, parent: Run, run_id: str, message: str, key: str | None = None
    ) -> Run | Report:
        """Send a message to a child. One that has ended starts again, with its history."""
        if run_id not in self.runs:
            record = await self.recall(parent, run_id)
            if key in record.keys and (report := record.report):
                return report
            if run_id not in self.runs:
                self.launch(self.restart(record, parent, record.spec))
        run = self.runs[run_id]
        if run.ending:  # too late to steer it
            await run.wait()
            return await self.follow_up(parent, run_id, message, key)
        if parent.record.evidence.untrusted and not run.record.evidence.untrusted:
            run.log(ev.Tainted())
        run.tell(message, "user" if key is None else "parent", key=key)
        return run

    # Ending

    async def collect(self, parent: Run, child: Run | Report) -> Report | None:
        """Wait for a report that a call will return. None: the child moved to the background."""
        if isinstance(child, Run):
            child.awaited = True
            parent.leave_slot()
            while child.awaited and not child.report:
                await child.changed()
            if not (report := child.report):
                return None
            child = report
        # After a follow-up, the waiting message may hold an earlier report, which is still news.
        waiting = parent.record.message_from(child.id)
        if waiting and waiting.text == self.clean(digest(child)):
            parent.log(ev.Collected(child=child.id))
        return child

    async def _live(self, run: Run) -> None:
        run.task = asyncio.current_task()
        bequest.set(run.terms)
        try:
            if run.ending:
                raise run.ending
            await self.writer.committed()
            await run.model.ready()
            run.window = run.model.info.context_window
            run.clock.resume()
            await deliver(run)
            ending = Halt("completed")
            if not run.parent and self.purse.exhausted:
                ending = Halt("over_budget", self.purse.exhausted, resumable=True)
        except Halt as halt:
            ending = halt
        except asyncio.CancelledError:
            ending = interrupted()
        except Exception as error:
            known = isinstance(error, DeputeError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            ending = Halt("failed", reason, resumable=run.parent is None)
        run.ending = ending = ending if ending.status == "completed" else run.ending or ending
        run.task = None
        run.clock.stop()
        run.leave_slot()
        while run.children:
            await run.changed()
        self.finish(run, ending)

    def finish(self, run: Run, ending: Halt) -> None:
        record, spec = run.record, run.spec
        if not ending.resumable:
            close_calls(run)
        text = "\n\n".join(filter(None, (record.text, "".join(run.streamed))))
        citations = check_citations(text, record.evidence.seen, run.workspace, run.view.hides)
        report = Report(
            id=run.id,
            agent=run.name,
            model=spec.model,
            status=ending.status,
            description=spec.description,
            item=spec.item,
            text=self.clean(text),
            output=run.output,
            error=ending.error and self.clean(ending.error),
            turns=record.turns,
            usage=record.usage,
            receipt=record.evidence.receipt(citations, spec.notes),
        )
        run.log(ev.RunFinished(report=report, resumable=ending.resumable))
        if run.parent or run.owner:  # nobody awaits a top run that only stands over its children
            run.final = record.report
        ending.__traceback__ = run.prompt = None
        self.runs.pop(run.id, None)
        run.wake()
        if (parent := run.parent) and not spec.direct:
            parent.children.pop(run.id, None)
            carries_on = ending.resumable and ending.status == "cancelled"
            if not run.awaited and not carries_on:
                # In the same commit as the ending, so that no crash can lose the report.
                parent.tell(digest(parent.record.reports[run.id]), "child", child=run.id)
            parent.wake()


def briefing(task: Task) -> str:
    """A child's first message. What differs between siblings goes here, after the shared prefix."""
    parts = [task.prompt]
    if task.fork and task.agent.prompt:
        parts.insert(0, f"<role>\n{task.agent.prompt}\n</role>")
    if task.output_schema is not None:
        from depute.engine.output import instruction

        parts.append(instruction(task.output_schema))
    return "\n\n".join(parts)
