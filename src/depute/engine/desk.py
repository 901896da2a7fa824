"""The front desk of a tree: user requests come in here, and each starts a budget."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.agent import Task
from depute.core.errors import UsageError
from depute.core.messages import Image
from depute.core.report import Report
from depute.engine.halt import Halt, interrupted
from depute.engine.mapping import Map, unstarted
from depute.engine.record import Record, replay
from depute.engine.run import Run
from depute.engine.tree import Tree
from depute.engine.window import open_prompt, shrink
from depute.policy.budget import Budget


class Desk:
    """Requests that overlap count as one, and share its budget.

    The top run converses when it is sent a message. For children that the user starts directly
    it only stands as their parent, and ends when the last of them does.
    """

    def __init__(self, tree: Tree, spec: ev.RunSpec, past: Sequence[ev.Event]) -> None:
        self.tree = tree
        self.spec = spec  # of the top run, from its next start
        self.record: Record | None = replay(past)
        self.terms: ev.SessionOpened | None = None  # to record at the next request
        self.notes: list[str] = []  # for the top run, to go before the next message
        self._top: Run | None = None
        self._open = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._endings: dict[str, Report] = {}  # a direct child for each status that came up
        self._verdict: Halt | None = None  # on the whole request, whatever its children say
        self._compaction: asyncio.Task[int] | None = None
        self._maps: set[Map] = set()
        direct = {event.run for event in past if event.run.startswith(f"{spec.id}.0.")}
        keys = [run.split(".")[2].partition("-")[0] for run in direct]
        keys += [e.key[2:] for e in past if isinstance(e, ev.MapPlanned) and e.direct]
        self._next_key = max(map(int, keys), default=-1) + 1
        if lifetime := tree.purse.lifetime:
            charge(lifetime, past)

    @property
    def busy(self) -> bool:
        return self._open > 0

    async def listening(self, run_id: str) -> Run | None:
        """The run, if it is working. Waits while it could neither be steered nor started."""
        while True:
            if (run := self.tree.runs.get(run_id)) and run.ending:
                await run.gone()
            elif self._compaction and run_id == self.spec.id:
                await asyncio.wait([self._compaction])
            else:
                return run

    def say(self, text: str, images: tuple[Image, ...] = (), owed: Sequence[Task] = ()) -> Run:
        """Send the top run a message: it steers one that is working, and starts one that is not."""
        if not (top := self.tree.runs.get(self.spec.id)):
            with self._request(restart=True) as top:
                self._own(self.tree.launch(top))
        while self.notes:
            top.tell(self.notes.pop(0))
        top.tell(text, "user", images=images)
        top.owed += tuple(owed)
        return top

    async def start(self, task: Task) -> Run | Report:
        with self._request() as top:
            key = self._new_key()
            try:
                child = await self.tree.spawn(top, key, task, direct=True)
            except Halt as refusal:
                child = unstarted(top, key, task, refusal)
            return self._own(child) if isinstance(child, Run) else self._note(child)

    async def follow_up(self, run_id: str, message: str) -> Run | Report:
        """Send a message to any run that is working, or to a finished child of the top run."""
        if not message.strip():
            raise UsageError("The message is empty.")
        if run := await self.listening(run_id):
            run.tell(message, "user")
            return run
        if run_id == self.spec.id:
            return self.say(message)
        if not self.record or run_id not in (*self.record.reports, *self.record.unfinished):
            raise UsageError(f"{run_id} is neither working nor a child of the top agent.")
        with self._request() as top:
            child = await self.tree.follow_up(top, run_id, message)
            return self._own(child) if isinstance(child, Run) else child

    async def map(
        self,
        task: Task,
        items: Sequence[str],
        *,
        more_agents: bool,
        key: str | None = None,
        retry_failed: bool = False,
        final_check: str | None = None,
        started: Callable[[Map], None] | None = None,
    ) -> AsyncGenerator[Report, None]:
        top, key = self._begin(), key or self._new_key()
        if more_agents:
            self.tree.purse.budget.agents.limit += len(items)
        job = Map(
            top, key, task, items, direct=True, retry_failed=retry_failed, final_check=final_check
        )
        ended: asyncio.Queue[Report | None] = asyncio.Queue()

        async def drive() -> None:
            async with aclosing(job.reports()) as reports:
                async for report in reports:
                    ended.put_nowait(self._note(report))

        def leave(driver: asyncio.Task[None]) -> None:
            self._maps.discard(job)
            if driver.cancelled() or driver.exception():
                self._note(unstarted(top, key, task, interrupted()))
            elif job.failure:
                self._verdict = job.failure
            self._leave()
            ended.put_nowait(None)

        # It has a task of its own, so that a reader who wanders off cannot hold the session open.
        self._maps.add(job)
        if started:
            started(job)
        (driver := asyncio.create_task(drive())).add_done_callback(leave)
        try:
            while report := await ended.get():
                yield report
            driver.result()
        finally:
            if job in self._maps:
                driver.cancel()
                await asyncio.wait([driver])

    def respecify(self, new_model: bool) -> None:
        """Put what a resume would carry on under the limits, and perhaps the model, given now."""
        if not (record := self.record):
            return
        now, model = self.spec, None
        spec = replace(record.spec, max_turns=now.max_turns, timeout=now.timeout)
        if new_model and (spec.model, spec.effort) != (now.model, now.effort):
            model = self.tree.host.model(now.model, now.effort)
            spec = replace(spec, model=now.model, effort=now.effort)
        record.spec = spec
        for child in record.unfinished.values():
            self.tree.respecify(child, model)

    async def resume(self, past: Sequence[ev.Event], more_agents: bool, retry_failed: bool) -> None:
        """Carry on the latest request, with what is left of its budget."""
        record, tree = self.record, self.tree
        if record is None or self.busy:
            return
        since = max((i for i, e in enumerate(past) if isinstance(e, ev.Requested)), default=0)
        plans = [e for e in past[since:] if isinstance(e, ev.MapPlanned) and e.direct]
        conversed = any(
            isinstance(e, ev.Prompted) and e.run == self.spec.id and e.origin == "user"
            for e in past[since:]
        )
        stopped = not record.ended or record.ended.resumable
        if not (stopped or record.unfinished or (plans and retry_failed)):
            return
        tree.purse.take_up(tree.limits)
        charge(tree.purse.budget, past[since:])
        self._enter()
        try:
            if stopped and conversed:
                left = record.calls, record.reply_due, record.unfinished, record.open_maps
                out_of_budget = record.ended and record.ended.report.status == "over_budget"
                top = self._top = self._own(tree.resume(record, None))
                if out_of_budget and not any(left):
                    top.tell("There is more budget now. Do what is left of the task.")
            else:
                top = self._top = tree.attach(record, None)
                if record.ended:
                    top.log(ev.RunStarted(spec=record.spec))
            self._record_terms(top)
            mapped = tuple(f"{top.id}.{plan.key}-" for plan in plans)
            for child in list(record.unfinished.values()):
                if (child.spec.direct or not conversed) and not child.spec.id.startswith(mapped):
                    self._own(tree.resume(child, top))

            async def finish(plan: ev.MapPlanned) -> None:
                async for _ in self.map(
                    plan.task,
                    plan.items,
                    more_agents=more_agents,
                    key=plan.key,
                    retry_failed=retry_failed,
                    final_check=plan.final_check,
                ):
                    pass

            await asyncio.gather(*map(finish, plans))
        except UsageError:  # a model is gone: the request is as unfinished as it was
            self._verdict = interrupted()
            raise
        finally:
            self._leave()
        await self.settled()

    async def compact(self) -> int:
        """Summarise the top run's context, as a request of its own."""
        last = self.record and self.record.report
        top = self._begin()
        self._verdict = Halt(last.status, last.error) if last else Halt("cancelled", "Interrupted.")

        def leave(_: object) -> None:
            self._compaction = None
            self._leave()

        (work := asyncio.create_task(_compact(top))).add_done_callback(leave)
        self._compaction = work
        try:
            await asyncio.wait([work])
        finally:
            if work.cancel():
                await asyncio.wait([work])
        if work.cancelled():
            raise UsageError("Interrupted.")
        return work.result()

    def interrupt(self) -> None:
        """Stop everything, in a way that `resume` can carry on."""
        self.tree.purse.withdraw_offer()
        if self._compaction:
            self._compaction.cancel()
        for job in self._maps:
            job.stop(interrupted())
        for run in list(self.tree.runs.values()):
            run.stop(interrupted())

    async def settled(self) -> None:
        await self._idle.wait()

    def _new_key(self) -> str:
        self._next_key += 1
        return f"0.{self._next_key - 1}"

    @contextmanager
    def _request(self, restart: bool = False) -> Iterator[Run]:
        top = self._begin(restart)
        try:
            yield top
        finally:
            self._leave()

    def _begin(self, restart: bool = False) -> Run:
        tree, first = self.tree, not self._open
        if first or restart or self._top is None:
            record = self.record or Record(self.spec)
            self._top = tree.restart(record, None, self.spec)
            self.record = record
        self._record_terms(self._top)
        if first:
            tree.purse.renew(tree.limits)
            self._top.log(ev.Requested())
        self._enter()
        return self._top

    def _record_terms(self, top: Run) -> None:
        if self.terms:
            top.log(self.terms)
            self.terms = None

    def change_terms(self, terms: ev.SessionOpened) -> None:
        self.terms = terms
        if self._open and self._top:
            self._record_terms(self._top)

    def _own(self, run: Run) -> Run:
        """Keep the request open until this run has ended."""

        def ended(_: object) -> None:
            if run.parent and (report := run.report):
                self._note(report)
            self._leave()

        assert run.owner
        self._enter()
        run.owner.add_done_callback(ended)
        return run

    def _note(self, report: Report) -> Report:
        self._endings.setdefault(report.status, report)
        return report

    def _enter(self) -> None:
        self._open += 1
        self._idle.clear()

    def _leave(self) -> None:
        self._open -= 1
        if self._open:
            return
        if (top := self._top) and not top.record.ended:
            self.tree.finish(top, self._ending())
        self._endings.clear()
        self._verdict = None
        self._idle.set()

    def _ending(self) -> Halt:
        self._endings.pop("completed", None)
        report = self._endings.get("over_budget")
        if self._verdict and not report:
            return self._verdict
        if report := report or self._endings.get("cancelled"):
            return Halt(report.status, report.error, resumable=True)
        if self._endings:
            return Halt("failed", "Not every subagent completed.")
        return Halt("completed")


async def _compact(top: Run) -> int:
    try:
        await top.model.ready()
        top.window = top.model.info.context_window
        top.kit = await top.tree.host.equip(top)
        await shrink(top, summarise=True)
    except Halt as halt:
        raise UsageError(halt.error) from None
    return (await open_prompt(top)).tokens


def charge(budget: Budget, past: Sequence[ev.Event]) -> None:
    children = set()
    for event in past:
        if isinstance(event, ev.Replied | ev.Spent):
            budget.spend(event.usage)
        elif isinstance(event, ev.RunStarted) and event.spec.parent:
            children.add(event.run)
    budget.agents.spent += len(children)
