"""The caller's side of a handoff: send a run off, answer its worker, and take its work back."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from depute.core.errors import Denied, DeputeError, Outdated
from depute.core.events import Phase
from depute.core.tasks import to_the_end
from depute.core.workspace import Work, Worktree
from depute.engine.delivery.isolation import work_so_far
from depute.engine.halt import Halt, interrupted
from depute.engine.host import Kit
from depute.engine.loop import MAX_OBJECTIONS
from depute.engine.run import Run
from depute.runtimes.remote import notes
from depute.runtimes.remote.landing import Landing
from depute.workspace.folder import Folder

if TYPE_CHECKING:
    from depute.runtimes.remote.caller import FarRun

LAST_WORDS = 5.0  # seconds for which a run that is stopped waits for its worker


async def hand_off(run: Run) -> None:
    """Stands in for `engine.work.work`, and like it leaves the result in `run.workspace`."""
    far, objections = cast("FarRun", run), 0
    while True:
        async with far.tree.writer.listening():
            ending = await _Handoff(far).complete()
        if ending.status == "completed":
            if (objection := _objection(run)) and objections < MAX_OBJECTIONS:
                objections += 1
                run.tell(objection)
            if not run.record.inbox:
                return
        elif (ending.status, ending.resumable) != ("cancelled", True):  # by an earlier caller
            if ending.status == "over_budget":
                run.tree.purse.exhausted = ending.error
            raise ending.halt


def _objection(run: Run) -> str | None:
    """An output type's own checks are code that only the caller has."""
    try:
        if validate := run.tree.validators.get(repr(run.spec.output_schema)):
            validate(run.output)
    except ValueError as error:
        return str(error)
    return None


class _Handoff:
    _state: notes.State
    _inherited: bool
    _kit: Kit

    def __init__(self, run: FarRun) -> None:
        self._run, self._tree, self._sender = run, run.tree, run.tree.sender
        self._answering: dict[str, asyncio.Task[None]] = {}

    async def complete(self) -> notes.Ending:
        run, tree = self._run, self._tree
        with run.clock_paused(ancestors=False):
            self._kit = await self._sender.kit(run)
            self._inherited = run.id in tree.handoffs
            if self._inherited:  # its worker has carried on without a caller
                run.relay(tree.rules)
            else:
                run.relay(await self._pack())
        self._state = state = tree.handoffs[run.id]
        forget = tree.mirror(run)
        try:
            await asyncio.gather(tree.purse.sync(), tree.writer.committed())
            await self._attend()
        finally:
            for task in self._answering.values():
                task.cancel()
            try:
                await to_the_end(self._take_back())
            finally:
                forget()
        assert state.returned
        return state.returned.ending

    async def _pack(self) -> notes.Sent:
        run, parcels = self._run, self._sender.parcels
        if writes := bool(run.spec.isolation):
            worktree = cast(Worktree, run.workspace)
            untouched = Work(worktree.base, worktree.base)
            work = await work_so_far(run, worktree) if run.record.turns else untouched
        else:
            tree = await self._tree.snapshots.take(cast(Folder, run.workspace), run.view)
            work = Work(tree, tree)
        await parcels.send_snapshot(work.tree)
        forked = run.record.parent if run.spec.fork_at is not None else None
        parent = replace(run.parent.spec, grant=run.parent.grant) if run.parent else None
        brief = notes.Brief(
            self._kit.system, run.grant, parent, forked.evidence.versions if forked else {}
        )
        setup, named = await parcels.put(self._sender.setup), await parcels.put(brief)
        return notes.Sent(self._tree.new_id(), work, writes, setup, named, self._tree.rules)

    async def _attend(self) -> None:
        run, state, scheduler = self._run, self._state, self._sender.scheduler
        helpers = [
            asyncio.create_task(scheduler.see_through(run.id, state.sent.id)),
            asyncio.create_task(self._watch_workers()),
        ]

        async def next_change() -> None:
            self._tree.writer.check()
            await asyncio.wait([run.changed(), *helpers], return_when=asyncio.FIRST_COMPLETED)
            for task in helpers:
                if task.done() and not state.returned:
                    raise Halt("failed", str(task.exception()), resumable=True)

        try:
            run.show(Phase(phase="queued"))
            with run.clock_paused(ancestors=False):
                while not (state.worker or state.returned):
                    await next_change()
            run.kit = self._kit
            run.show(Phase(phase="running"))
            while not state.returned:
                self._answer_questions()
                await next_change()
        finally:
            for task in helpers:
                task.cancel()
            await asyncio.gather(*helpers, return_exceptions=True)

    async def _watch_workers(self) -> None:
        """Raise once nobody has been there to work for too long."""
        state, scheduler = self._state, self._sender.scheduler
        while True:
            problem = await self._tree.lookout.lasting_problem()
            if not (state.worker and await scheduler.may_be_at_work(self._run.id, state.sent.id)):
                raise problem

    def _answer_questions(self) -> None:
        runs = self._tree.runs
        waiting = {
            key: question
            for key, question in self._state.questions.items()
            if not isinstance(question, notes.MayI) or question.run in runs
        }
        for key in self._answering.keys() - waiting.keys():
            self._answering.pop(key).cancel()
        for key in (key for key in waiting if key not in self._answering):
            self._answering[key] = asyncio.create_task(self._answer(waiting[key]))

    async def _answer(self, question: notes.Question) -> None:
        refusal = None
        try:
            if isinstance(question, notes.MayI):
                await self._approve(question)
            else:
                with self._run.clock_paused():
                    if not await self._tree.purse.offer_more(question.meter, question.limit):
                        refusal = "There is no more."
        except DeputeError as error:
            refusal = str(error)
        self._run.relay(notes.Answer(question.id, refusal))

    async def _approve(self, question: notes.MayI) -> None:
        """It is judged again here, since an answer to another run may have settled it."""
        tree, grant, intent = self._tree, question.grant, question.intent
        asker = tree.runs[question.run]
        verdict = tree.policy.judge(grant, intent, asker.record.evidence.untrusted)
        if verdict.action == "deny":
            raise Denied(verdict.reason)
        if verdict.action == "ask":
            try:
                await tree.approvals.ask(asker, grant, intent, verdict, lambda: question.preview)
            except Denied:
                await asker.take_slot()  # it goes on working, as after a yes
                raise

    async def _take_back(self) -> None:
        run, state, parcels = self._run, self._state, self._sender.parcels
        if not state.returned:
            await self._recall()
        if work := state.checkpoints.get(run.id):
            await parcels.receive(work.tree)
            await self._bring_to(work)
        await self._keep_unmerged()
        if returned := state.returned:
            run.output, run.streamed = returned.output, [returned.streamed]
            said = dict.fromkeys((*run.spec.notes, *returned.notes))
            run.record.spec = replace(run.spec, notes=tuple(said))
        run.relay(notes.TakenBack())
        self._tree.purse.refresh()
        for mail in state.mail:  # what the worker read has its key in the record, and is dropped
            if mail.to == run.id:
                message = mail.message
                run.tell(message.text, message.origin, images=message.images, key=message.key)
        await self._tree.writer.committed()

    async def _bring_to(self, work: Work) -> None:
        """Make the caller's worktree hold what the worker's does."""
        worktree, sent = cast(Worktree, self._run.workspace), self._state.sent.work
        if isinstance(worktree, Landing):
            await worktree.whole()
        if not self._inherited:  # or an earlier caller may have done any part of this
            with suppress(Outdated):  # an ignored file is in the way
                await worktree.apply(await worktree.trees.difference(sent.tree, work.tree))
                return
        await worktree.reset(work, self._run.view)

    async def _recall(self) -> None:
        """Stop the worker. A silent one is fenced out, and its last checkpoint stands."""
        run, state = self._run, self._state
        run.relay(notes.Stop(run.id, notes.Ending.of(run.ending or interrupted())))
        await self._tree.writer.committed()
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_WORDS):
                while state.worker and not state.returned:
                    await run.changed()
        if not state.returned:
            await self._tree.journal.revoke(run.id)
            run.relay(notes.Stop(run.id, state.stops[run.id]))  # its commit brings the last news
            await self._tree.writer.committed()

    async def _keep_unmerged(self) -> None:
        """Work that its own children could not merge belongs under a ref of the user's."""
        run, parcels = self._run, self._sender.parcels
        for report in (each for child in run.record.reports.values() for each in child.walk()):
            merge, work = report.receipt.merge, self._state.checkpoints.get(report.id)
            if merge and merge.ref and work:
                await parcels.receive(work.base)
                await parcels.receive(work.tree)
                await run.workspace.trees.shelve(report.id, work)
