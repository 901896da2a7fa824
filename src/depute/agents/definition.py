"""One agent as it is stored: its spec, where it lives, and what was wrong with it."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from depute.agents import front_matter
from depute.agents.draft import Draft
from depute.agents.fields import read_fields
from depute.agents.front_matter import Malformed
from depute.agents.toml_file import parse_toml
from depute.core.agent import BUILTIN_PREFIX, AgentSpec, name_key
from depute.core.config import McpServer
from depute.core.text import printable

MAX_NAME = 100
Scope = Literal["builtin", "project", "user", "settings", "session"]


class Definition(Struct, frozen=True):
    spec: AgentSpec
    scope: Scope
    path: str | None = None  # None unless it has a file of its own
    enabled: bool = True
    warnings: tuple[str, ...] = ()
    servers: dict[str, McpServer] = {}  # MCP servers that it defines inline
    hides: bool = False  # whether another definition, further down the search, has its name


def check_name(name: str) -> None:
    if not name or len(name) > MAX_NAME:
        raise Malformed(f"a name takes 1 to {MAX_NAME} characters")
    if printable(name) != name or "\n" in name:
        raise Malformed("a name is one line, with no control characters")
    if name_key(name).startswith(BUILTIN_PREFIX):
        raise Malformed(f"a name cannot start with `{BUILTIN_PREFIX}`")


def is_toml(path: str) -> bool:
    return path[-5:].lower() == ".toml"


def from_text(text: str, path: str, scope: Scope, trusted: bool = True) -> Definition:
    """Raises Malformed."""
    if is_toml(path):
        fields, body = parse_toml(text), ""
    elif document := front_matter.parse(text):
        fields, body = document.fields(), document.prose()
    else:
        raise Malformed("no front matter: start the file with `---`, its fields and `---`", 1)
    if not fields and not body:
        raise Malformed("it is empty", 1)
    return from_fields(fields, scope, trusted, path=path, body=body)


def from_fields(
    fields: Mapping[str, Any],
    scope: Scope,
    trusted: bool = True,
    *,
    path: str | None = None,
    body: str = "",
) -> Definition:
    copilot = path is not None and (path.endswith(".agent.md") or "/.github/" in path)
    draft = Draft(trusted, copilot)
    read_fields(draft, fields)
    values = draft.values
    if not trusted and values.get("memory") == "user":
        # Or it could read, and plant, the notes of the user's own agent of the same name.
        values["memory"] = "local"
        draft.warnings.append("`memory: user` is kept to this project until you run `depute trust`")
    if not values.get("name"):
        values["name"] = re.sub(r"(?i)(\.agent)?\.(md|toml)$", "", os.path.basename(path or ""))
    check_name(values["name"])
    if body:
        values["prompt"] = f"{values['prompt']}\n\n{body}" if "prompt" in values else body
    if not values.get("description"):
        draft.warnings.append("it has no description, so a parent cannot tell when to use it")
    if not values.get("prompt"):
        draft.warnings.append("it has no prompt")
    if values.get("command") and values.get("runtime", "native") == "native":
        draft.warnings.append("`command` is not applied without a `runtime`, such as acp")
    spec = AgentSpec(**values, builtin=scope == "builtin")
    return Definition(spec, scope, path, draft.enabled, tuple(draft.warnings), draft.servers)
