"""Turns settings into what runs work with: a catalogue, models, tools and prompts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from depute.agents.catalogue import Catalogue
from depute.agents.instructions import Instructions
from depute.agents.programs import RUNTIME_WITHHELD
from depute.agents.prompts import system_prompt
from depute.agents.skills import Skills
from depute.core.agent import AgentSpec, name_key
from depute.core.config import Source
from depute.core.errors import UsageError
from depute.core.grant import Grant
from depute.core.model import Model
from depute.core.tool import Intent, Tool
from depute.engine.host import Hooks, Kit, Runtime
from depute.engine.loop import converse
from depute.engine.run import Run
from depute.models.registry import Models
from depute.policy.bounds import bounds_of
from depute.policy.grants import origin_of, root_grant, why_not, why_not_named
from depute.policy.judge import Policy
from depute.sdk.agents.servers import with_variables
from depute.sdk.settings.levels import Settings
from depute.sdk.settings.nesting import terms_of
from depute.tools.bash import shell_tools
from depute.tools.delegation import Agent, AgentControl, AgentMap
from depute.tools.files import file_tools
from depute.tools.skill import Skill
from depute.tools.todo import TodoWrite
from depute.tools.web import web_tools
from depute.workspace.folder import Folder
from depute.workspace.sandbox import sandbox_problem

if TYPE_CHECKING:
    from depute.tools.mcp import McpHub


class Outfitter:
    """Implements `engine.host.Host`. Making one starts no program and sends no request."""

    def __init__(
        self,
        settings: Settings,
        *,
        session: str = "",
        source: str | None = None,
        user: str | None = None,
        custom_agents: bool = True,
        agents: Sequence[AgentSpec] = (),
        tools: Sequence[Tool[Any]] = (),
        notify: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.settings, self._extra_tools, self._notify = settings, tools, notify
        self._user = user
        config, home, user_home = settings.config, settings.home, settings.user_home
        self.source = _source(settings, source)
        self.grant = root_grant(settings.ceilings, source, self.source)
        self.models = Models(
            config, env=settings.env, home=home, workspace=settings.workspace, notify=notify
        )
        self.folder = Folder(
            settings.workspace,
            config=config,
            env=settings.env,
            home=home,
            user_home=user_home,
            store=home / "sessions" / session,
            hidden_variables=self.models.key_variables,
        )
        self.policy = Policy(
            config.permissions.mode,
            config.permissions.allow,
            root=str(settings.workspace),
            user_home=str(user_home) if user_home else None,
            sandboxed=lambda: self.sandbox_problem is None,
            networked=config.sandbox.network,
        )
        self.catalogue = Catalogue.load(
            settings.project,
            home=home,
            user_home=user_home,
            config=config,
            trusted=settings.trusted,
            extra=agents,
        )
        can_edit = self.policy.mode != "plan" and not why_not_named(self.grant, "Edit")
        self.offer = self.catalogue.offered(self.source, can_edit, custom_agents)
        self.one_offs = not self.source or self.source.kind == "interactive"
        self.skills = Skills(
            settings.project, home=home, user_home=user_home, trusted=settings.trusted
        )
        self._instructions: dict[object, Instructions] = {}
        self._kits: dict[object, Kit] = {}
        if tools:
            from depute.tools.function import check_names

            check_names(tools, self.tools)

    @cached_property
    def sandbox_problem(self) -> str | None:
        settings = self.settings
        return sandbox_problem(settings.config.sandbox, settings.env, settings.workspace)

    @cached_property
    def hub(self) -> McpHub | None:
        inline = {
            origin_of(item.spec): with_variables(item.servers, self.settings.env, self._notify)
            for item in self.catalogue.custom.values()
            if item.servers and item.enabled
        }
        if not (servers := self.settings.config.mcp) and not inline:
            return None
        from depute.tools.mcp import McpHub

        return McpHub(
            servers,
            env=self.settings.env,
            home=self.settings.home,
            workspace=self.settings.workspace,
            hidden_variables=self.models.key_variables,
            notify=self._notify,
            inline=inline,
            vet=partial(self._why_unvouched, self.settings.workspace),
        )

    @cached_property
    def tools(self) -> list[Tool[Any]]:
        """Every tool that a grant can hold, but for MCP tools and an agent's memory."""
        return [
            *_folder_tools(self.folder),
            *web_tools(self.settings.config.web, self.settings.env),
            Skill(self.skills),
            TodoWrite(),
            *self._extra_tools,
            Agent(self.offer, self.one_offs),
            AgentMap(self.offer),
            AgentControl(self.offer),
        ]

    @cached_property
    def _own_tools(self) -> list[Tool[Any]]:
        from depute.sdk.own_tools import OPERATIONS

        return [operation(self.settings, self.offer, self._user) for operation in OPERATIONS]

    def model(self, name: str, effort: str | None) -> Model:
        if ":" in name.partition("/")[0]:
            from depute.runtimes.external.model import ExternalModel

            return ExternalModel(name, effort)
        return self.models.get(name, effort)

    def choose_model(self, agent: AgentSpec, parent: Model) -> tuple[Model, str | None]:
        if agent.runtime != "native":
            from depute.runtimes.external.model import model_of

            return model_of(agent)
        model, note = self.models.choose(agent.model, agent.effort, parent)
        stored = None if agent.builtin else self.catalogue.custom.get(name_key(agent.name))
        if stored and RUNTIME_WITHHELD in stored.warnings:
            note = f"Runs in depute itself: {RUNTIME_WITHHELD}. {note or ''}".strip()
        return model, note

    def terms_of(self, run: Run) -> str:
        return terms_of(run, self.settings)

    def runtime(self, run: Run) -> Runtime:
        if run.spec.agent.runtime != "native":
            from depute.runtimes.external.runtime import run_external

            return partial(run_external, self._why_unvouched)
        return converse

    async def equip(self, run: Run) -> Kit:
        kit = await self.kit(run.spec.agent, run.grant)
        if run.spec.fork_at is not None and run.parent:
            # The same request as the parent's, byte for byte. The gate does the narrowing.
            shared = getattr(run.parent, "kit", None) or await self.equip(run.parent)
            missing = {
                tool.name: why for tool in shared.offered if (why := why_not(run.grant, tool))
            }
            kit = replace(
                kit, system=shared.system, offered=shared.offered, missing=missing | kit.missing
            )
        if run.workspace is not self.folder:
            own = {tool.name: tool for tool in _folder_tools(cast(Folder, run.workspace))}
            tools = {name: own.get(name, tool) for name, tool in kit.tools.items()}
            hooks = self._hooks(run.spec.agent, cast(Folder, run.workspace))
            kit = replace(kit, tools=tools, hooks=hooks)
        return kit

    async def kit(self, agent: AgentSpec, grant: Grant) -> Kit:
        if agent.runtime != "native":  # its program brings the tools
            workspace, top = str(self.settings.workspace), self._instructions_for(grant).top()
            role = system_prompt(agent, is_child=True, workspace=workspace, instructions=top)
            return Kit(role, (), {}, {}, lambda name: (), self._hooks(agent))
        more = await self.hub.tools_for(grant) if self.hub else []
        if any(layer.depute_tools for layer in grant.layers):
            more += self._own_tools
        key, notes = (agent, grant, *more), ""
        if agent.memory:
            memory, notes = self._memory(agent, grant)
            more = [*more, memory]
        if (kit := self._kits.get((key, notes))) is None:
            kit = self._kits[key, notes] = self._assemble(agent, grant, more, notes)
        return kit

    def bare_kit(self, agent: AgentSpec, grant: Grant) -> Kit:
        """Without MCP tools, so that it starts no server."""
        if (kit := self._kits.get(key := ((agent, grant), ""))) is None:
            kit = self._kits[key] = self._assemble(agent, grant, [], "")
        return kit

    def _memory(self, agent: AgentSpec, grant: Grant) -> tuple[Tool[Any], str]:
        """Only a run that may edit without asking writes notes into the project."""
        from depute.tools.memory import Memory

        settings, view = self.settings, self.policy.view(grant)
        private = replace(agent, memory="local") if agent.memory == "project" else agent
        own = Memory(private, workspace=settings.workspace, home=settings.home)
        if private is agent:
            return own, own.notes()
        shared = Memory(agent, workspace=settings.project, home=settings.home)
        name = str(shared.path.relative_to(settings.project))
        edit = Intent("Edit", "edit", places=(self.folder.locate("notes.md"),))
        may_edit = self.policy.judge(grant, edit).action == "allow" and not settings.commit
        notes = ["" if view.has_deny_rule(name) else shared.notes(), own.notes()]
        tool = shared if may_edit and not view.has_deny_rule(name, edits=True) else own
        return tool, "\n".join(filter(None, notes))

    def _assemble(self, agent: AgentSpec, grant: Grant, more: list[Tool[Any]], notes: str) -> Kit:
        every = [*self.tools, *more]
        missing = {tool.name: why for tool in every if (why := why_not(grant, tool))}
        tools = {tool.name: tool for tool in every if tool.name not in missing}
        skills = self.skills.listing(grant) if "Skill" in tools else ""
        unused = () if self.skills.all else ("Skill",)
        instructions = self._instructions_for(grant)
        system = system_prompt(
            agent,
            is_child=grant.depth > 0,
            workspace=str(self.settings.workspace),
            instructions=instructions.top(),
            agents=self.offer.listing() if "Agent" in tools else "",
            skills=skills,
            memory=notes,
        )
        offered = [tool for tool in tools.values() if tool.offered and tool.name not in unused]
        return Kit(system, offered, tools, missing, instructions.nested, self._hooks(agent))

    def _hooks(self, agent: AgentSpec, worktree: Folder | None = None) -> Hooks | None:
        if not (hooks := (*self.settings.config.hooks, *agent.hooks)):
            return None
        from depute.tools import hooks as programs

        return programs.Hooks(
            hooks,
            workspace=self.settings.workspace,
            env=self.settings.env,
            hidden_variables=self.models.key_variables,
            worktree=worktree.root if worktree else None,
            vet=partial(self._why_unvouched, (worktree or self.folder).root),
        )

    def _why_unvouched(self, root: Path, command: str) -> str | None:
        from depute.sdk.settings.powers import why_unvouched

        return why_unvouched(self.settings, str(root), command)

    def _instructions_for(self, grant: Grant) -> Instructions:
        key = tuple(rule.pattern for rule, _ in bounds_of(grant, "Read").denied)
        if key not in self._instructions:
            self._instructions[key] = Instructions(
                self.settings.project,
                home=self.settings.home,
                user_home=self.settings.user_home,
                readable=partial(self._readable, grant),
                above=self.settings.above,
            )
        return self._instructions[key]

    def _readable(self, grant: Grant, path: str) -> bool:
        """Whether the session may read a project's file unasked, and `grant` does not deny it."""
        guard = self.folder.guard
        if self.settings.project != self.settings.workspace:
            guard = type(guard)(self.settings.project, user_home=self.settings.user_home)
        intent = Intent("Read", "read", places=(place := guard.locate(path),))
        view = self.policy.view(grant)
        if view.has_deny_rule(place.name) or view.has_deny_rule(place.spelled or place.name):
            return False
        if place.name.startswith(tuple(f"{top}/" for top in self.settings.above)):
            return place.name.lower().endswith(".md") and not view.hides(place.name)
        if why_not_named(self.grant, "Read"):
            return place.inside and not self.policy.view(self.grant).hides(place.name)
        return place.inside and self.policy.judge(self.grant, intent).action == "allow"

    async def aclose(self) -> None:
        if hub := self.__dict__.get("hub"):
            await hub.aclose()
        await self.models.aclose()


def _folder_tools(folder: Folder) -> list[Tool[Any]]:
    return [*file_tools(folder), *shell_tools(folder)]


def _source(settings: Settings, name: str | None) -> Source | None:
    sources = settings.config.sources
    if name is None or name in sources:
        return sources.get(name or "")
    known = f"Known: {', '.join(sources)}." if sources else f"Add [sources.{name}] to config.toml."
    raise UsageError(f"There is no source named {name!r}. {known}")
