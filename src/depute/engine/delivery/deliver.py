"""Wraps a run's work with what must happen before its result counts: its check and its merge."""

from depute.engine.run import Run
from depute.engine.work import work


async def deliver(run: Run) -> None:
    """Return when the run has completed, and raise Halt for any other ending."""
    spec = run.spec
    if spec.direct or not run.parent:
        await run.tree.workspace.recover()
    if not (spec.check or spec.isolation or spec.attempts > 1):
        await work(run)
        while run.record.inbox:  # a message came while it wound up
            await work(run)
        return

    from depute.engine.delivery.attempts import compete
    from depute.engine.delivery.checks import Check, with_item
    from depute.engine.delivery.isolation import Isolation

    if spec.attempts > 1:
        await compete(run)
        return
    check = Check(run, with_item(spec.check, spec.item)) if spec.check else None
    if check:
        await check.admit()
    if spec.isolation:
        await Isolation(run, check).deliver()
    elif check:
        await check.insist()
