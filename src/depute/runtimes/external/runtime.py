"""Runs an agent in another agent's program. Each launch is one turn of the engine's loop."""

from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

from depute.core import events as ev
from depute.core.errors import Denied, DeputeError
from depute.core.messages import Usage
from depute.core.tool import Intent
from depute.engine.halt import Halt
from depute.engine.loop import converse
from depute.engine.run import Run
from depute.runtimes.external.admission import Admission, admit
from depute.runtimes.external.tab import LEAST, Tab
from depute.runtimes.external.turn import Turn, Vet
from depute.workspace.folder import Folder

_LOST = (
    "Outcome unknown: depute stopped while its program was running, and did not start it again. "
    "The receipt may lack its last changes, and lacks what it spent. Check the workspace; a "
    "follow-up carries it on."
)

_approved: WeakKeyDictionary[Run, tuple[Intent, bool]] = WeakKeyDictionary()


async def run_external(vet: Vet, run: Run) -> None:
    """An `engine.host.Runtime`."""
    if run.spec.fork_at is not None:
        raise Halt("failed", "Not started: an external runtime cannot be a fork. Drop `fork`.")
    if (last := run.record.program) and run.record.launched:
        if last.so_far:
            run.account(last.so_far)
        run.log(ev.ProgramEnded(total=last.total))
        if last.writes:
            raise Halt("failed", _LOST)
    await converse(run, partial(_take_turn, vet))


async def _take_turn(vet: Vet, run: Run) -> None:
    turn = Turn(run, await _admit(run), vet)
    await run.take_slot()
    tab = await Tab.open(run)
    try:
        await turn.take(tab)
    finally:
        # A program that reports no usage must not make the budget endless.
        tab.close(turn.spent or LEAST if turn.started else Usage())


async def _admit(run: Run) -> Admission:
    """One yes covers a run's later launches, unless their terms differ."""
    tree, folder = run.tree, cast(Folder, run.workspace)
    try:
        isolated = folder is not tree.workspace
        admission = await admit(run.spec.agent, run.grant, tree.policy, folder, isolated)
        if _approved.get(run) != (terms := (admission.intent, run.record.evidence.untrusted)):
            await run.permit(admission.intent, lambda: run.spec.description)
            _approved[run] = terms
    except DeputeError as error:
        if isinstance(error, Denied):
            run.log(ev.Refused(tool="Runtime", reason=tree.clean(str(error))))
        raise Halt("failed", f"Not started. {error}") from None
    return admission
