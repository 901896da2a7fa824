"""One child for each item. Only those that can work exist, so any number of items fit."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.agent import Task
from depute.core.errors import DeputeError
from depute.core.report import Receipt, Report
from depute.core.text import one_line
from depute.core.tool import Outcome
from depute.engine.digest import OPENING, STOPPED, map_digest
from depute.engine.halt import Halt, interrupted
from depute.engine.run import Run

if TYPE_CHECKING:
    from depute.engine.delivery.checks import Check

MAX_ITEMS = 1_000_000
PILOT = 10  # if this many first items all fail, the prompt or the set-up is at fault


def task_for(template: Task, item: str) -> Task:
    prompt = template.prompt.replace("{item}", item)
    return replace(template, prompt=prompt, description=one_line(item, 60), item=item)


def unstarted(parent: Run, key: str, task: Task, why: Halt) -> Report:
    return Report(
        id=f"{parent.id}.{key}",
        agent=task.agent.name,
        model=parent.model.name,
        status=why.status,
        description=task.description,
        item=task.item,
        error=why.error,
        receipt=Receipt(),
    )


async def map_for_model(parent: Run, key: str, template: Task, items: Sequence[str]) -> Outcome:
    async with aclosing(Map(parent, key, template, items).reports()) as ended:
        reports = [report async for report in ended]
    reports.sort(key=lambda report: int(report.id.rpartition("-")[2]))
    statuses = {report.status for report in reports}
    if "over_budget" not in statuses:
        parent.log(ev.Closed(id=f"{parent.id}.{key}"))
    return Outcome(map_digest(reports, parent.window), "completed" not in statuses)


async def finish_maps(run: Run) -> None:
    """Run what the budget left of its maps. Their calls are answered, so each sends a message."""
    for map_id, plan in list(run.record.open_maps.items()):
        if not run.record.awaits(map_id):
            outcome = await map_for_model(run, plan.key, plan.task, plan.items)
            heading = "This map was taken up again, and now stands at"
            run.tell(f'{OPENING}id="{map_id}">\n{heading} {outcome.text}\n</report>', "child")


class Map:
    def __init__(
        self,
        parent: Run,
        key: str,
        template: Task,
        items: Sequence[str],
        *,
        direct: bool = False,
        retry_failed: bool = False,
        final_check: str | None = None,
    ) -> None:
        self._parent, self._key, self._template, self._items = parent, key, template, items
        self._direct, self._retry_failed = direct, retry_failed
        self.progress = ev.MapProgress(map=f"{parent.id}.{key}", total=len(items))
        self._failed_first = 0
        self._live: set[Run] = set()
        self.stopped: Halt | None = None  # why no more items start
        self._ending: Halt | None = None  # why those that work must end too
        self._final_check = final_check
        self._checking: asyncio.Task[None] | None = None
        self.failure: Halt | None = None  # of the whole: its first items, or its final check

    def stop(self, ending: Halt) -> None:
        self.stopped, self._ending = self.stopped or ending, ending
        for run in self._live:
            run.stop(ending)
        if self._checking:
            self._checking.cancel()

    async def reports(self) -> AsyncGenerator[Report, None]:
        """One for each item, as they end."""
        waiting = enumerate(self._items)
        ended: asyncio.Queue[Report | Exception] = asyncio.Queue()

        async def worker() -> None:
            try:
                for index, item in waiting:
                    ended.put_nowait(self._count(index, await self._one(index, item)))
            except Exception as error:
                ended.put_nowait(error)

        check = None
        if self._final_check:
            from depute.engine.delivery.checks import Check

            try:
                await (check := Check(self._parent, self._final_check)).admit()
            except Halt as refusal:
                self.stopped, check = Halt("failed", f"Not started. {refusal.error}"), None
        if self._key not in self._parent.record.maps:
            items = tuple(self._items)
            self._parent.log(
                ev.MapPlanned(
                    key=self._key,
                    direct=self._direct,
                    task=self._template,
                    items=items,
                    final_check=self._final_check,
                )
            )
        self._parent.show(replace(self.progress))
        width = min(len(self._items), self._parent.tree.limits.max_parallel)
        workers = [asyncio.create_task(worker()) for _ in range(width)]
        self._parent.tree.maps[self.progress.map] = self
        try:
            for _ in self._items:
                if isinstance(report := await ended.get(), Exception):
                    raise report
                yield report
            if check and not self.stopped:
                self.failure, self._checking = interrupted(), asyncio.create_task(self._end(check))
                workers.append(self._checking)
                await asyncio.wait([self._checking])
        finally:
            self._parent.tree.maps.pop(self.progress.map, None)
            left = list(self._live)
            self.stop(interrupted())
            for task in workers:
                task.cancel()
            await asyncio.gather(*workers, *(run.wait() for run in left), return_exceptions=True)

    async def _end(self, check: "Check") -> None:
        try:
            await check.once()
            self.failure = None
        except Halt as halt:
            self.failure = halt
        except (DeputeError, OSError) as error:
            self.failure = Halt("check_failed", f"The final check could not run: {error}")

    async def _one(self, index: int, item: str) -> Report:
        parent, tree = self._parent, self._parent.tree
        key, task = f"{self._key}-{index}", task_for(self._template, item)
        run_id = f"{parent.id}.{key}"
        child: Run | Report | None = tree.runs.get(run_id) or parent.record.reports.get(run_id)
        if tree.purse.exhausted:
            self.stopped = self.stopped or Halt("over_budget", tree.purse.exhausted, True)
        if self.stopped:
            child = child or unstarted(parent, key, task, self.stopped)
        elif not isinstance(child, Run) and (record := parent.record.unfinished.get(run_id)):
            child = tree.resume(record, parent)
        elif isinstance(child, Report) and child.status != "completed" and self._retry_failed:
            child = await self._retry(run_id)
        elif child is None:
            try:
                child = await tree.spawn(parent, key, task, self._direct)
            except Halt as refusal:
                self.stopped = self.stopped or refusal
                child = unstarted(parent, key, task, self.stopped)
        if isinstance(child, Report):
            return await tree.collect(parent, child) or child
        if self._ending:
            child.stop(self._ending)
        self._live.add(child)
        try:
            return await tree.collect(parent, child) or await child.wait()
        finally:
            self._live.discard(child)

    async def _retry(self, run_id: str) -> Run:
        """Under today's model and limits, since the old ones may be why it failed."""
        parent, tree = self._parent, self._parent.tree
        record = await tree.recall(parent, run_id)
        tree.respecify(record, parent.model)
        run = tree.resume(record, parent)
        if record.last_reply and record.last_reply.stop == "refusal" and not record.reply_due:
            run.tell("That reply was no answer. Do the task if you can.")
        return run

    def _count(self, index: int, report: Report) -> Report:
        progress = self.progress
        progress.done += 1
        progress.usage += report.usage
        if report.status != "completed":
            progress.failed += 1
            progress.stopped += report.status in STOPPED
            self._failed_first += index < PILOT
            piloted = index < PILOT and self._failed_first == PILOT
            if piloted and not (self.stopped or self._any_completed()):
                reason = f"first {PILOT} items all failed."
                self.stopped = Halt("cancelled", f"Not started: the {reason}")
                self.failure = Halt("failed", f"The {reason} See `depute resume --retry-failed`.")
        if not self.stopped or progress.done == progress.total:
            self._parent.show(replace(progress))
        return report

    def _any_completed(self) -> bool:
        """By the record, which also knows those that a resume has not come to yet."""
        prefix = f"{self._parent.id}.{self._key}-"
        reports = self._parent.record.reports.values()
        return any(r.status == "completed" and r.id.startswith(prefix) for r in reports)
