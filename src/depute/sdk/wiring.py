"""A session's arguments, and how they become a journal, an outfitter and a tree."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec.structs import replace

from depute.agents.prompts import main_agent
from depute.core import events as ev
from depute.core.agent import AgentSpec, Task
from depute.core.errors import JournalError, ToolError, UsageError
from depute.core.grant import Mode
from depute.core.journal import Archive
from depute.engine.approvals import Approvals, Approve
from depute.engine.desk import Desk
from depute.engine.purse import OnLimit, Purse
from depute.engine.tree import Tree
from depute.policy.bounds import bounds_of
from depute.sdk import options, telemetry
from depute.sdk.feed import Feed
from depute.sdk.history.sessions import open_journal
from depute.sdk.outfitter import Outfitter
from depute.sdk.settings.levels import Settings, find_homes, load_settings
from depute.sdk.settings.merge import merge
from depute.sdk.settings.trust import remember_rules

if TYPE_CHECKING:
    from depute.sdk.remote.caller import Sender

E = TypeVar("E")

MAIN_MAX_TURNS = 200


class Wiring:
    """The half of `Session` that opens and closes it."""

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
        remote: bool = False,
    ) -> None:
        self.id = ev.session_of(session) if session else Tree.new_id()
        self._continues = session is not None
        self._options = options.as_overrides(locals())
        self._workspace, self._config_from, self._source = workspace, config_from, source
        self._agent, self._tools = agent, options.as_tools(tools)
        self._agents = options.as_agents(agents, self._tools)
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
        self._sender: Sender | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self._exits = exits
            self._home = find_homes(self._env, self._home)[0]
            if telemetry.wanted(env := os.environ if self._env is None else self._env):
                await exits.enter_async_context(telemetry.traced(self._feed, env, self._warn))
            self._journal = self._open_journal()
            exits.push_async_callback(self._journal.aclose)
            exits.callback(self._feed.close)
            if self._continues and not await self._journal.session(self.id):
                raise UsageError(f"There is no session {self.id}. See `depute sessions list`.")
            self._writer = await exits.enter_async_context(
                self._journal.drive(self.id, self._feed.publish)
            )
            if self._continues:
                self._past = await self._journal.outline(self.id)
                self._inherit()
            self._wire()
            self._past = []
            if self._sender:
                await self._sender.scheduler.connect()
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        async with self._exits:
            self._desk.interrupt()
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
        sender = self._to_workers()
        make_tree: Callable[..., Tree] = partial(sender.tree, self._past) if sender else Tree
        tree = make_tree(
            host=outfitter,
            workspace=outfitter.folder,
            grant=outfitter.grant,
            policy=outfitter.policy,
            limits=limits,
            purse=(sender.purse if sender else Purse)(limits, self._lifetime, self._on_limit),
            approvals=Approvals(outfitter.policy, self._approve, self._remember),
            journal=self._journal,
            writer=self._writer,
            publish=self._feed.publish,
            secrets=outfitter.models.secrets,
        )
        tree.streaming = self._feed.streaming
        desk = Desk(tree, self._top_spec(tree), self._past)
        if self._opened:
            desk.notes = self._opened.notes
        self._opened, self._sender = desk, sender
        if sender:
            self._exits.push_async_callback(sender.aclose)
        self._record_terms()

    def _to_workers(self) -> "Sender | None":
        """A session that has left runs with workers needs them back, whatever its settings."""
        wanted = self.settings.config.remote.enabled
        if not (wanted or any(isinstance(event, ev.Relayed) for event in self._past)):
            return None
        from depute.core.extras import missing_extra

        if problem := missing_extra("remote", "Running on workers"):
            raise UsageError(problem)
        from depute.runtimes.remote.notes import open_handoffs
        from depute.sdk.remote.caller import Sender

        if not (wanted or open_handoffs(self._past)):
            return None
        return Sender(self.outfitter, self._journal, self.id, self._tools, self._warn)

    def _rewire(self, past: list[ev.Event]) -> None:
        """Take up the terms that the session had, under the arguments that are given now."""
        terms = _last(past, ev.SessionOpened)
        self._options, self._allowed = options.resumed(terms, self._options), list(terms.allow)
        self._past = past
        self._wire()
        self._past = []

    async def reload(self, settings: Mapping[str, Any] | None = None) -> None:
        """Read settings, trust and agents again, between requests. `settings` outrank the files.

        If that raises, the session stays as it was.
        """
        await self._writer.committed()
        past = await self._journal.outline(self.id)
        if self._desk.busy:
            raise UsageError("The session is still working.")
        given, outfitter = self._options, self.outfitter
        self._options, self._past = merge(given, options.as_table(settings)), past
        try:
            self._wire()
        except BaseException:
            self._options, self.outfitter = given, outfitter
            raise
        finally:
            self._past = []
        await outfitter.aclose()

    def _outfit(self) -> Outfitter:
        settings = load_settings(
            self._workspace or ".",
            overrides=self._options,
            env=self._env,
            home=self._home,
            config_from=self._config_from,
        )
        if settings.refusal:
            raise UsageError(settings.refusal)
        native = self._past and self._earlier_spec().agent.runtime == "native"
        if native and settings.config.models.default is None:
            tiers = replace(settings.config.models, default=self._earlier_spec().model)
            settings = replace(settings, config=replace(settings.config, models=tiers))
        outfitter = Outfitter(
            settings,
            session=self.id,
            source=self._source,
            user=self._user,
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

    def _remember(self, rules: Sequence[str], always: bool) -> None:
        self._allowed += rules
        self.outfitter.policy.allow(rules)
        self._record_terms()
        if always and rules:
            remember_rules(self.settings, rules)

    def _record_terms(self) -> None:
        terms = ev.SessionOpened(
            workspace=str(self.settings.workspace),
            mode=self.outfitter.policy.mode,
            allow=tuple(self._allowed),
            limits=self.settings.config.limits,
            options=options.kept(self._options),
            config_from=self.settings.commit,
            source=self._source,
            user=self._user,
        )
        self._desk.change_terms(terms)
        if self._sender:
            self._sender.share_rules()

    @property
    def settings(self) -> Settings:
        return self.outfitter.settings

    def _set_streaming(self, wanted: bool) -> None:
        if self._opened:
            self._opened.tree.streaming = wanted
        if self._sender:
            self._sender.share_rules()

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
