"""An agent's stored definition against what it would get, by the code that decides at run time."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from depute.agents.tool_names import tool_of
from depute.core.agent import AgentSpec, name_key
from depute.core.config import McpServer
from depute.core.errors import ToolError, UsageError
from depute.core.grant import Grant, Layer, Mode
from depute.core.text import fold
from depute.core.tool import Tool
from depute.policy import grants
from depute.policy.bounds import bounds_of
from depute.policy.rules import among, mcp_prefix, parse_rule
from depute.sdk.agents.manager import find_agent
from depute.sdk.outfitter import Outfitter


class Missing(Struct, frozen=True):
    tool: str  # a tool, `mcp__SERVER` for a whole server, or `Skill(NAME)`
    reason: str


class Explanation(Struct, kw_only=True):
    agent: str
    available: bool
    reason: str | None  # why it is not
    path: str | None
    declared_model: str | None
    model: str | None  # None if no model can be used at all
    effort: str | None
    model_note: str | None
    runtime: str
    runtime_terms: str | None = None  # the setting that an external program is started with
    mode: Mode
    read_only: bool
    declared_tools: tuple[str, ...] | None
    tools: list[str]
    mcp_servers: list[str]
    skills: list[str]
    missing: list[Missing]
    bounds: list[str]  # patterns that confine the tools that it has
    warnings: tuple[str, ...]


async def explain(outfitter: Outfitter, name: str) -> Explanation:
    """As a child of the main agent. A granted MCP server starts if its tool list is not cached."""
    stored, reason = find_agent(outfitter.catalogue, name), None
    try:
        agent = outfitter.offer.get(name)
    except ToolError as error:
        agent, reason = stored.spec, str(error)
    if agent.builtin:  # a source may mean the true built-in, though a file takes its name
        stored = outfitter.catalogue.builtins[agent.name]
    grant = grants.child_grant(outfitter.grant, agent)

    configured = stored.servers | outfitter.settings.config.mcp
    servers, missing_servers = _servers(outfitter, agent, grant, configured)
    tools, missing = await _tools(outfitter, agent, grant, servers)
    skills, missing_skills = _skills(outfitter, agent, grant)
    known = [*tools, *(item.tool for item in missing)]
    missing += [*missing_servers, *_unknown(outfitter, agent, known, configured), *missing_skills]
    reason = (
        reason
        or grants.why_not_named(outfitter.grant, "Agent")
        or bounds_of(outfitter.grant, "Agent").why_not_name(agent.name)
        or ("None of its tools is available." if agent.tools and not tools else None)
    )
    model, effort, note = _model(outfitter, agent)
    explanation = Explanation(
        agent=agent.name,
        available=reason is None,
        reason=reason,
        path=stored.path,
        declared_model=agent.model,
        model=model,
        effort=effort,
        model_note=note,
        runtime=agent.runtime,
        mode=outfitter.policy.mode_for(grant),
        read_only=grants.is_read_only(grant) or outfitter.policy.mode == "plan",
        declared_tools=agent.tools,
        tools=tools,
        mcp_servers=servers,
        skills=skills,
        missing=missing,
        bounds=_bounds(grant, tools),
        warnings=stored.warnings,
    )
    if agent.runtime != "native":
        await _as_external(explanation, outfitter, agent)
    return explanation


async def _as_external(it: Explanation, outfitter: Outfitter, agent: AgentSpec) -> None:
    from depute.sdk.agents.explain_runtime import prospect

    ahead = await prospect(outfitter, agent)
    it.reason = it.reason or ahead.refusal
    it.available, it.runtime_terms = it.reason is None, ahead.terms or None
    if not ahead.refusal:
        why = f"It runs in {agent.runtime}, which is given nothing like this tool."
        # No change to its definition would give it these.
        it.missing = [Missing(m.tool, why) if m.tool[:5] == "Agent" else m for m in it.missing]
        it.missing += [Missing(tool, why) for tool in it.tools if tool not in ahead.tools]
        it.tools = [tool for tool in it.tools if tool in ahead.tools]
        it.read_only, it.mcp_servers, it.skills = not ahead.writes, [], []


def _model(outfitter: Outfitter, agent: AgentSpec) -> tuple[str | None, str | None, str | None]:
    if agent.runtime != "native":
        from depute.runtimes.external.model import model_of

        external, said = model_of(agent)
        return external.name, external.effort, said
    try:
        parent = outfitter.models.default()
        if agent.fork:
            return parent.name, parent.effort, "A fork runs on its parent's model."
        model, note = outfitter.choose_model(agent, parent)
    except UsageError as error:
        return None, None, str(error)
    return model.name, model.effort, note


async def _tools(
    outfitter: Outfitter, agent: AgentSpec, grant: Grant, servers: list[str]
) -> tuple[list[str], list[Missing]]:
    kit = await outfitter.kit(agent, grant)
    every: dict[str, Tool[Any]] = {tool.name: tool for tool in outfitter.tools} | dict(kit.tools)
    if outfitter.hub:
        whole = Grant((Layer(grants.origin_of(agent), mcp_servers=tuple(servers)),))
        listed = await outfitter.hub.tools_for(whole)
        every |= {tool.name: tool for tool in listed if tool.name.startswith("mcp__")}
    tools, missing = [], []
    for name, tool in every.items():
        reason = grants.why_not(grant, tool)
        if not reason and tool.writes and outfitter.policy.mode == "plan":
            reason = f"{name} can change things, and the session is in plan mode. Set --mode."
        if reason and agent.builtin and f"tools of agent {agent.name}." in reason:
            reason = (
                f"{name} is not among the tools of agent {agent.name}, which are fixed. "
                "Use another agent, or define one with `depute agents new`."
            )
        if reason:
            missing.append(Missing(name, reason))
        else:
            tools.append(name)
    return tools, missing


def _servers(
    outfitter: Outfitter, agent: AgentSpec, grant: Grant, configured: Mapping[str, McpServer]
) -> tuple[list[str], list[Missing]]:
    servers, missing = [], []
    for name, server in configured.items():
        off = f"MCP server {name} is switched off. Remove `enabled = false` from [mcp.{name}]."
        if reason := grants.why_not_server(grant, name) if server.enabled else off:
            missing.append(Missing(f"mcp__{name}", reason))
        else:
            servers.append(name)
    for name in agent.mcp_servers or ():
        if not any(among(known, [name]) for known in configured):
            missing.append(Missing(f"mcp__{name}", _no_server(outfitter, name)))
    return servers, missing


def _no_server(outfitter: Outfitter, name: str) -> str:
    if not outfitter.settings.trusted and f"mcp.{name}" in outfitter.settings.guarded:
        return (
            f"MCP server {name} comes from this project, which is not trusted. Run `depute trust`."
        )
    if name in outfitter.catalogue.servers:
        return (
            f"MCP server {name} is inline in another agent. To share it, move it to [mcp.{name}]."
        )
    return f"No MCP server is named {name}. Add [mcp.{name}] to your settings."


def _unknown(
    outfitter: Outfitter, agent: AgentSpec, known: list[str], configured: Mapping[str, McpServer]
) -> list[Missing]:
    """Tools that the definition lists, but that nothing provides."""
    missing = []
    for name in dict.fromkeys(map(tool_of, agent.tools or ())):
        rule = parse_rule(name)
        if name == "mcp__*" or any(rule.names(fold(tool)) for tool in known):
            continue
        server = name.removeprefix("mcp__").partition("__")[0]
        if not name.startswith("mcp__"):
            reason = f"depute has no tool named {name}. Check its spelling, or take it out."
        elif mcp_prefix(fold(server)) in (mcp_prefix(fold(each)) for each in configured):
            reason = f"MCP server {server} offers no such tool to this agent, or did not start."
        else:
            reason = _no_server(outfitter, server)
        missing.append(Missing(name, reason))
    return missing


def _skills(
    outfitter: Outfitter, agent: AgentSpec, grant: Grant
) -> tuple[list[str], list[Missing]]:
    reasons = {s.name: grants.why_not_skill(grant, s.name) for s in outfitter.skills.all.values()}
    for name in agent.skills or ():
        if not any(among(known, [name], name_key) for known in reasons):
            reasons[name] = f"No skill is named {name}. Add .depute/skills/{name}/SKILL.md."
    missing = [Missing(f"Skill({name})", reason) for name, reason in reasons.items() if reason]
    return [name for name, reason in reasons.items() if not reason], missing


def _bounds(grant: Grant, tools: list[str]) -> list[str]:
    lines = []
    for tool in tools:
        bounds = bounds_of(grant, tool)
        lines += [f"never {rule.text}, by {layer.origin}" for rule, layer in bounds.denied]
        for rules, layer in bounds.scopes:
            lines.append(f"only {', '.join(rule.text for rule in rules)}, by {layer.origin}")
    return list(dict.fromkeys(lines))


def explanation_lines(it: Explanation) -> Iterator[str]:
    yield (
        f"{it.agent} is available." if it.available else f"{it.agent} is not available. {it.reason}"
    )
    effort = f", effort {it.effort}" if it.effort else ""
    declared = "inherits" if it.declared_tools is None else ", ".join(it.declared_tools) or "none"
    rows = [
        ("File", it.path),
        ("Model", f"{it.declared_model or 'inherit'} -> {it.model or 'none'}{effort}"),
        ("", it.model_note),
        ("Runtime", it.runtime_terms),
        ("Mode", it.mode + (", read-only: commands may only observe" if it.read_only else "")),
        ("Declares", declared),
        ("Gets", ", ".join(it.tools) or "no tools"),
        ("Servers", ", ".join(it.mcp_servers)),
        ("Skills", ", ".join(it.skills)),
        *(("Bound", bound) for bound in it.bounds),
        *(("Warning", warning) for warning in it.warnings),
    ]
    yield ""
    yield from (f"{label:9} {value}" for label, value in rows if value)
    if it.missing:
        yield "\nMissing"
        width = min(max(len(item.tool) for item in it.missing), 24)
        yield from (f"  {item.tool:{width}}  {item.reason}" for item in it.missing)
