"""The catalogue. It is the same files that the command line reads and writes."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from fastapi import Query
from msgspec import Struct
from pydantic import Field

from depute.agents.catalogue import Problem as FileProblem
from depute.agents.tool_names import TOOLS
from depute.core.agent import BUILTIN_PREFIX
from depute.sdk.agents.explain import Explanation, explain
from depute.sdk.agents.manager import AgentManager, Stored, could_start_programs
from depute.sdk.outfitter import Outfitter
from depute.sdk.own_tools import OPERATIONS
from depute.sdk.settings.model_choices import model_choices
from depute.tools.mcp.listing import ListingCache
from depute.web.routes.agent_fields import Agent, AgentChanges, AgentSummary, NewAgent, values_of
from depute.web.routing import Body, Context, Ctx, Paged, Routes, Text
from depute.web.trust import keeping_trust

routes = Routes("agents")


class AgentList(Struct):
    agents: list[AgentSummary]
    next: int | None
    errors: list[FileProblem]


class Position(Body):
    position: Annotated[int, Field(ge=0, le=10**6)]


class Choices(Struct):
    tools: list[str]
    mcp_servers: dict[str, list[str]]  # with their tools, once they have been started
    depute_tools: list[str]
    skills: list[str]
    models: list[str]


@routes("GET /agents", "view-agents")
def list_agents(ctx: Ctx, page: Paged, search: Text = "") -> AgentList:
    """In the order that parents see. Every word of `search` must be in the name or description."""
    catalogue, words = ctx.site.manager(ctx.user).catalogue(), search.casefold().split()
    found = [
        each
        for each in catalogue.definitions
        if all(word in f"{each.spec.name} {each.spec.description}".casefold() for word in words)
    ]
    shown, following = page.of(found)
    agents = [msgspec.convert(values_of(each), AgentSummary) for each in shown]
    return AgentList(agents, following, catalogue.errors[:100])


@routes("POST /agents", "manage-agents", 201)
def create_agent(ctx: Ctx, body: NewAgent) -> Agent:
    """Write a definition into the project's .depute/agents."""
    _check_reach(ctx, fields := body.against(None))
    fields = {key: value for key, value in fields.items() if value is not None}
    return _saved(ctx, lambda: ctx.site.manager(ctx.user).create(fields))


# A name may hold a slash, so whatever concerns one agent but is not its definition has a path
# of its own.
@routes("GET /agents/{name:path}", "view-agents")
def get_agent(ctx: Ctx, name: str) -> Agent:
    return _shown(ctx, ctx.site.manager(ctx.user).get(name))


@routes("PUT /agents/{name:path}", "manage-agents")
def update_agent(ctx: Ctx, name: str, body: AgentChanges) -> Agent:
    """With the `version` that was read, a change that someone made since gives 409."""
    manager = ctx.site.manager(ctx.user)
    stored = _changeable(ctx, manager, name, body.version)
    _check_reach(ctx, changes := body.against(stored.definition))
    if "enabled" in changes:
        changes["disabled"] = None
    return _saved(ctx, lambda: manager.update(name, changes, stored.version) if changes else stored)


@routes("DELETE /agents/{name:path}", "manage-agents", 204)
def delete_agent(ctx: Ctx, name: str, version: str | None = None) -> None:
    manager = ctx.site.manager(ctx.user)
    manager.delete(name, _changeable(ctx, manager, name, version).version)


@routes("PUT /agent-order/{name:path}", "manage-agents", 204)
def move_agent(ctx: Ctx, name: str, body: Position) -> None:
    """Put an agent at this index of the list."""
    ctx.site.manager(ctx.user).move(name, body.position)


@routes("GET /explain/{name:path}", "view-agents")
async def explain_agent(
    ctx: Ctx, name: str, source: Annotated[str | None, Query(max_length=200)] = None
) -> Explanation:
    """What the agent would get in a session of this user's from `source`, and why not more."""
    outfitter = Outfitter(
        ctx.site.settings(),
        source=ctx.site.source(source),
        user=ctx.user.name,
        custom_agents=ctx.user.custom_agents,
    )
    try:
        return await explain(outfitter, name)
    finally:
        await outfitter.aclose()


@routes("GET /choices", "view-agents")
def get_choices(ctx: Ctx) -> Choices:
    """What a definition can name. No MCP server is started for this."""
    outfitter = Outfitter(settings := ctx.site.settings())
    caches = {
        name: ListingCache(server, home=settings.home, workspace=settings.workspace)
        for name, server in settings.config.mcp.items()
    }
    return Choices(
        tools=list(TOOLS),
        mcp_servers={name: [tool.name for tool in it.load() or ()] for name, it in caches.items()},
        depute_tools=[operation.name.rpartition("__")[2] for operation in OPERATIONS],
        skills=[skill.name for skill in outfitter.skills.all.values()],
        models=list(model_choices(settings)),
    )


def _saved(ctx: Context, write: Callable[[], Stored]) -> Agent:
    with keeping_trust(ctx.site, ctx.user) as changed:
        definition = write().definition
        changed += filter(None, ("agents", definition.path))
    prefix = BUILTIN_PREFIX if definition.spec.builtin else ""
    return get_agent(ctx, prefix + definition.spec.name)


def _shown(ctx: Context, stored: Stored) -> Agent:
    locked = None
    if not ctx.user.may("manage-agents"):
        locked = "Changing agents takes the manage-agents permission."
    elif not ctx.user.may("admin") and (change := _admin_only(stored)):
        locked = f"{change} takes the admin permission."
    values = values_of(stored.definition) | {"version": stored.version, "locked": locked}
    return msgspec.convert(values, Agent)


def _changeable(ctx: Context, manager: AgentManager, name: str, version: str | None) -> Stored:
    stored = manager.current(name, version)
    if change := _admin_only(stored):
        ctx.require("admin", change)
    return stored


def _admin_only(stored: Stored) -> str | None:
    if could_start_programs(stored):
        return "Changing an agent that starts programs"
    if stored.definition.scope in ("user", "settings"):
        return "Changing an agent that is not one of this project's files"
    return None


def _check_reach(ctx: Context, changes: Mapping[str, Any]) -> None:
    """Managing agents reaches no program and no path on the host."""
    for key in ("hooks", "command", "runtime"):
        if changes.get(key):
            ctx.require("admin", f"`{key}` starts a program, so it")
    servers = changes.get("mcpServers") or ()
    if isinstance(servers, dict) or not all(isinstance(each, str) for each in servers):
        ctx.require("admin", "Defining an MCP server")
    if changes.get("memory") == "user":
        ctx.require("admin", "A memory that other projects share")
    model = changes.get("model") or ""
    names_a_file = model.strip().lower().startswith(("script/", "local/"))
    if names_a_file and model not in model_choices(ctx.site.settings()):
        ctx.require("admin", "A model that names a file")
