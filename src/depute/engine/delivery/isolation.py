"""An isolated run works in a worktree. Its work is either merged back or kept under a ref."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext

import msgspec
from msgspec.structs import replace

from depute.core import events as ev
from depute.core.errors import Denied, WorkspaceError
from depute.core.report import Merge
from depute.core.tasks import to_the_end
from depute.core.text import clip, count, some
from depute.core.tool import Change, Intent, View
from depute.core.workspace import Work, Worktree
from depute.engine.delivery.checks import Check, Result, dispatcher_grant, waiting
from depute.engine.delivery.merge_queue import Conflict, Entry, Fate, MergeQueue
from depute.engine.gate import authorise
from depute.engine.halt import Halt
from depute.engine.run import Run
from depute.engine.work import work
from depute.policy.grants import why_not_named

MAX_EARLIER_DIFF = 20_000
MAX_IGNORED = 20


class _Redo(msgspec.Struct):
    """Earlier work met a conflict, and the run was handed what could be merged of it."""

    earlier: Work
    handed: str
    paths: tuple[str, ...]


async def work_so_far(run: Run, worktree: Worktree, view: View | None = None) -> Work:
    evidence = run.record.evidence
    by_file_tools = evidence.changed.keys() & evidence.versions.keys()
    inside = [path for path in by_file_tools if not path.startswith("/")]
    return Work(worktree.base, await worktree.snapshot(view or run.view, inside))


class Isolation:
    _worktree: Worktree

    def __init__(self, run: Run, check: Check | None) -> None:
        self._run, self._check = run, check
        self._outer = run.outer_workspace
        self._trees = self._outer.trees
        self._grant = dispatcher_grant(run)
        self._work: Work | None = None  # as of the run's last answer, while nothing can add to it
        self._conflict: Conflict | None = None
        self._landed = False
        self._approved: Sequence[Change] = ()
        self._ignored: list[str] = []

    async def deliver(self) -> None:
        run, queues = self._run, self._run.tree.merge_queues
        await run.take_slot()  # so that it starts from the tree as it is when its work begins
        if not (queue := queues.get(self._outer)):
            queue = queues[self._outer] = MergeQueue(self._outer, f"merges-{run.id}")
        queue.users += 1
        try:
            await to_the_end(self._open())
            await self._work_until_landed(queue)
        finally:
            await to_the_end(self._close(queue))

    async def _open(self) -> None:
        run, outer = self._run, self._outer
        try:
            if worktree := await outer.reopen(run.id, run.view):
                run.workspace = self._worktree = worktree
                if worktree.notes.get("landing") or worktree.notes.get("landed"):
                    self._stop_rivals()  # it had won, though the record may not say so
                return
            earlier = await self._trees.shelved(run.id) if run.record.turns else None
            now = await outer.snapshot(run.view)
            combined = await self._trees.merge(now, earlier or Work(now, now))
            self._worktree = await run.branch(Work(now, combined.tree))
        except (WorkspaceError, OSError) as error:
            raise Halt("failed", f"Not started, as it cannot be isolated: {error}") from None
        run.workspace = self._worktree
        if earlier and combined.conflicts:
            await self._ask_to_redo(_Redo(earlier, combined.tree, combined.conflicts))

    async def _work_until_landed(self, queue: MergeQueue) -> None:
        run, check = self._run, self._check
        redos = int(run.spec.item is not None)  # a map hands a conflict back by itself, once
        while True:
            self._work = self._conflict = None
            await work(run)
            if check:
                await check.authorise()
            with waiting(run):
                self._work = done = await self._snapshot()
                fate = await self._offer(done, queue)
            if fate is None:
                if not run.record.inbox:
                    return
                # A message came meanwhile, so it goes on from what has landed.
                await self._catch_up(Work(done.tree, done.tree))
            elif isinstance(fate, Conflict):
                self._conflict = fate
                if not redos:
                    raise Halt("conflict", self._explain(fate))
                redos -= 1
                await self._catch_up(done)
            elif check:
                moved = await self._outer.snapshot(run.view) != done.base
                check.send_back(fate, "Your folder now has the work that others merged. " * moved)
                await self._catch_up(done)

    async def _offer(self, done: Work, queue: MergeQueue) -> Fate:
        run, check = self._run, self._check
        if self._worktree.notes.get("landed") == done.tree.encode():
            await to_the_end(self._record_landing(()))  # before a crash; others may build on it
            return None
        if (redo := self._redo) and redo.handed == done.tree:
            return Conflict(redo.paths)  # landing this would land only a part of its work
        contest = run.parent.contest if run.parent else None
        # Most work passes, and is checked just once, with its batch. Doubtful work is tried alone.
        alone = bool(check and (check.failures or contest or done.tree == done.base))
        if check and alone:
            result = await check.run_in(self._worktree)
            check.record(result)
            if not result.passed:
                return result
        async with contest or nullcontext():
            fate: Conflict | Result | None = None
            if done.tree != done.base:
                view = run.tree.policy.view(self._grant)
                steps = self._approve, self._announce, self._record_landing
                fate = await queue.submit(Entry(done, self._worktree, view, check, alone, *steps))
            if fate is None:
                self._stop_rivals()
        return fate

    def _stop_rivals(self) -> None:
        if (parent := self._run.parent) and parent.contest:
            for rival in parent.children.values():
                if rival is not self._run:
                    rival.stop(Halt("cancelled", "Another attempt succeeded first."))

    async def _approve(self, changes: Sequence[Change]) -> None:
        run = self._run
        if changes and changes != self._approved:
            paths = [change.path for change in changes]
            intent = Intent(
                "Write" if why_not_named(self._grant, "Edit") else "Edit",
                "edit",
                summary=f"merge {count(len(paths), 'file')}: {some(paths)}",
                places=tuple(self._outer.locate(f"./{path}", follow=False) for path in paths),
            )
            try:
                await authorise(run, intent, lambda: self._trees.patch(changes), grant=self._grant)
            except Denied as error:
                run.log(ev.Refused(tool=intent.tool, reason=run.tree.clean(str(error))))
                raise Halt("failed", f"Its work was not merged. {error}") from None
            self._approved = changes

    async def _announce(self, changes: Sequence[Change]) -> None:
        await self._run.tree.writer.committed()
        if changes:
            await self._worktree.note("landing", msgspec.json.encode(self._storable(changes)))

    async def _record_landing(self, changes: Sequence[Change]) -> None:
        worktree = self._worktree
        if not changes and (landing := worktree.notes.get("landing")):  # applied before a crash
            changes = msgspec.json.decode(landing, type=list[Change])
        self._landed = True
        if changes or not worktree.notes.get("landed"):
            self._record(Merge("merged"), changes)
        await worktree.note("landed", self._work.tree.encode() if self._work else None)
        await self._run.tree.writer.committed()
        await worktree.note("landing", None)
        await self._clear_shelf(changes)

    def _record(self, merge: Merge, changes: Sequence[Change] = ()) -> None:
        if ignored := tuple(map(self._run.tree.clean, self._ignored[:MAX_IGNORED])):
            merge = replace(merge, ignored=ignored, ignored_at=self._worktree.aside)
        self._run.log(ev.Merged(merge=merge, changes=self._storable(changes)))

    def _storable(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        clean = self._run.tree.clean  # a file's name need not be valid Unicode
        return tuple(Change(clean(each.path), each.before, each.after) for each in changes)

    async def _clear_shelf(self, landed: Sequence[Change]) -> None:
        run, redo = self._run, self._redo
        if redo and not {change.path for change in landed}.issuperset(redo.paths):
            ref = await self._trees.shelve(f"{run.id}-before-redo-{run.record.turns}", redo.earlier)
            run.log(ev.Notice(text=f"Earlier work that was not redone is kept at {ref}."))
        if await self._trees.shelved(run.id):
            await self._trees.unshelve(run.id)

    async def _catch_up(self, done: Work) -> None:
        """Put the run's work on the dispatcher's present tree, without what a check left there."""
        run = self._run
        now = await self._outer.snapshot(run.view)
        combined = await self._trees.merge(now, done)
        if combined.conflicts:
            await self._trees.shelve(run.id, done)
        if self._landed:
            await self._worktree.note("landed", None)
            await self._worktree.note("redo", None)
        await to_the_end(self._move(done, Work(now, combined.tree), combined.conflicts))
        if self._conflict and not combined.conflicts:
            raise Halt("conflict", self._explain(self._conflict))  # no redo can help with this

    async def _move(self, done: Work, to: Work, conflicts: tuple[str, ...]) -> None:
        if conflicts:
            await self._ask_to_redo(_Redo(done, to.tree, conflicts))
        await self._worktree.reset(to, self._run.view)
        self._work, self._landed = None, False

    async def _ask_to_redo(self, redo: _Redo) -> None:
        await self._worktree.note("redo", msgspec.json.encode(redo))
        changes = await self._trees.difference(redo.earlier.base, redo.earlier.tree)
        lost = [change for change in changes if change.path in redo.paths] or changes
        diff = clip(await asyncio.to_thread(self._trees.patch, lost), MAX_EARLIER_DIFF)
        self._run.tell(
            f"Your work conflicts with changes that others have made to {some(redo.paths, 20)}. "
            "Your folder now has their version of those files, and keeps the rest of your work. "
            f"Read them and make your change again. This is what you had done:\n{diff}"
        )

    @property
    def _redo(self) -> _Redo | None:
        noted = self._worktree.notes.get("redo")
        return msgspec.json.decode(noted, type=_Redo) if noted else None

    @staticmethod
    def _explain(conflict: Conflict) -> str:
        return (
            f"Nothing was merged: its work conflicts with later changes to {some(conflict.paths)}. "
            "Send it a message to have it redo the work on the present files."
        )

    async def _snapshot(self) -> Work:
        record, worktree = self._run.record, self._worktree
        done = await work_so_far(self._run, worktree)
        if record.evidence.commands or record.reports:
            self._ignored = await worktree.byproducts(done.tree)
        return done

    async def _close(self, queue: MergeQueue) -> None:
        run = self._run
        try:
            if run.workspace is not self._outer:
                while run.children:  # they work in this worktree
                    await run.changed()
                await self._keep_unmerged()
                await run.tree.writer.committed()
                await self._worktree.remove(keeping=self._ignored)
        except (WorkspaceError, OSError) as error:
            where = self._worktree.locate(".").real
            run.log(ev.Notice(text=run.tree.clean(f"Its work stays in {where}: {error}")))
            run.log(ev.Merged(merge=Merge("kept")))
        finally:
            run.workspace = self._outer
            queue.users -= 1
            if not queue.users:
                del run.tree.merge_queues[self._outer]
                await queue.close()

    async def _keep_unmerged(self) -> None:
        if self._landed:
            return
        run, redo = self._run, self._redo
        done = self._work or await self._snapshot()
        if redo and redo.handed == done.tree:
            done = redo.earlier
        if done.tree != done.base:
            ref = await self._trees.shelve(run.id, done)
            paths = self._conflict.paths if self._conflict else ()
            paths = tuple(map(run.tree.clean, paths))
            self._record(Merge("conflict" if paths else "kept", ref, paths))
        elif not (last := run.record.evidence.merge) or last.status != "merged":
            await self._clear_shelf(())
            self._record(Merge("unchanged"))
