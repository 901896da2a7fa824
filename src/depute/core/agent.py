"""An agent's definition, whichever file format it came from."""

from typing import Any, Literal

from msgspec import Struct

from depute.core.grant import Mode
from depute.core.text import fold

Isolation = Literal["worktree"]
DEFAULT_MAX_TURNS = 50
DEFAULT_TIMEOUT = 1800.0
MAX_ATTEMPTS = 16
MAX_SPAWN_DEPTH = 3
BUILTIN_PREFIX = "builtin:"
ALIASES = {"explore": "explorer", "general-purpose": "general", "worker": "general"}


class Hook(Struct, frozen=True, omit_defaults=True):
    event: Literal["PreToolUse", "PostToolUse", "Stop"]
    command: str
    matcher: str = ""  # a regular expression over tool names; empty matches all
    timeout: float = 60.0


class AgentSpec(Struct, frozen=True, omit_defaults=True):
    """None inherits. An empty list means none, except that empty `mcp_tools` means all."""

    name: str
    description: str = ""
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    delegate_only: tuple[str, ...] = ()
    skills: tuple[str, ...] | None = None
    mcp_servers: tuple[str, ...] | None = None
    mcp_tools: tuple[str, ...] = ()
    depute_tools: tuple[str, ...] | None = None
    read_only: bool = False
    permission_mode: Mode | None = None
    model: str | None = None  # a tier, an alias of one, or provider/name
    effort: str | None = None
    max_turns: int | None = None
    timeout: float | None = None
    can_spawn: bool = False
    max_spawn_depth: int | None = None
    runtime: str = "native"
    command: tuple[str, ...] = ()  # starts the program of an `acp` runtime
    credentials: tuple[str, ...] = ()  # the variables and files that its program signs in with
    isolation: Isolation | None = None
    check: str | None = None
    fork: bool = False
    background: bool = False
    hooks: tuple[Hook, ...] = ()
    memory: Literal["user", "project", "local"] | None = None
    builtin: bool = False


class Task(Struct, frozen=True, omit_defaults=True):
    """A request for a child, from the Agent tool or the SDK. None defers to the definition."""

    agent: AgentSpec
    prompt: str
    description: str = ""
    background: bool | None = None
    isolation: Isolation | None = None
    check: str | None = None
    attempts: int = 1  # isolated tries, of which the first to pass its check is merged
    fork: bool | None = None
    output_schema: dict[str, Any] | None = None
    item: str | None = None  # the item of a map that this child works on


def name_key(name: str) -> str:
    """Equal for two spellings of an agent's or a skill's name, in any case and any script."""
    return "-".join(fold(name).replace("_", " ").split())


def canonical_name(name: str) -> str:
    """Its `name_key`, with `builtin:` and a built-in's aliases resolved."""
    key = name_key(name).removeprefix(BUILTIN_PREFIX)
    return ALIASES.get(key, key)
