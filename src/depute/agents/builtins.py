"""The agents that ship with depute, and the rules that protect them."""

import os
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from depute.agents.definition import Definition, from_text
from depute.agents.files import read_text
from depute.agents.tool_names import tool_of
from depute.core.agent import AgentSpec, name_key
from depute.core.text import fold

FOLDER = os.path.join(os.path.dirname(__file__), "builtin")
NAMES = ("explorer", "plan", "code-reviewer", "advisor", "default", "editor", "general")
SETTABLE = ("model", "effort", "skills", "mcpservers", "mcptools")

Names = tuple[str, ...] | None  # None: all


@cache
def shipped(name: str) -> Definition:
    path = os.path.join(FOLDER, f"{name}.md")
    return replace(from_text(read_text(path), path, "builtin"), path=None)


def held_to(spec: AgentSpec, builtin: AgentSpec) -> AgentSpec:
    """`spec` with no more than the built-in's grant."""
    tools = spec.tools
    if builtin.tools is not None:
        allowed = builtin.tools
        kept = (t for t in tools or () if tool_of(t) in allowed or t.startswith("mcp__"))
        tools = allowed if tools is None else tuple(kept)
    return replace(
        spec,
        tools=tools,
        read_only=spec.read_only or builtin.read_only,
        skills=both(spec.skills, builtin.skills, name_key),
        mcp_servers=both(spec.mcp_servers, builtin.mcp_servers),
        mcp_tools=builtin.mcp_tools or spec.mcp_tools,
        can_spawn=False,
        delegate_only=tuple(t for t in spec.delegate_only if tools is None or t in tools),
        depute_tools=builtin.depute_tools,
        memory=None,
    )


def both(ours: Names, theirs: Names, key: Callable[[str], str] = fold) -> Names:
    if ours is None or theirs is None:
        return theirs if ours is None else ours
    kept = set(map(key, theirs))
    return tuple(name for name in ours if key(name) in kept)
