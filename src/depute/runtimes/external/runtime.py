"""Runs an agent in another agent's program. Each launch is one turn of the engine's loop."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, cast
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.errors import Denied, DeputeError
from depute.core.messages import Usage
from depute.core.tasks import to_the_end
from depute.core.text import count, one_line
from depute.core.tool import Change, Intent
from depute.engine.digest import some
from depute.engine.halt import Halt
from depute.engine.loop import converse
from depute.engine.purse import worst_case
from depute.engine.run import Run
from depute.runtimes.external.admission import Admission, admit
from depute.runtimes.external.briefing import brief_from
from depute.runtimes.external.channel import Channel, Failed
from depute.runtimes.external.launch import launching
from depute.runtimes.external.model import priced
from depute.runtimes.external.program import Brief
from depute.runtimes.external.relay import Relay
from depute.workspace.folder import Folder
from depute.workspace.programs.process import PIPE, spawn
from depute.workspace.threads import offload

if TYPE_CHECKING:
    from depute.workspace.versions.changes import Watch

LEAST = Usage(5000, 0, 500)  # the budget must have room for a first request
EXIT_WAIT = 2.0  # seconds
BETWEEN_LOOKS = 1.0  # seconds
_KEY = "(?i)KEY|TOKEN|SECRET|PASSW|AUTHORIZATION"
_SIGNED_OUT = r"(?i)\b401\b|unauthori[sz]ed|authenticat|not (logged|signed) in|api.key|log ?in\b"
_LOST = (
    "Outcome unknown: depute stopped while its program was running, and did not start it again. "
    "The receipt may lack its last changes, and lacks what it spent. Check the workspace; a "
    "follow-up carries it on."
)
_NOT_FOUND = r"No module named|Cannot find (module|package)|No such file"
_UNSEEN = "The sandbox hides most of the home folder: `[sandbox] readable` can show what it needs."

Vet = Callable[[Path, str], str | None]  # why a command line must not be run in a folder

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
    tree, admission = run.tree, await _admit(run)
    await run.take_slot()
    with run.clock_paused():
        # Dollars and unpriced tokens are limited apart, and it may turn out to spend either.
        tree.purse.settle(await tree.purse.hold(LEAST), Usage())
        held = await tree.purse.hold(worst_case(run.model, LEAST.input_tokens, LEAST.output_tokens))
    turn = _Turn(run, admission, vet)
    try:
        await turn.take()
    finally:
        # A program that reports no usage must not make the budget endless.
        tree.purse.settle(held, turn.spent or LEAST if turn.started else Usage())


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


class _Turn:
    def __init__(self, run: Run, admission: Admission, vet: Vet) -> None:
        self.run, self.program, self.command = run, admission.program, admission.command
        self._vet = vet
        self.started = False
        self.spent: Usage | None = None
        store = os.path.realpath(self.program.folder.workspace.store)
        self._state = f"{store}/runtimes/{sha256(run.id.encode()).hexdigest()[:16]}"
        last = run.record.program
        kept = last and last.session and self.program.remembers(self._state, last.session)
        self._earlier = last if kept else None
        keys = [value for name, value in self.program.variables().items() if re.search(_KEY, name)]
        self._relay = Relay(run, self._earlier.session if self._earlier else None, keys)

    async def take(self) -> None:
        run, program, relay = self.run, self.program, self._relay
        await self._check_scripts()
        await run.tree.writer.committed()
        brief = brief_from(run.kit.system, await run.tree.journal.events(run.id))
        answered, watch, stack = False, None, AsyncExitStack()
        try:
            if program.terms.writes or not program.folder.shell.sandboxed:
                watch = await stack.enter_async_context(program.folder.changes.watch(run.view))
                stack.callback(asyncio.create_task(self._note_changes(watch)).cancel)
            await self._launch(brief, stack)
            answered = True
        except Failed as error:
            said = f"{program.title} {one_line(relay.clean(str(error)), 1200)}"
            if remedy := program.why_signed_out():
                said = f"{program.title} is not signed in. {remedy} {said}"
            elif re.search(_SIGNED_OUT, said):
                said += f" If it is signed out: {program.sign_in}"
            elif program.folder.shell.sandboxed and re.search(_NOT_FOUND, said):
                said += f" {_UNSEEN}"
            raise Halt("failed", said) from None
        finally:

            async def wind_up() -> None:
                try:
                    await stack.aclose()
                finally:
                    if watch and watch.changes:
                        self._account(watch.changes)
                    if self.started:
                        await self._record(answered)

            await to_the_end(wind_up())

    async def _check_scripts(self) -> None:
        """The program gets keys and the network, and another run may have edited its script."""
        folder, line = self.program.folder, " ".join(self.program.agent.command)
        for root in {folder.root, folder.workspace.root} if line else ():
            if reason := await offload(self._vet, root, line):
                raise Halt("failed", f"Not started. {reason}")

    async def _note_changes(self, watch: "Watch") -> None:
        """After its calls, so that a receipt survives depute being killed."""
        run, acted = self.run, self._relay.acted
        while await acted.wait():
            acted.clear()
            with suppress(DeputeError, OSError):  # the last look reports a fault that lasts
                await self.program.folder.changes.look(run.view)
            if (last := run.record.program) and last.so_far != (changes := watch.changes):
                run.log(replace(last, so_far=changes, seq=0, at=time.time()))
            await asyncio.sleep(BETWEEN_LOOKS)

    def _account(self, changes: tuple[Change, ...]) -> None:
        """The sandbox can protect only a path that exists."""
        self.run.account(changes)
        if new := [c.path for c in changes if not c.before and self.run.view.protects(c.path)]:
            self._relay.notes.append(f"Created while it ran, though protected: {some(new)}.")

    async def _launch(self, brief: Brief, stack: AsyncExitStack) -> None:
        run, program, relay, state = self.run, self.program, self._relay, self._state
        shell = program.folder.shell
        cwd = shell.enclosure.planner.cwd if shell.sandboxed else shell.enclosure.planner.root
        os.makedirs(state, 0o700, exist_ok=True)
        launch = await stack.enter_async_context(
            launching(
                program,
                self.command,
                program.arguments(brief, cwd, relay.session),
                owner=run.id,
                view=run.view,
                state=state,
                variables=program.prepare(state, brief),
            )
        )
        total = self._earlier.total if self._earlier else Usage()
        run.log(ev.ProgramStarted(writes=program.terms.writes, session=relay.session, total=total))
        self.started = True
        await run.tree.writer.committed()
        try:
            process = await spawn(launch.argv, cwd=launch.cwd, env=launch.env, stdin=PIPE)
        except OSError as error:
            raise Failed(f"cannot be started: {error}") from None
        channel = Channel(process, relay)
        stack.callback(channel.close)
        await stack.enter_async_context(process)
        try:
            await program.talk(channel, relay, brief, cwd)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Failed(f"sent something that depute cannot follow ({error!r}).") from None
        finally:
            if run.ending and run.ending.status == "timed_out":
                silent = f"{program.title} had been silent for {channel.silence}."
                run.ending.error = f"{run.ending.error} {silent} {channel.last_words}".strip()
        await channel.wait(EXIT_WAIT)

    async def _record(self, answered: bool) -> None:
        run, program, relay = self.run, self.program, self._relay
        relay.end_calls()
        relay.end_message(even_if_empty=answered or not run.record.turns)
        await offload(program.salvage, self._state, relay)
        before = run.record.program.total if run.record.program else Usage()
        usage = program.usage_since(before, relay.usage)
        model = relay.model or program.model
        if usage != Usage():
            self.spent = await priced(usage, run.spec.agent.runtime, model, program.folder)
            run.log(ev.Spent(usage=self.spent))
        notes = relay.notes
        if not self.spent:
            notes.append(f"{program.title} reported no usage.")
        elif self.spent.usd is None:
            notes.append(f"No price is known for {model or 'its model'}, so max_usd omits it.")
        if unknown := relay.unknown:
            skipped = count(unknown.total(), "event")
            notes.append(f"Skipped {skipped} that depute does not know: {', '.join(unknown)}.")
        ended = ev.ProgramEnded(
            answered=answered,
            total=before + usage,
            notes=tuple(map(relay.clean, notes)),
        )
        run.log(ended)
