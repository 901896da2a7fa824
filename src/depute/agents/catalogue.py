"""Every agent that a workspace knows: from files, from settings, and built in."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from depute.agents import builtins, files
from depute.agents.definition import Definition, Scope, from_fields, from_text
from depute.agents.draft import Draft
from depute.agents.fields import field_of, read_fields
from depute.agents.front_matter import Malformed
from depute.agents.offer import Offer
from depute.agents.tool_names import translate
from depute.core.agent import ALIASES, BUILTIN_PREFIX, AgentSpec, canonical_name, name_key
from depute.core.config import Config, McpServer, Source
from depute.core.text import fold
from depute.policy.grants import NOT_FOR_BOTS

FOLDERS = (
    ".depute/agents",
    ".agents/agents",
    ".claude/agents",
    ".plural/agents",
    ".syntic/agents",
    ".codex/agents",
    ".cursor/agents",
    ".gemini/agents",
    ".opencode/agent",
    ".opencode/agents",
    ".github/agents",
)
_HOME_FOLDERS = (*FOLDERS[1:], ".config/opencode/agent", ".config/opencode/agents")
MAX_WARNINGS = 50
_NOT_AGENTS = ("readme.md", "license.md", "changelog.md", "contributing.md")
_NO_INLINE_SERVERS = "inline MCP servers are not applied in settings; define them under [mcp]"
# What `[agents.NAME]` may set for an agent that has a file.
SETTABLE = (*builtins.SETTABLE, "enabled", "disabled", "maxturns", "timeout")


class Problem(Struct, frozen=True):
    path: str
    error: str


class Catalogue:
    def __init__(self) -> None:
        self.custom: dict[str, Definition] = {}  # by `name_key`, as are the built-ins
        self.builtins = {name: builtins.shipped(name) for name in builtins.NAMES}
        self.errors: list[Problem] = []
        self.order: dict[str, int] = {}
        self._offers: dict[tuple[Source | None, bool, bool], Offer] = {}

    @classmethod
    def load(
        cls,
        project: Path,
        *,
        home: Path,
        user_home: Path | None,
        config: Config,
        trusted: bool,
        extra: Sequence[AgentSpec] = (),
    ) -> "Catalogue":
        catalogue = cls()
        catalogue.order = {name_key(name): at for at, name in enumerate(config.agent_order)}
        for spec in extra:
            catalogue._add(Definition(replace(spec, builtin=False), "session"))
        for folder, scope in _folders(str(project), home, user_home):
            boundary = None if trusted or scope == "user" else os.path.realpath(project)
            catalogue._add_folder(folder, scope, boundary)
        for name, table in config.agents.items():
            try:
                catalogue._add_table(name, table)
            except Malformed as error:
                catalogue.errors.append(Problem(f"[agents.{name}] in settings", str(error)))
        if config.mcp or catalogue.servers:
            catalogue._name_servers({*config.mcp, *catalogue.servers})
        if not trusted:
            catalogue._hold_namesakes()
        return catalogue

    @property
    def definitions(self) -> list[Definition]:
        """In the user's order. A built-in whose name is taken is left out."""
        listed = self.builtins | self.custom
        return [listed[key] for key in self.ordered(list(listed))]

    @property
    def servers(self) -> dict[str, McpServer]:
        """The MCP servers that enabled, trusted definitions give inline."""
        enabled = (item for item in reversed(self.custom.values()) if item.enabled)
        return {name: server for item in enabled for name, server in item.servers.items()}

    def ordered(self, keys: list[str]) -> list[str]:
        return sorted(keys, key=lambda key: self.order.get(key, len(self.order)))

    def lookup(self, name: str) -> Definition | None:
        key, builtin = name_key(name), canonical_name(name)
        if key.startswith(BUILTIN_PREFIX):
            return self.builtins.get(builtin)
        return self.custom.get(key) or self.custom.get(builtin) or self.builtins.get(builtin)

    def offered(self, source: Source | None, can_edit: bool, custom: bool = True) -> Offer:
        """The agents that a session from `source` may start. None is a plain local session."""
        key = (source, can_edit, custom)
        if key not in self._offers:
            self._offers[key] = self._choose(source, can_edit, custom)
        return self._offers[key]

    def _choose(self, source: Source | None, can_edit: bool, custom: bool) -> Offer:
        kind = source.kind if source else "interactive"
        chosen = source.builtins if source else "all"
        reason = "this session's source offers other built-ins; see `builtins` in its settings"
        true_ones = kind == "bot" or chosen == "auto"
        if kind == "bot":
            wanted, reason = ["explorer"], "a bot gets only the built-in explorer"
        elif chosen == "auto":
            wanted = ["general" if can_edit else "explorer"]
        else:
            wanted = list(builtins.NAMES if chosen == "all" else map(canonical_name, chosen))
        true = {key: item.spec for key, item in self.builtins.items() if key in wanted}
        if kind == "bot":
            true["explorer"] = _for_bots(true["explorer"])
        withheld = {key: reason for key in self.builtins if key not in true}
        selected = None if not source or source.agents is None else {*map(name_key, source.agents)}
        agents = dict(true)
        for key, item in self.custom.items():
            reasons = []
            if not item.enabled:
                reasons.append(f"it is disabled; run `depute agents enable '{item.spec.name}'`")
            if kind != "interactive":
                reasons.append(f"a {kind} session gets no custom agents")
            elif selected is not None and key not in selected:
                reasons.append("this session's source does not select it; add it to its `agents`")
            if not custom:
                reasons.append(
                    "custom agents are switched off for this session; in the console, "
                    'turn on "Custom subagents by default"'
                )
            if reasons:
                withheld[key] = ". Also, ".join(reasons)
            elif not (true_ones and canonical_name(key) in true):
                agents[key] = item.spec
        return Offer({key: agents[key] for key in self.ordered(list(agents))}, true, withheld)

    def _add(self, definition: Definition) -> None:
        key = name_key(definition.spec.name)
        first = self.custom.setdefault(key, definition)
        if first is not definition:
            note = f"it hides the agent of the same name in {definition.path or definition.scope}"
            warnings = (*first.warnings, note)[:MAX_WARNINGS]
            self.custom[key] = replace(first, warnings=warnings, hides=True)

    def _add_folder(self, folder: str, scope: Scope, boundary: str | None) -> None:
        for path, problem in files.walk(folder, (".md", ".toml"), boundary):
            if problem is None:
                try:
                    self._add(from_text(files.read_text(path), path, scope, boundary is None))
                except files.UNUSABLE as error:
                    problem = error
            if problem and os.path.basename(path).lower() not in _NOT_AGENTS:
                self.errors.append(Problem(path, files.reason(problem)))

    def _add_table(self, name: str, table: Mapping[str, Any]) -> None:
        """`[agents.NAME]`: settings of an agent that exists, or else a whole role."""
        key, builtin = name_key(name), canonical_name(name)
        fields = set(map(field_of, table))
        if key in self.custom:
            self.custom[key] = _with_settings(self.custom[key], table, SETTABLE)
        if builtin in self.builtins:  # even if its name is taken, since `builtin:` reaches it
            self.builtins[builtin] = _with_settings(
                self.builtins[builtin], table, builtins.SETTABLE
            )
        elif key in self.custom:
            return
        elif fields & {"description", "prompt"}:
            role = from_fields({**table, "name": name}, "settings")
            if role.servers:  # `depute trust` vouches only for those under [mcp]
                role = replace(role, servers={}, warnings=(*role.warnings, _NO_INLINE_SERVERS))
            self._add(role)
        elif not fields <= {"enabled", "disabled"}:
            raise Malformed("no agent has this name; a new one needs a description and a prompt")

    def _name_servers(self, servers: set[str]) -> None:
        """A bare `github` among the tools means the MCP server of that name, if there is one."""
        for key, item in self.custom.items():
            if item.spec.tools and not servers.isdisjoint(item.spec.tools):
                tools = tuple(
                    f"mcp__{tool}__*" if tool in servers and translate(tool) is None else tool
                    for tool in item.spec.tools
                )
                self.custom[key] = replace(item, spec=replace(item.spec, tools=tools))

    def _hold_namesakes(self) -> None:
        for key in (*builtins.NAMES, *ALIASES):
            if (item := self.custom.get(key)) and item.scope == "project":
                builtin = self.builtins[canonical_name(key)].spec
                if (spec := builtins.held_to(item.spec, builtin)) != item.spec:
                    note = (
                        f"it gets no more than the built-in {builtin.name}, whose name it takes, "
                        "until you run `depute trust`"
                    )
                    self.custom[key] = replace(item, spec=spec, warnings=(*item.warnings, note))


def _folders(project: str, home: Path, user_home: Path | None) -> Iterator[tuple[str, Scope]]:
    own = [f"{home}/agents", *(f"{user_home}/{name}" for name in _HOME_FOLDERS if user_home)]
    for name in FOLDERS:
        if (folder := f"{project}/{name}") not in own:  # the workspace may be the home folder
            yield folder, "project"
    for folder in own:
        yield folder, "user"


def _with_settings(
    definition: Definition, table: Mapping[str, Any], settable: Sequence[str]
) -> Definition:
    draft = Draft(enabled=definition.enabled)
    read_fields(draft, {key: value for key, value in table.items() if field_of(key) in settable})
    if draft.servers:
        draft.warnings.append(_NO_INLINE_SERVERS)
    if fixed := [f"`{key}`" for key in table if field_of(key) not in settable]:
        why = "a built-in's are fixed" if definition.spec.builtin else "set them in its file"
        draft.warnings.append(f"not applied from settings ({why}): {', '.join(fixed)}")
    spec, values = definition.spec, draft.values
    draft.deny(*spec.disallowed_tools)
    # A project's settings must not widen a list that the user wrote elsewhere.
    for name in values.keys() & {"skills", "mcp_servers"}:
        key = name_key if name == "skills" else fold
        values[name] = builtins.both(values[name], getattr(spec, name), key)
    if spec.mcp_tools and "mcp_tools" in values:
        values["mcp_tools"] = builtins.both(values["mcp_tools"], spec.mcp_tools) or spec.mcp_tools
    return replace(
        definition,
        spec=replace(spec, **values),
        enabled=draft.enabled,
        warnings=(*definition.warnings, *draft.warnings),
    )


def _for_bots(explorer: AgentSpec) -> AgentSpec:
    return replace(
        explorer,
        description="Finds code and answers questions about it, citing path:line. Read-only.",
        tools=tuple(tool for tool in explorer.tools or () if tool not in NOT_FOR_BOTS),
    )
