"""A session: one conversation and its tree of subagents. Every face is built on this."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from depute.agents.prompts import main_agent
from depute.core import events as ev
from depute.core.agent import AgentSpec, Isolation, Task
from depute.core.errors import JournalError, ToolError, UsageError
from depute.core.grant import MODES, Mode
from depute.core.journal import Archive
from depute.core.messages import Image
from depute.core.report import Report
from depute.engine.approvals import Approvals, Approve, Decision
from depute.engine.desk import Desk
from depute.engine.halt import Halt
from depute.engine.mapping import MAX_ITEMS
from depute.engine.purse import OnLimit, Purse
from depute.engine.tree import Tree, briefing
from depute.policy.bounds import bounds_of
from depute.sdk import options
from depute.sdk.child import Child, typed
from depute.sdk.feed import Feed, Listener
from depute.sdk.history import open_journal
from depute.sdk.outfitter import Outfitter
from depute.sdk.settings import Settings, find_homes, load_settings
from depute.sdk.settings_merge import merge
from depute.sdk.trust import remember_rules
from depute.tools.delegation import matching_files, one_off

E = TypeVar("E")

MAIN_MAX_TURNS = 200
MAX_PROMPT = 4_000_000  # characters


class Session:
    """Use it as `async with Session(...) as session`. docs/sdk.md describes each argument."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        model: str | None = None,
        mode: Mode | None = None,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        add_dirs: Iterable[str | os.PathLike[str]] = (),
        max_parallel: int | None = None,
        max_agents: int | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        max_usd: float | None = None,
        timeout: float | None = None,
        settings: Mapping[str, Any] | None = None,
        config_from: str | None = None,
        source: str | None = None,
        session: str | None = None,
        agent: str | None = None,
        agents: Iterable[AgentSpec | Mapping[str, Any]] = (),
        tools: Iterable[Callable[..., Any]] = (),
        approve: Approve | None = None,
        on_limit: OnLimit | None = None,
        notify: Callable[[str], None] = options.log_warning,
        budget: Mapping[str, float] | None = None,
        env: Mapping[str, str] | None = None,
        home: str | os.PathLike[str] | None = None,
        user: str | None = None,
        custom_agents: bool = True,
    ) -> None:
        self.id = ev.session_of(session) if session else Tree.new_id()
        self._continues = session is not None
        self._options = options.as_table(
            settings,
            models={"default": model},
            permissions={
                "mode": mode,
                "allow": options.as_list(allow),
                "deny": options.as_list(deny),
                "add_dirs": options.as_list(add_dirs),
            },
            limits={
                "max_parallel": max_parallel,
                "max_agents": max_agents,
                "max_turns": max_turns,
                "max_tokens": max_tokens,
                "max_usd": max_usd,
                "timeout": timeout,
            },
        )
        self._workspace, self._config_from, self._source = workspace, config_from, source
        self._agent, self._agents, self._tools = (
            agent,
            options.as_agents(agents),
            options.as_tools(tools),
        )
        self._approve, self._on_limit, self._notify = approve, on_limit, notify
        self._lifetime = options.lifetime(budget)
        self._env, self._home = env, Path(home) if home else None
        self._user, self._custom_agents = user, custom_agents
        self._allowed: list[str] = []  # by approvals, for this session
        self._past: list[ev.Event] = []
        self._warned: set[str] = set()
        self._feed = Feed(self._set_streaming)
        self._exits = AsyncExitStack()
        self._opened: Desk | None = None

    # Opening and closing

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self._exits = exits
            self._home = find_homes(self._env, self._home)[0]
            self._journal = self._open_journal()
            exits.push_async_callback(self._journal.aclose)
            exits.callback(self._feed.close)
            if self._continues and not await self._journal.session(self.id):
                raise UsageError(f"There is no session {self.id}. See `depute sessions list`.")
            self._writer = await exits.enter_async_context(
                self._journal.drive(self.id, self._feed.publish)
            )
            if self._continues:
                self._past = await self._journal.events(self.id, below=True)
                self._inherit()
            self._wire()
            self._past = []
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        async with self._exits:
            self.interrupt()
            await self._desk.settled()
            self._opened = None
            try:
                await self._writer.committed()
            except JournalError:
                if error[0] is None:
                    raise

    def _open_journal(self) -> Archive:
        assert self._home
        return open_journal(self._home, os.environ if self._env is None else self._env)

    def _inherit(self) -> None:
        """A conversation keeps its place, its source and its top agent."""
        terms = _last(self._past, ev.SessionOpened)
        if self._workspace and os.path.realpath(self._workspace) != terms.workspace:
            raise UsageError(f"Session {self.id} belongs to the workspace {terms.workspace}.")
        self._workspace = terms.workspace
        self._source = terms.source or self._source
        self._config_from = self._config_from or terms.config_from
        self._user = terms.user

    def _wire(self) -> None:
        self.outfitter = outfitter = self._outfit()
        limits = self.settings.config.limits
        tree = Tree(
            host=outfitter,
            workspace=outfitter.folder,
            grant=outfitter.grant,
            policy=outfitter.policy,
            limits=limits,
            purse=Purse(limits, self._lifetime, self._on_limit),
            approvals=Approvals(outfitter.policy, self._approve, self._remember),
            journal=self._journal,
            writer=self._writer,
            publish=self._feed.publish,
            secrets=outfitter.models.secrets,
        )
        tree.streaming = self._feed.streaming
        self._opened = Desk(tree, self._top_spec(tree), self._past)
        self._record_terms()

    def _outfit(self) -> Outfitter:
        settings = load_settings(
            self._workspace or ".",
            overrides=self._options,
            env=self._env,
            home=self._home,
            config_from=self._config_from,
        )
        if self._past and settings.config.models.default is None:
            tiers = replace(settings.config.models, default=self._earlier_spec().model)
            settings = replace(settings, config=replace(settings.config, models=tiers))
        outfitter = Outfitter(
            settings,
            session=self.id,
            source=self._source,
            custom_agents=self._custom_agents,
            agents=self._agents,
            tools=self._tools,
            notify=self._warn,
        )
        self._exits.push_async_callback(outfitter.aclose)
        outfitter.policy.allow(self._allowed)
        for warning in settings.warnings:
            self._warn(warning)
        for problem in outfitter.catalogue.errors[:3]:
            self._warn(f"An agent was left out: {problem.path}: {problem.error}")
        return outfitter

    def _earlier_spec(self) -> ev.RunSpec:
        return _last([e for e in self._past if e.run == self.id], ev.RunStarted).spec

    def _top_spec(self, tree: Tree) -> ev.RunSpec:
        model = self.outfitter.models.default()
        earlier = self._earlier_spec() if self._past else None
        if self._agent or (earlier and earlier.grant.depth):
            agent = self._find(self._agent) if self._agent else earlier and earlier.agent
            assert agent
            return tree.specify(self.id, Task(agent, ""), tree.grant, model)
        return ev.RunSpec(
            id=self.id,
            agent=main_agent(),
            grant=tree.grant,
            model=model.name,
            effort=model.effort,
            max_turns=tree.limits.max_turns or MAIN_MAX_TURNS,
        )

    # Asking

    async def run(self, prompt: str = "", **how: Any) -> Report:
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
        while (ending := desk.tree.runs.get(self.id)) and ending.ending:
            await ending.wait()
        if fields or not desk.record:
            prompt = options.from_template(self.outfitter.source, prompt, fields or {})
        task = self._task(desk.spec.agent, prompt, output)
        desk.spec = replace(
            desk.spec,
            output_schema=task.output_schema,
            isolation=isolation or task.agent.isolation,
            check=check or task.agent.check,
        )
        named = [] if desk.spec.grant.depth else self.outfitter.offer.mentioned(prompt)
        owed = [Task(agent, prompt) for agent in named if not self._barred(agent)]
        return Child(desk, desk.say(briefing(task), tuple(images), owed), output)

    async def dispatch(
        self, subagent_type: str | None = None, prompt: str = "", **how: Any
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
            isolation=isolation,
            check=check,
            fork=fork,
        )
        return Child(self._desk, await self._desk.start(task), output)

    async def map(
        self,
        subagent_type: str,
        prompt: str,
        items: Iterable[object],
        *,
        output: Any = None,
        isolation: Isolation | None = None,
        check: str | None = None,
    ) -> AsyncGenerator[Report, None]:
        """One subagent for each item, with `{item}` filled in. Reports come as they end."""
        if "{item}" not in prompt:
            raise UsageError("The prompt of a map needs {item}, where each item goes.")
        task = self._task(self._find(subagent_type), prompt, output)
        task = replace(task, isolation=isolation, check=check)
        names = [self._desk.tree.clean(str(item)) for item in islice(items, MAX_ITEMS + 1)]
        if isinstance(items, str) or len(names) > MAX_ITEMS:
            raise UsageError(f"A map takes a list of at most {MAX_ITEMS:,} items.")
        reports = self._desk.map(task, names, more_agents=self._agents_may_grow)
        async with aclosing(reports):
            async for report in reports:
                yield typed(report, output)
        await self._writer.committed()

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
        if not (past := await self._journal.events(self.id, below=True)):
            raise UsageError("There is nothing to resume.")
        if self._continues:
            terms = _last(past, ev.SessionOpened)
            self._options, self._allowed = options.resumed(terms, self._options), list(terms.allow)
            self._past, self._continues = past, False
            self._wire()
            self._past = []
        self._check_sandbox()
        desk = self._desk
        try:
            await desk.resume(past, self._agents_may_grow, retry_failed)
        except asyncio.CancelledError:
            self.interrupt()
            raise
        await self._writer.committed()
        report = desk.record and desk.record.report
        assert report
        return report

    def _task(self, agent: AgentSpec, prompt: str, output: Any) -> Task:
        if not prompt.strip():
            raise UsageError("The prompt is empty.")
        if len(prompt) > MAX_PROMPT:
            raise UsageError(f"A prompt may hold at most {MAX_PROMPT:,} characters.")
        self._check_sandbox()
        self._continues = False
        if output is None:
            return Task(agent, prompt)
        from depute.engine.output import schema_for

        return Task(agent, prompt, output_schema=schema_for(output))

    def _find(self, name: str) -> AgentSpec:
        try:
            agent = self.outfitter.offer.get(name)
        except ToolError as error:
            raise UsageError(str(error)) from None
        if reason := self._barred(agent):
            raise UsageError(reason)
        return agent

    def _barred(self, agent: AgentSpec) -> str | None:
        return bounds_of(self.outfitter.grant, "Agent").why_not_name(agent.name)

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

    def cancel(self, run: str) -> bool:
        """Stop one run and everything below it. False if it is not running."""
        if live := self._desk.tree.runs.get(run):
            live.stop(Halt("cancelled", "Cancelled by the user."))
        return bool(live)

    async def message(self, run: str, text: str) -> Child:
        """Steer any running subagent, or ask one of the top agent's finished ones a follow-up."""
        return Child(self._desk, await self._desk.follow_up(run, text))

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

    def _remember(self, rules: Sequence[str], always: bool) -> None:
        self._allowed += rules
        self.outfitter.policy.allow(rules)
        self._record_terms()
        if always and rules:
            remember_rules(self.settings, rules)

    def _record_terms(self) -> None:
        terms = ev.SessionOpened(
            workspace=str(self.settings.workspace),
            mode=self.mode,
            allow=tuple(self._allowed),
            limits=self.settings.config.limits,
            options=options.kept(self._options),
            config_from=self.settings.commit,
            source=self._source,
            user=self._user,
        )
        self._desk.change_terms(terms)

    # Watching

    @property
    def settings(self) -> Settings:
        return self.outfitter.settings

    @property
    def busy(self) -> bool:
        return self._desk.busy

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

    def _set_streaming(self, wanted: bool) -> None:
        if self._opened:
            self._opened.tree.streaming = wanted

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._notify(text)

    @property
    def _desk(self) -> Desk:
        if self._opened is None:
            raise UsageError("The session is not open. Use `async with Session(…) as session`.")
        return self._opened


def _last(events: Sequence[ev.Event], kind: type[E]) -> E:
    return next(event for event in reversed(events) if isinstance(event, kind))
