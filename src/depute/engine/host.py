"""What the engine asks of whoever wires it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from depute.core.agent import AgentSpec
from depute.core.errors import Denied, ToolError
from depute.core.model import Model
from depute.core.tool import Outcome, Tool

if TYPE_CHECKING:
    from depute.engine.run import Run

# Does a run's work. It returns when the run has answered, and raises Halt for any other ending.
Runtime = Callable[["Run"], Awaitable[None]]


class Hooks(Protocol):
    async def before(self, run: str, agent: str, tool: str, arguments: str, /) -> str | None: ...
    async def after(
        self, run: str, agent: str, tool: str, arguments: str, outcome: Outcome, /
    ) -> str | None: ...
    async def stop(self, run: str, agent: str, text: str, /) -> str | None: ...


class Kit(Struct):
    """What a run works with. Siblings share one."""

    system: str
    offered: Sequence[Tool[Any]]  # listed in its requests
    tools: dict[str, Tool[Any]]  # that it may call
    missing: dict[str, str]  # tool -> why the grant lacks it
    instructions_for: Callable[[str], Sequence[tuple[str, str]]]  # of the folders above a file
    hooks: Hooks | None = None

    def find(self, name: str) -> Tool[Any]:
        if tool := self.tools.get(name):
            return tool
        if name in self.missing:
            raise Denied(self.missing[name])
        yours = ", ".join(tool.name for tool in self.offered if tool.name in self.tools) or "none"
        if name.startswith("mcp__"):
            raise Denied(f"{name[:100]} is not among this agent's tools: {yours}.")
        raise ToolError(f"There is no tool {name[:100]!r}. Your tools: {yours}.")


class Host(Protocol):
    def model(self, name: str, effort: str | None, /) -> Model: ...

    def choose_model(self, agent: AgentSpec, parent: Model, /) -> tuple[Model, str | None]:
        """The model for a child, and a note if it is not the one that the definition names."""

    async def equip(self, run: Run, /) -> Kit: ...

    def terms_of(self, run: Run, /) -> str:
        """What binds a depute that this run starts as a program."""

    def runtime(self, run: Run, /) -> Runtime: ...
