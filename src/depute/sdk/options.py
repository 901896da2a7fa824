"""Turns a Session's arguments into the shapes that the rest of depute takes."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any

import msgspec

from depute.agents.definition import check_name
from depute.agents.draft import Draft
from depute.agents.fields import is_field, read_fields
from depute.agents.front_matter import Malformed
from depute.core.agent import MAX_ATTEMPTS, AgentSpec, Isolation
from depute.core.config import Limits, Source
from depute.core.errors import UsageError
from depute.core.events import SessionOpened
from depute.core.tool import Tool
from depute.sdk.settings.file import Table
from depute.sdk.settings.merge import merge

# The other sections can hold secrets, such as an MCP server's headers.
_KEPT = (
    "models",
    "model_info",
    "permissions",
    "sandbox",
    "workspace",
    "limits",
    "sources",
    "remote",
)
_FIELD = r"\{([\w.-]+)\}"


def as_overrides(arguments: Mapping[str, Any]) -> Table:
    """Those of a Session's arguments that outrank config.toml."""
    lists = {name: as_list(arguments.get(name, ())) for name in ("allow", "deny", "add_dirs")}
    limits = "max_parallel", "max_agents", "max_turns", "max_tokens", "max_usd", "timeout"
    return as_table(
        arguments.get("settings"),
        models={"default": arguments.get("model")},
        permissions={"mode": arguments.get("mode"), **lists},
        limits={name: arguments.get(name) for name in limits},
        remote={"enabled": True if arguments.get("remote") else None},
    )


def as_table(settings: Mapping[str, Any] | None, **sections: Table) -> Table:
    """Arguments, shaped like config.toml, without those that were left out."""
    given = {
        section: values
        for section, table in sections.items()
        if (values := {key: value for key, value in table.items() if value not in (None, [])})
    }
    return merge(msgspec.to_builtins(dict(settings or {}), enc_hook=str), given)


def as_list(values: Iterable[str | os.PathLike[str]]) -> list[str]:
    several = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(value) for value in several]


def as_isolation(isolation: Isolation | None) -> Isolation | None:
    if isolation not in (None, "worktree"):
        raise UsageError(f'isolation is "worktree" or None, not {isolation!r}.')
    return isolation


def as_attempts(attempts: int) -> int:
    if type(attempts) is not int or not 1 <= attempts <= MAX_ATTEMPTS:
        raise UsageError(f"attempts is a whole number from 1 to {MAX_ATTEMPTS}.")
    return attempts


def kept(options: Table) -> Table:
    return {section: options[section] for section in _KEPT if section in options}


def resumed(terms: SessionOpened, options: Table) -> Table:
    """The terms that a session had, under the options that are given now."""
    limits = msgspec.structs.asdict(terms.limits)
    del limits["max_agents"]  # a map may raise it unless it was an option, and those are kept
    had = as_table(None, permissions={"mode": terms.mode}, limits=limits)
    return merge(merge(terms.options, had), options)


def lifetime(budget: Mapping[str, float] | None) -> Limits | None:
    if budget is None:
        return None
    if unknown := budget.keys() - {"max_usd", "max_tokens", "max_agents"}:
        raise UsageError(f"A budget takes max_usd, max_tokens and max_agents, not {min(unknown)}.")
    try:
        limits = msgspec.convert(dict(budget), Limits)
    except msgspec.ValidationError as error:
        raise UsageError(f"The budget is not valid: {error}.") from None
    endless = {name: inf for name in ("max_usd", "max_agents") if name not in budget}
    return msgspec.structs.replace(limits, **endless)


def as_agents(
    agents: Iterable[AgentSpec | Mapping[str, Any]], tools: Iterable[Tool[Any]] = ()
) -> list[AgentSpec]:
    """Read as files are, but what a file would be warned of is an error."""
    functions = frozenset(tool.name for tool in tools)
    return [_as_agent(agent, functions) for agent in agents]


def _as_agent(agent: AgentSpec | Mapping[str, Any], functions: frozenset[str]) -> AgentSpec:
    given = msgspec.json.decode(msgspec.json.encode(agent, enc_hook=dict))
    fields = {key: value for key, value in given.items() if value is not None and key != "builtin"}
    subject = f"Agent {fields.get('name')}"
    if unknown := [key for key in fields if not is_field(key)]:
        raise UsageError(f"{subject} has an unknown field: {min(unknown)}.")
    draft = Draft(functions=functions)
    try:
        read_fields(draft, fields)
        check_name(draft.values.get("name", ""))
    except Malformed as error:
        raise UsageError(f"{subject}: {error}.") from None
    if draft.mistakes:
        raise UsageError(f"{subject}: {draft.mistakes[0]}.")
    if draft.servers or not draft.enabled:
        raise UsageError(f"{subject}: define MCP servers, and disable agents, in `settings`.")
    return AgentSpec(**draft.values)


def as_tools(functions: Iterable[Callable[..., Any] | Tool[Any]]) -> list[Tool[Any]]:
    if not (functions := list(functions)):
        return []
    from depute.tools.function import FunctionTool

    return [each if isinstance(each, Tool) else FunctionTool(each) for each in functions]


def log_warning(text: str) -> None:
    import logging

    logging.getLogger("depute").warning("%s", text)


def template_fields(source: Source) -> list[str]:
    return list(dict.fromkeys(re.findall(_FIELD, source.prompt or "")))


def from_template(source: Source | None, prompt: str, fields: Mapping[str, str]) -> str:
    """A template source's prompt with its {fields} filled in, and then the user's own words."""
    if not (source and source.prompt):
        if fields:
            raise UsageError(
                "Fields fill the prompt of a template source. Choose one with --source."
            )
        return prompt
    if absent := [name for name in template_fields(source) if name not in fields]:
        raise UsageError(f"The source's prompt needs --set {absent[0]}=VALUE.")
    return f"{re.sub(_FIELD, lambda field: fields[field[1]], source.prompt)}\n\n{prompt}".strip()
