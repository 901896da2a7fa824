"""A session: one conversation and its tree of subagents. Every face is built on this."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from itertools import islice
from typing import Any, Unpack

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.agent import AgentSpec, Isolation, Task
from depute.core.errors import ToolError, UsageError
from depute.core.grant import MODES, Mode
from depute.core.messages import Image
from depute.core.model import Model
from depute.core.report import Report
from depute.engine.approvals import Decision
from depute.engine.halt import cancelled_by_user
from depute.engine.mapping import MAX_ITEMS
from depute.engine.run import Run
from depute.engine.tree import briefing
from depute.policy.budget import Budget
from depute.policy.grants import why_not_named
from depute.sdk import options
from depute.sdk.batch import Batch, Started
from depute.sdk.child import Child, typed
from depute.sdk.feed import Listener
from depute.sdk.keywords import MapKeywords, SendKeywords, StartKeywords
from depute.sdk.settings.merge import merge
from depute.sdk.wiring import Wiring
from depute.tools.delegation import matching_files, one_off

MAX_PROMPT = 4_000_000  # characters


class Session(Wiring):
    """Use it as `async with Session(...) as session`. docs/sdk.md describes each argument."""

    # Asking

    async def run(self, prompt: str = "", **how: Unpack[SendKeywords]) -> Report:
        """Send the top agent a message, as `send` does, and wait until the whole tree is done."""
        return await (await self.send(prompt, **how)).own()

    async def send(
        self,
        prompt: str = "",
        *,
        fields: Mapping[str, str] | None = None,
        images: Iterable[Image] = (),
        output: Any = None,
        isolation: Isolation | None = None,
        check: str | None = None,
    ) -> Child:
        """Send the top agent a message, and return its handle. While it works, this steers it."""
        desk = self._desk
        working = await desk.listening(self.id)
        if fields or not desk.record:
            prompt = options.from_template(self.outfitter.source, prompt, fields or {})
        task = self._task(desk.spec.agent, prompt, output)
        if not working:
            desk.spec = replace(
                desk.spec,
                output_schema=task.output_schema,
                isolation=options.as_isolation(isolation) or task.agent.isolation,
                check=check or task.agent.check,
            )
        elif (
            task.output_schema not in (None, working.spec.output_schema)
            or isolation not in (None, working.spec.isolation)
            or (check and check != working.spec.check)
        ):
            raise UsageError(
                "The session is still working, and takes no other output, isolation or check."
            )
        named = [] if desk.spec.grant.depth else self.outfitter.offer.mentioned(prompt)
        if self.settings.nested and why_not_named(desk.spec.grant, "Agent"):
            named = []  # whoever wrote the prompt is an agent too
        owed = [Task(agent, prompt) for agent in named if not self._barred(agent)]
        return self._handle(desk.say(briefing(task), tuple(images), owed), output)

    async def dispatch(
        self, subagent_type: str | None = None, prompt: str = "", **how: Unpack[StartKeywords]
    ) -> Report:
        """Run one subagent. It takes the arguments of `start`. A failure is a report too."""
        return await (await self.start(subagent_type, prompt, **how)).own()

    async def start(
        self,
        subagent_type: str | None = None,
        prompt: str = "",
        *,
        description: str = "",
        output: Any = None,
        isolation: Isolation | None = None,
        check: str | None = None,
        attempts: int = 1,
        fork: bool | None = None,
        system_prompt: str | None = None,
        tools: list[str] | None = None,
    ) -> Child:
        """Start one subagent and return its handle."""
        if subagent_type:
            agent = self._find(subagent_type)
        elif system_prompt and self.outfitter.one_offs:
            agent = one_off(system_prompt, tools)
        else:
            raise UsageError("Give subagent_type, or system_prompt for a one-off agent.")
        task = replace(
            self._task(agent, prompt, output),
            description=description,
            isolation=options.as_isolation(isolation),
            check=check,
            attempts=options.as_attempts(attempts),
            fork=fork,
        )
        return self._handle(await self._desk.start(task), output)

    async def map(
        self,
        subagent_type: str,
        prompt: str,
        items: Iterable[object],
        *,
        output: Any = None,
        isolation: Isolation | None = None,
        check: str | None = None,
        final_check: str | None = None,
        _started: Started | None = None,
    ) -> AsyncGenerator[Report, None]:
        """One subagent for each item, with `{item}` filled in. Reports come as they end.

        `final_check` runs once after the last, and `report` then tells how it went.
        """
        if "{item}" not in prompt:
            raise UsageError("The prompt of a map needs {item}, where each item goes.")
        task = self._task(self._find(subagent_type), prompt, output)
        task = replace(task, isolation=options.as_isolation(isolation), check=check)
        names = [self._desk.tree.clean(str(item)) for item in islice(items, MAX_ITEMS + 1)]
        if isinstance(items, str) or len(names) > MAX_ITEMS:
            raise UsageError(f"A map takes a list of at most {MAX_ITEMS:,} items.")
        reports = self._desk.map(
            task,
            names,
            more_agents=self._agents_may_grow,
            final_check=final_check,
            started=_started,
        )
        async with aclosing(reports):
            async for report in reports:
                yield typed(report, output)
        await self._writer.committed()

    async def start_map(
        self, subagent_type: str, prompt: str, items: Iterable[object], **how: Unpack[MapKeywords]
    ) -> Batch:
        """Start a map and return its handle. It takes the arguments of `map`."""
        return await Batch.start(
            lambda started: self.map(subagent_type, prompt, items, **how, _started=started)
        )

    async def glob(self, pattern: str) -> Sequence[str]:
        """The files of the workspace that match, but for ignored, secret and denied ones."""
        view = self.outfitter.policy.view(self.outfitter.grant)
        try:
            return await matching_files(self.outfitter.folder, pattern, view)
        except ToolError as error:
            raise UsageError(str(error)) from None

    async def resume(self, *, retry_failed: bool = False) -> Report:
        """Carry on where the session stopped, under its old terms and this Session's arguments."""
        if self._desk.busy:
            raise UsageError("The session is still working.")
        await self._writer.committed()
        if not (past := await self._journal.outline(self.id)):
            raise UsageError("There is nothing to resume.")
        if self._continues:
            self._rewire(past)
            self._continues = False
        self._check_sandbox()
        desk = self._desk
        desk.respecify(new_model="default" in self._options.get("models", {}))
        try:
            await desk.resume(past, self._agents_may_grow, retry_failed)
        except asyncio.CancelledError:
            self.interrupt()
            raise
        while desk.busy:  # another request has begun since
            await desk.settled()
        report = desk.record and desk.record.report
        assert report
        await self._writer.committed()
        return report

    async def compact(self) -> int:
        """Replace the top agent's conversation with a summary. Returns its new size in tokens."""
        if self._desk.busy:
            raise UsageError("The session is still working.")
        if not (self._desk.record and self._desk.record.turns):
            raise UsageError("There is nothing to compact yet.")
        tokens = await self._desk.compact()
        await self._writer.committed()
        return tokens

    def _handle(self, state: Run | Report, output: Any = None) -> Child:
        # A reload replaces the desk, so a handle must not keep one.
        return Child(lambda: self._desk, self._desk.tree.writer, state, output)

    def _task(self, agent: AgentSpec, prompt: str, output: Any) -> Task:
        if not prompt.strip():
            raise UsageError("The prompt is empty.")
        if len(prompt) > MAX_PROMPT:
            raise UsageError(f"A prompt may hold at most {MAX_PROMPT:,} characters.")
        self._check_sandbox()
        self._continues = False
        if output is None:
            return Task(agent, prompt)
        from depute.engine.output import convert, schema_for

        schema = schema_for(output)
        self._desk.tree.validators[repr(schema)] = lambda value: convert(value, output)
        return Task(agent, prompt, output_schema=schema)

    @property
    def _agents_may_grow(self) -> bool:
        return "max_agents" not in self._options.get("limits", {})

    def _check_sandbox(self) -> None:
        if self.mode != "plan" and (problem := self.outfitter.sandbox_problem):
            self._warn(problem)

    # Steering

    def interrupt(self) -> None:
        """Stop everything. `resume` carries it on, and a new message leaves it behind."""
        self._desk.interrupt()

    def note(self, text: str) -> None:
        """Tell the top agent of something, such as an undo, along with the next message."""
        self._desk.notes.append(text)

    def child(self, run: str) -> Child | None:
        """A handle on any run that is working."""
        live = self._desk.tree.runs.get(run)
        return self._handle(live) if live else None

    def cancel(self, run: str) -> bool:
        """Stop one run or map, and everything below it. False if it is not running."""
        tree = self._desk.tree
        if live := tree.runs.get(run) or tree.maps.get(run):
            live.stop(cancelled_by_user())
        return bool(live)

    async def message(self, run: str, text: str) -> Child:
        """Steer any running subagent, or ask one of the top agent's finished ones a follow-up."""
        return self._handle(await self._desk.follow_up(run, text))

    def background(self, run: str) -> bool:
        """Let a child's parent go on without waiting for it."""
        live = self._desk.tree.runs.get(run)
        if not live or live.spec.item is not None or not live.awaited:
            return False
        live.awaited = False
        live.wake()
        return True

    @property
    def pending_approvals(self) -> list[ev.ApprovalAsked]:
        return self._desk.tree.approvals.pending

    def answer(self, request: str, decision: Decision) -> bool:
        """Answer any waiting approval, ahead of the `approve` callback."""
        return self._desk.tree.approvals.answer(request, decision)

    def allow(self, rules: Iterable[str]) -> None:
        """Let these run unasked for the rest of the session, as an approval can."""
        self._remember(tuple(rules), always=False)
        self._desk.tree.approvals.reconsider(self._user)

    @property
    def mode(self) -> Mode:
        return self.outfitter.policy.mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        if mode not in MODES:
            raise UsageError(f"The mode must be one of {', '.join(MODES)}.")
        self.outfitter.policy.mode = mode
        self._options = merge(self._options, {"permissions": {"mode": mode}})
        self._desk.tree.approvals.reconsider(self._user)
        self._record_terms()

    # Watching

    @property
    def report(self) -> Report | None:
        """The top run's, for the latest request. None while that is under way."""
        return self._desk.record.report if self._desk.record else None

    @property
    def model(self) -> Model:
        """The top agent's, from its next start."""
        return self.outfitter.model(self._desk.spec.model, self._desk.spec.effort)

    @property
    def budget(self) -> Budget:
        """What the latest request has spent, and may spend."""
        return self._desk.tree.purse.budget

    @property
    def busy(self) -> bool:
        return self._desk.busy

    async def idle(self) -> None:
        """Wait until nothing in the tree is at work."""
        await self._desk.settled()

    async def saved(self) -> None:
        """Wait until all that has happened so far is in the journal."""
        await self._writer.committed()

    def events(self, after: int = 0) -> AsyncIterator[ev.Event]:
        """Every event whose `seq` is past `after`, then new ones until the session closes."""

        async def stored(after: int) -> list[ev.Event]:
            journal = self._open_journal()
            async with aclosing(journal):
                return await journal.events(self.id, below=True, after=after)

        return self._feed.read(after, stored)

    def subscribe(self, listener: Listener, *, deltas: bool = False) -> Callable[[], None]:
        """Call `listener` with each new event, until the returned function is called."""
        return self._feed.subscribe(listener, deltas)
