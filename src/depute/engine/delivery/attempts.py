"""Best of N. The run that was dispatched does no work: its children each try the whole task."""

import asyncio

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.tasks import to_the_end
from depute.engine.delivery.checks import waiting
from depute.engine.halt import Halt
from depute.engine.record import Record
from depute.engine.run import Run


async def compete(run: Run) -> None:
    """The first attempt to pass its check lands, and stops the others: see `Isolation._offer`."""
    record = run.record
    if run.spec.fork_at is not None:
        raise Halt("failed", "Not started: a fork cannot have attempts.")
    run.contest = asyncio.Lock()
    resumable = False
    try:
        with waiting(run):
            if run.resuming:
                _resume(run)
            while record.inbox or run.children:
                if record.inbox:
                    await _pass_on(run)
                else:
                    await run.changed()
    except Halt as halt:
        resumable = halt.resumable
        raise
    finally:
        run.stop_children(resumable)
        await to_the_end(asyncio.gather(*(child.wait() for child in run.children.values())))
    await _adopt_best(run)


def _resume(run: Run) -> None:
    run.resuming = False
    unfinished = list(run.record.unfinished.values())
    merged = [each for each in unfinished if (m := each.evidence.merge) and m.status == "merged"]
    for record in unfinished:
        attempt = run.tree.resume(record, run)
        attempt.awaited = True
        if (merged or _winner(run)) and record not in merged:
            attempt.stop(Halt("cancelled", "Another attempt succeeded first."))


async def _pass_on(run: Run) -> None:
    """The task goes to every attempt, and so do later messages until one has won."""
    tree, record = run.tree, run.record
    winner = _winner(run)
    ids = [winner] if winner else [f"{run.id}.0.{n}" for n in range(run.spec.attempts)]
    known = record.reports.keys() | record.unfinished.keys()
    if new := [attempt for attempt in ids if attempt not in known]:
        await tree.purse.make_room(len(new) - 1)  # this run's own count stands for one of them
    passed = 0
    while passed < len(record.inbox):
        message = record.inbox[passed]
        passed += 1
        for number, attempt_id in enumerate(ids):
            if attempt_id in new and passed == 1:
                _start(run, attempt_id, number)
            key = f"attempt:{message.at}:{passed}"
            if isinstance(attempt := await tree.follow_up(run, attempt_id, message.text, key), Run):
                attempt.awaited = True
    run.log(ev.Delivered())


def _start(run: Run, attempt_id: str, number: int) -> None:
    spec = replace(
        run.spec,
        id=attempt_id,
        parent=run.id,
        description=f"attempt {number + 1}: {run.spec.description}",
        isolation="worktree",
        attempts=1,
        background=False,
        direct=False,
    )
    if number:
        run.tree.purse.count_agent()
    attempt = run.tree.attach(Record(spec, run.record), run)
    attempt.log(ev.RunStarted(spec=spec))
    run.tree.launch(attempt)


def _winner(run: Run) -> str | None:
    reports = run.record.reports.values()
    return next((report.id for report in reports if report.status == "completed"), None)


async def _adopt_best(run: Run) -> None:
    """Its report is the winner's or, if none won, that of the attempt that came closest."""
    closeness = ["completed", "conflict", "over_budget", "check_failed"]
    best = min(
        run.record.reports.values(),
        key=lambda report: [*closeness, report.status].index(report.status),
    )
    attempt = await run.tree.recall(run, best.id)
    attempt.evidence.untrusted |= run.record.evidence.untrusted
    run.record.evidence, run.record.text, run.output = attempt.evidence, best.text, best.output
    if best.status != "completed":
        reason = f"None of its {run.spec.attempts} attempts succeeded. {best.error or ''}"
        raise Halt(best.status, reason.strip(), bool(attempt.ended and attempt.ended.resumable))
