"""One stretch of a run's work in its workspace. Nothing that it starts outlives it."""

import asyncio

from depute.engine.halt import Halt
from depute.engine.mapping import finish_maps
from depute.engine.prompt import Prompt
from depute.engine.run import Run


async def work(run: Run) -> None:
    """It may be called again, after a message that gives the run more to do."""
    tree, record = run.tree, run.record
    await run.take_slot()
    if run.elsewhere:
        return await run.elsewhere(run)
    run.kit = kit = await tree.host.equip(run)
    native = run.spec.agent.runtime == "native"
    if native and run.spec.agent.tools and not kit.tools:
        reason = next((kit.missing[t] for t in run.spec.agent.tools if t in kit.missing), "")
        raise Halt("failed", f"Not started: none of its tools is available. {reason}".strip())
    if native and not (run.prompt or record.turns or record.reply_due or run.spec.fork_at):
        run.prompt = Prompt(run.model, kit.system, kit.offered, ())
    resumable = False
    try:
        if run.resuming:
            run.resuming = False
            tree.resume_children(run)
            await finish_maps(run)
        await tree.host.runtime(run)(run)
    except Halt as halt:
        resumable = halt.resumable
        raise
    except Exception:
        resumable = run.parent is None
        raise
    finally:
        run.stop_children(resumable)
        if run.children:
            await asyncio.shield(_wind_up(run))
        else:
            await run.workspace.release(run.id)


async def _wind_up(run: Run) -> None:
    while run.children:
        await run.changed()
    await run.workspace.release(run.id)
