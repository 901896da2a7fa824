"""What a run may do. A grant only ever gains layers, so it only ever narrows."""

from typing import Literal

from msgspec import Struct

Mode = Literal["plan", "ask", "edit", "bypass"]
MODES: tuple[Mode, ...] = ("plan", "ask", "edit", "bypass")  # tightest first


class Layer(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One party's restrictions. None restricts nothing, and an empty tuple allows nothing."""

    origin: str  # names the layer in a refusal: "the workspace ceiling", "agent explorer"
    tools: tuple[str, ...] | None = None  # rules: `Tool` or `Tool(pattern)`
    deny: tuple[str, ...] = ()
    mcp_servers: tuple[str, ...] | None = None
    mcp_tools: tuple[str, ...] | None = None
    depute_tools: tuple[str, ...] | None = None
    skills: tuple[str, ...] | None = None
    read_only: bool = False
    mode: Mode | None = None  # the loosest mode that applies under this layer
    max_depth: int | None = None  # the deepest level below the main agent that a run may have


class Grant(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A call must pass every layer."""

    layers: tuple[Layer, ...] = ()
    depth: int = 0  # levels below the main agent
    withheld: tuple[str, ...] = ()  # tools that this run may pass to children but not call
