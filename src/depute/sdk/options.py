"""Turns a Session's arguments into the shapes that the rest of depute takes."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any

import msgspec

from depute.core.agent import MAX_ATTEMPTS, AgentSpec, Isolation
from depute.core.config import Limits, Source
from depute.core.errors import UsageError
from depute.core.events import SessionOpened
from depute.core.tool import Tool
from depute.sdk.settings_file import Table
from depute.sdk.settings_merge import merge

# The other sections can hold secrets, such as an MCP server's headers.
_KEPT = ("models", "model_info", "permissions", "sandbox", "workspace", "limits", "sources")


def as_table(settings: Mapping[str, Any] | None, **sections: Table) -> Table:
    """Arguments, shaped like config.toml, without those that were left out."""
    given = {
        section: values
        for section, table in sections.items()
        if (values := {key: value for key, value in table.items() if value not in (None, [])})
    }
    return merge(msgspec.to_builtins(dict(settings or {}), enc_hook=str), given)


def as_list(values: Iterable[str | os.PathLike[str]]) -> list[str]:
    return [values] if isinstance(values, str) else [os.fspath(value) for value in values]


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
    return Limits(**{"max_usd": inf, "max_agents": inf, **budget})  # type: ignore[arg-type]


def as_agents(agents: Iterable[AgentSpec | Mapping[str, Any]]) -> list[AgentSpec]:
    """Checked, and with lists as tuples, since a spec must be hashable."""
    specs = []
    for agent in agents:
        fields = msgspec.to_builtins(agent if isinstance(agent, AgentSpec) else dict(agent))
        if unknown := fields.keys() - AgentSpec.__struct_fields__:
            raise UsageError(f"Agent {fields.get('name')} has an unknown field: {min(unknown)}.")
        try:
            specs.append(msgspec.convert(fields, AgentSpec))
        except msgspec.ValidationError as error:
            raise UsageError(f"Agent {fields.get('name')}: {error}") from None
    return specs


def as_tools(functions: Iterable[Callable[..., Any] | Tool[Any]]) -> list[Tool[Any]]:
    if not (functions := list(functions)):
        return []
    from depute.tools.function import FunctionTool

    return [each if isinstance(each, Tool) else FunctionTool(each) for each in functions]


def log_warning(text: str) -> None:
    import logging

    logging.getLogger("depute").warning("%s", text)


def from_template(source: Source | None, prompt: str, fields: Mapping[str, str]) -> str:
    """A template source's prompt with its {fields} filled in, and then the user's own words."""
    if not (source and source.prompt):
        if fields:
            raise UsageError(
                "Fields fill the prompt of a template source. Choose one with --source."
            )
        return prompt
    pattern = r"\{([\w.-]+)\}"
    if absent := [name for name in re.findall(pattern, source.prompt) if name not in fields]:
        raise UsageError(f"The source's prompt needs --set {absent[0]}=VALUE.")
    return f"{re.sub(pattern, lambda field: fields[field[1]], source.prompt)}\n\n{prompt}".strip()
