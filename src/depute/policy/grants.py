"""How grants are made, and which tools, servers and skills they leave.

Each `why_not` gives None for yes, or else the layer that says no and how to change that.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from depute.core.agent import MAX_SPAWN_DEPTH, AgentSpec, name_key
from depute.core.config import Source
from depute.core.grant import Grant, Layer
from depute.core.text import fold
from depute.core.tool import Tool
from depute.policy.bounds import bounds_of, denial
from depute.policy.rules import (
    PATTERNED,
    PRINCIPALS,
    UNLISTED,
    Rule,
    among,
    mcp_prefix,
    mcp_spelling,
    parse_rules,
)

NOT_FOR_BOTS = ("Bash", "WebFetch", "WebSearch")
_OWN_TOOLS = "mcp__depute__"


def root_grant(ceilings: Sequence[Layer], source_name: str | None, source: Source | None) -> Grant:
    layers = list(ceilings)
    if source is not None:
        origin = f"source {source_name or source.kind}"
        if source.kind == "bot":
            layers.append(Layer(f"the kind of {origin} (bot)", deny=NOT_FOR_BOTS, depute_tools=()))
        layers.append(
            Layer(origin, source.tools, mcp_servers=source.mcp_servers, skills=source.skills)
        )
    return Grant(tuple(layers))


@lru_cache(maxsize=1024)
def child_grant(parent: Grant, agent: AgentSpec) -> Grant:
    depth = parent.depth + 1
    tools = agent.tools
    if tools is not None:
        tools += agent.delegate_only
        listed = parse_rules(tools)
        if agent.can_spawn and not any(rule.names("agent") for rule in listed):
            tools += ("Agent",)
        if agent.builtin and not _mentions_mcp(listed):
            tools += ("mcp__*",)
    depute_tools = agent.depute_tools
    if depute_tools is None and not any(layer.depute_tools for layer in parent.layers):
        depute_tools = ()  # or its children could name operations that it does not hold
    max_depth = 2 if agent.max_spawn_depth is None else agent.max_spawn_depth
    layer = Layer(
        origin=origin_of(agent),
        tools=tools,
        deny=agent.disallowed_tools,
        mcp_servers=agent.mcp_servers,
        mcp_tools=agent.mcp_tools or None,
        depute_tools=depute_tools,
        skills=agent.skills,
        read_only=agent.read_only,
        mode=agent.permission_mode,
        max_depth=max_depth if agent.can_spawn else 0,
    )
    return Grant((*parent.layers, layer), depth, agent.delegate_only)


def origin_of(agent: AgentSpec) -> str:
    return f"agent {agent.name}"


def is_read_only(grant: Grant) -> bool:
    return why_read_only(grant) is not None


def why_read_only(grant: Grant) -> str | None:
    for layer in grant.layers:
        if layer.read_only:
            return f"{layer.origin} is read-only"
        if layer.mode == "plan":
            return f"{layer.origin} is read-only (its permissionMode is plan)"
    return None


def why_not(grant: Grant, tool: Tool[Any]) -> str | None:
    if tool.writes and (reason := why_read_only(grant)):
        return f"{tool.name} can change things, and {reason}. Use an agent that may edit."
    return why_not_named(grant, tool.name)


@lru_cache(maxsize=8192)
def why_not_named(grant: Grant, name: str) -> str | None:
    """`why_not`, as far as a tool's name decides."""
    tool = fold(name)
    for layer in grant.layers:
        if reason := _denied(layer, name) or _unlisted(layer, name):
            return reason
    if tool.startswith(_OWN_TOOLS) and not any(layer.depute_tools for layer in grant.layers):
        return f"{name} is one of depute's own operations. Name it in an agent's deputeTools."
    if any(rule.names(tool) and _is_whole(rule) for rule in parse_rules(grant.withheld)):
        return (
            f"{name} is delegateOnly here: hand the work to a subagent. "
            "To call it directly, take it out of delegateOnly."
        )
    return _why_no_children(grant) if PRINCIPALS.get(tool, tool) == "agent" else None


def why_not_server(grant: Grant, name: str) -> str | None:
    """None if any tool of this MCP server may be left, so that it is worth listing them."""
    prefix = _prefix(name)
    if prefix == _OWN_TOOLS and not any(layer.depute_tools for layer in grant.layers):
        return "depute's own operations are not granted. Name them in an agent's deputeTools."
    subject = f"MCP server {name}"
    for layer in grant.layers:
        for rule in parse_rules(layer.deny):
            if rule.names(prefix):
                return denial(subject, rule, layer)
        if prefix == _OWN_TOOLS and layer.depute_tools is not None:
            if not layer.depute_tools:
                return _absent(subject, "deputeTools", layer)
        elif not _has_server(layer, prefix):
            return _absent(subject, "MCP servers", layer)
        elif not _leaves_mcp_open(layer) and not any(
            rule.names(prefix) or rule.tool.startswith(prefix)
            for rule in parse_rules(layer.tools or ())
        ):
            return _absent(subject, "tools", layer, f"Add mcp__{name} there.")
    return None


def why_not_skill(grant: Grant, name: str) -> str | None:
    for layer in grant.layers:
        if layer.skills is not None and not among(name, layer.skills, name_key):
            return _absent(f"Skill {name}", "skills", layer)
    return why_not_named(grant, "Skill") or bounds_of(grant, "Skill").why_not_name(name)


def _absent(subject: str, field: str, layer: Layer, remedy: str = "Add it there.") -> str:
    return f"{subject} is not among the {field} of {layer.origin}. {remedy}"


def _is_whole(rule: Rule) -> bool:
    """Whether a restriction takes the whole tool. One whose pattern means nothing does."""
    return not rule.pattern or rule.tool not in PATTERNED


def _denied(layer: Layer, name: str) -> str | None:
    for rule in parse_rules(layer.deny):
        if _is_whole(rule) and rule.covers(fold(name)):
            return denial(name, rule, layer)
    return None


def _unlisted(layer: Layer, name: str) -> str | None:
    tool = fold(name)
    if tool.startswith(_OWN_TOOLS) and layer.depute_tools is not None:
        return None if _has_tool(layer.depute_tools, tool) else _absent(name, "deputeTools", layer)
    if tool.startswith("mcp__"):
        if not _has_server(layer, tool):
            return _absent(f"The server of {name}", "MCP servers", layer)
        if layer.mcp_tools is not None and not _has_tool(layer.mcp_tools, tool):
            return _absent(name, "mcpTools", layer)
        if _leaves_mcp_open(layer):
            return None
    if layer.tools is None or tool in UNLISTED:
        return None
    for rule in parse_rules(layer.tools):
        if rule.names(tool) and (rule.pattern is None or rule.tool in PATTERNED):
            return None
    return _absent(name, "tools", layer)


def _why_no_children(grant: Grant) -> str | None:
    if grant.depth >= MAX_SPAWN_DEPTH:
        return f"Agents nest at most {MAX_SPAWN_DEPTH} levels deep. Do the work yourself."
    for layer in reversed(grant.layers):
        if layer.max_depth is not None and layer.max_depth <= grant.depth:
            cause = (
                f"the maxSpawnDepth of {layer.origin} is {layer.max_depth}; raise it"
                if layer.max_depth
                else f"{layer.origin} lacks canSpawn; set it in the definition"
            )
            return f"No subagent can be started here: {cause}, or do the work yourself."
    return None


def _prefix(server: str) -> str:
    return mcp_prefix(fold(server))


def _mentions_mcp(rules: list[Rule]) -> bool:
    return any(rule.tool.startswith("mcp__") for rule in rules)


def _leaves_mcp_open(layer: Layer) -> bool:
    """Whether the layer's other lists choose its MCP tools, rather than its `tools`."""
    if layer.tools is None:
        return True
    return bool(layer.mcp_servers or layer.mcp_tools) and not _mentions_mcp(
        parse_rules(layer.tools)
    )


def _has_server(layer: Layer, tool: str) -> bool:
    servers = layer.mcp_servers
    return servers is None or among(tool, (_prefix(server) + "*" for server in servers))


def _has_tool(names: tuple[str, ...], tool: str) -> bool:
    """An entry is `tool`, `server/tool`, `server__tool` or `mcp__server__tool`."""
    server, _, short = tool.removeprefix("mcp__").partition("__")
    spellings = (tool, short, *(server + mark + short for mark in ("__", "/", ":", ".")))
    names += tuple(mcp_spelling(name.strip()) for name in names)
    return any(among(spelling, names) for spelling in spellings)
