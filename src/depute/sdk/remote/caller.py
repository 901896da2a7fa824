"""Wires a session whose children run on workers."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn, cast

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.config import Limits
from depute.core.errors import UsageError
from depute.core.journal import Archive
from depute.core.model import Model, ModelInfo
from depute.core.text import fold
from depute.core.tool import Tool
from depute.engine.host import Kit
from depute.engine.purse import OnLimit
from depute.engine.run import Run
from depute.journal.shared import SharedJournal
from depute.models.registry import Models
from depute.policy.rules import parse_rules
from depute.runtimes.remote import notes
from depute.runtimes.remote.caller import CallerTree
from depute.runtimes.remote.parcels import Parcels
from depute.runtimes.remote.purse import SharedPurse
from depute.runtimes.remote.surroundings import Surroundings
from depute.runtimes.remote.temporal import Scheduler
from depute.sdk.outfitter import Outfitter


class Sender:
    """Implements `runtimes.remote.caller.Sender`."""

    def __init__(
        self,
        outfitter: Outfitter,
        journal: Archive,
        session: str,
        functions: Sequence[Tool[Any]],
        warn: Callable[[str], None],
    ) -> None:
        if not isinstance(journal, SharedJournal):
            raise UsageError(
                "Remote workers need a PostgreSQL that they share with you: set "
                "DEPUTE_DATABASE_URL to postgresql://USER@HOST/DATABASE."
            )
        self._outfitter, self._journal, self._session = outfitter, journal, session
        self._functions, self.warn = functions, warn
        settings = outfitter.settings
        self.scheduler = Scheduler(settings.config.remote, settings.env)
        self.parcels = Parcels(journal.store, session, outfitter.folder.git)
        outfitter.models = _Keyless(
            settings.config,
            env=settings.env,
            home=settings.home,
            workspace=settings.workspace,
            notify=warn,
        )
        if functions:
            warn("Workers lack your Python tools. An agent that lists one runs here instead.")
        if settings.config.permissions.add_dirs:
            warn("Workers get only the workspace, and not the added folders.")

    def purse(
        self, limits: Limits, lifetime: Limits | None, on_limit: OnLimit | None
    ) -> SharedPurse:
        self._purse = SharedPurse(self._journal.store, self._session, limits, lifetime, on_limit)
        return self._purse

    def tree(self, past: Sequence[ev.Event], **parts: Any) -> CallerTree:
        self._tree = CallerTree(self, past, **parts)
        return self._tree

    def share_rules(self) -> None:
        self._tree.share_rules()

    async def aclose(self) -> None:
        await self._purse.aclose()

    @cached_property
    def setup(self) -> notes.Setup:
        outfitter, settings = self._outfitter, self._outfitter.settings
        config, (agents, builtins) = settings.config, outfitter.offer.tables
        return notes.Setup(
            workspace=str(settings.workspace),
            surroundings=Surroundings.of(outfitter.folder.index, settings.env),
            user_home=str(settings.user_home) if settings.user_home else None,
            limits=config.limits,
            models=replace(config.models, default=outfitter.models.default().name),
            model_info=config.model_info,
            hooks=config.hooks,
            network=config.sandbox.network,
            servers=tuple(name for name, server in config.mcp.items() if server.enabled),
            agents=dict(agents),
            builtins=dict(builtins),
            one_offs=outfitter.one_offs,
        )

    def why_local(self, spec: ev.RunSpec) -> str | None:
        listed = {rule.tool for rule in parse_rules(spec.agent.tools or ())}
        if any(fold(function.name) in listed for function in self._functions):
            return "it lists a Python tool"
        return needs_the_caller(spec)

    async def kit(self, run: Run) -> Kit:
        if run.spec.fork_at is not None and run.parent:
            return getattr(run.parent, "kit", None) or await self._outfitter.equip(run.parent)
        return self._outfitter.bare_kit(run.spec.agent, run.grant)

    def stand_in(self, model: Model) -> Model:
        return _Named(model.name, model.effort)


def needs_the_caller(spec: ev.RunSpec) -> str | None:
    if spec.agent.runtime != "native":
        return f"its runtime, {spec.agent.runtime}, is a program of the user's"
    if spec.agent.memory:
        return "it has a memory"
    return "it has deputeTools" if spec.agent.depute_tools else None


class _Named:
    """A model that only workers call. With a `problem`, a run that needs it here fails so."""

    info = ModelInfo()

    def __init__(self, name: str, effort: str | None, problem: str | None = None) -> None:
        self.name, self.effort, self._problem = name, effort, problem

    async def ready(self) -> None:
        if self._problem:
            raise UsageError(self._problem)

    def worst_cost(self, input_tokens: int, output_tokens: int) -> None:
        return None

    def open(self, system: str, tools: Sequence[Tool[Any]]) -> NoReturn:
        raise UsageError(self._problem or f"{self.name} is called by workers only.")

    async def aclose(self) -> None:
        pass


class _Keyless(Models):
    """The caller needs neither the key nor the address of a model that only workers call."""

    def _make(self, name: str, effort: str | None) -> Any:
        try:
            return super()._make(name, effort)
        except UsageError as error:
            return cast(Model, _Named(name, effort, str(error)))
