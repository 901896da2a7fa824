"""One launch of an external program: its start, its limits, and the record of what it did."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.errors import DeputeError
from depute.core.messages import Usage
from depute.core.tasks import to_the_end
from depute.core.text import count, one_line, some
from depute.core.tool import Change
from depute.engine.halt import Halt
from depute.engine.run import Run
from depute.runtimes.external.admission import Admission
from depute.runtimes.external.briefing import brief_from
from depute.runtimes.external.channel import Channel, Failed
from depute.runtimes.external.launch import launching
from depute.runtimes.external.model import priced
from depute.runtimes.external.program import Brief
from depute.runtimes.external.relay import Relay
from depute.runtimes.external.tab import Tab
from depute.workspace.programs.process import PIPE, spawn
from depute.workspace.threads import offload

if TYPE_CHECKING:
    from depute.workspace.versions.changes import Watch

BETWEEN_LOOKS = 1.0  # seconds
_KEY = "(?i)KEY|TOKEN|SECRET|PASSW|AUTHORIZATION"
_SIGNED_OUT = r"(?i)\b401\b|unauthori[sz]ed|authenticat|not (logged|signed) in|api.key|log ?in\b"
_NOT_FOUND = r"No module named|Cannot find (module|package)|No such file"
_UNSEEN = "The sandbox hides /tmp and most of your home folder: `[sandbox] readable` can show more."

Vet = Callable[[Path, str], str | None]  # why a command line must not be run in a folder


class Turn:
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

    async def take(self, tab: Tab) -> None:
        """One that is stopped at the budget's limit leaves its answer due, for the next turn."""
        run, program, relay = self.run, self.program, self._relay
        await self._check_scripts()
        await run.tree.writer.committed()
        brief = brief_from(run.kit.system, await run.tree.journal.events(run.id))
        answered, watch, stack = False, None, AsyncExitStack()
        try:
            if program.terms.writes or not program.folder.shell.sandboxed:
                watch = await stack.enter_async_context(program.folder.changes.watch(run.view))
                stack.callback(asyncio.create_task(self._note_changes(watch)).cancel)
            channel, cwd = await self._launch(brief, stack)
            if answered := await self._talk_within(tab, channel, brief, cwd):
                await channel.wait(program.exit_wait)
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

    async def _launch(self, brief: Brief, stack: AsyncExitStack) -> tuple[Channel, str]:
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
        return channel, cwd

    async def _talk_within(self, tab: Tab, channel: Channel, brief: Brief, cwd: str) -> bool:
        """Whether it answered before the budget ran out."""
        run, program = self.run, self.program

        async def mind() -> None:
            while not tab.overdrawn:
                await asyncio.sleep(BETWEEN_LOOKS)
                with suppress(DeputeError):  # the last count reports a wrong price
                    tab.charge(await self._count())
            limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                minding = asyncio.create_task(mind())
                try:
                    await program.talk(channel, self._relay, brief, cwd)
                finally:
                    minding.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
            return False
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Failed(f"sent something that depute cannot follow ({error!r}).") from None
        finally:
            if run.ending and run.ending.status == "timed_out":
                silent = f"{program.title} had been silent for {channel.silence}."
                run.ending.error = f"{run.ending.error} {silent} {channel.last_words}".strip()
        return True

    async def _count(self) -> Usage:
        """What this launch has used so far, at its price."""
        program, relay, last = self.program, self._relay, self.run.record.program
        logged, model = await offload(program.logged, self._state, relay.session)
        relay.model = model or relay.model
        reported = logged if logged.tokens > relay.usage.tokens else relay.usage
        usage = program.usage_since(last.total if last else Usage(), reported)
        model = relay.model or program.model
        return await priced(usage, program.agent.runtime, model, program.folder)

    async def _record(self, answered: bool) -> None:
        run, program, relay = self.run, self.program, self._relay
        relay.end_calls()
        relay.end_message(even_if_empty=answered or not run.record.turns)
        program.tidy()
        before = run.record.program.total if run.record.program else Usage()
        if (usage := await self._count()) != Usage():
            self.spent = usage
            run.log(ev.Spent(usage=usage))
        notes, model = relay.notes, relay.model or program.model
        if not self.spent:
            notes.append(f"{program.title} reported no usage.")
        elif self.spent.usd is None:
            notes.append(f"No price is known for {model or 'its model'}, so max_usd omits it.")
        if unknown := relay.unknown:
            skipped = count(unknown.total(), "event")
            notes.append(f"Skipped {skipped} that depute does not know: {', '.join(unknown)}.")
        ended = ev.ProgramEnded(
            answered=answered,
            total=before + replace(usage, usd=usage.usd if relay.usage.usd else None),
            notes=tuple(map(relay.clean, notes)),
        )
        run.log(ended)
