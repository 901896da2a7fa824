"""An agent as the API takes and gives it."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct
from pydantic import (
    AliasChoices,
    AliasGenerator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from depute.agents.definition import Definition, Scope
from depute.core.agent import AgentSpec, Isolation
from depute.core.grant import Mode
from depute.web.routing import Body

Names = Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=1000)]
Listed = Names | str  # or parted by commas, as in a file


def _spellings(field: str) -> AliasChoices:
    more = ("system_prompt", "systemPrompt") if field == "prompt" else ()
    return AliasChoices(field, to_camel(field), *more)


class AgentSummary(Struct):
    name: str
    description: str
    enabled: bool
    scope: Scope
    path: str | None
    model: str | None
    runtime: str
    tools: tuple[str, ...] | None
    warnings: tuple[str, ...]


class Agent(AgentSummary):
    """null inherits, and an empty list means none; but empty `mcp_tools` means all."""

    version: str
    locked: str | None  # why this user cannot change it
    prompt: str
    effort: str | None
    disallowed_tools: tuple[str, ...]
    delegate_only: tuple[str, ...]
    mcp_servers: tuple[str, ...] | None
    mcp_tools: tuple[str, ...]
    depute_tools: tuple[str, ...] | None
    skills: tuple[str, ...] | None
    read_only: bool
    permission_mode: Mode | None
    max_turns: int | None
    timeout: float | None
    can_spawn: bool
    max_spawn_depth: int | None
    command: tuple[str, ...]
    isolation: Isolation | None
    check: str | None
    fork: bool
    background: bool
    memory: str | None


class AgentChanges(Body):
    """A field that is left out stays as it is, and null removes one. camelCase works too."""

    model_config = ConfigDict(alias_generator=AliasGenerator(validation_alias=_spellings))

    version: str | None = None
    name: str | None = None
    description: str | None = None
    prompt: str | None = None
    enabled: bool | None = None
    model: str | None = None
    effort: str | None = None
    tools: Listed | None = None
    disallowed_tools: Listed | None = None
    delegate_only: Listed | None = None
    mcp_servers: Listed | list[str | dict[str, Any]] | dict[str, Any] | None = None
    mcp_tools: Listed | None = None
    depute_tools: Listed | None = None
    skills: Listed | None = None
    read_only: bool | None = None
    permission_mode: Mode | None = None
    max_turns: Annotated[int, Field(ge=1, le=10**6)] | None = None
    timeout: Annotated[float, Field(gt=0, le=10**9)] | None = None
    can_spawn: bool | None = None
    max_spawn_depth: Annotated[int, Field(ge=1, le=3)] | None = None
    runtime: str | None = None
    command: str | Names | None = None
    hooks: dict[str, Any] | list[Any] | None = None
    isolation: Isolation | None = None
    check: str | None = None
    fork: bool | None = None
    background: bool | None = None
    memory: Literal["user", "project", "local"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_it_was_read(cls, given: Any) -> Any:
        """What GET gave can be sent back."""
        if isinstance(given, dict):
            derived = {"scope", "path", "warnings", "locked"}
            return {key: value for key, value in given.items() if key not in derived}
        return given

    @field_validator("name")
    @classmethod
    def _fits_a_url(cls, name: str | None) -> str | None:
        if name and name.strip() in (".", ".."):
            raise ValueError("no URL could reach an agent of this name")
        return name

    def against(self, old: Definition | None) -> dict[str, Any]:
        """The fields that differ from `old`, spelled for front matter."""
        blank = values_of(Definition(AgentSpec(""), "project"))
        before = values_of(old) if old else blank
        changes = {}
        for key, value in self.model_dump(exclude_unset=True, exclude={"version"}).items():
            value = blank[key] if value is None or (key == "hooks" and not value) else value
            if value != before[key] or key == "hooks":
                changes[to_camel(key)] = None if value == blank[key] else value
        return changes


class NewAgent(AgentChanges):
    name: str
    description: str
    prompt: str


def values_of(definition: Definition) -> dict[str, Any]:
    values = msgspec.structs.asdict(definition.spec) | msgspec.structs.asdict(definition)
    return {key: list(it) if isinstance(it, tuple) else it for key, it in values.items()}
