"""Hooks as Claude Code spells them, turned into `Hook` values."""

import re
from typing import Any

import msgspec

from depute.core.agent import Hook

_EVENTS = {
    "pretooluse": "PreToolUse",
    "posttooluse": "PostToolUse",
    "stop": "Stop",
    "subagentstop": "Stop",
}


def parse_hooks(table: Any) -> tuple[tuple[Hook, ...], list[str]]:
    """The hooks in `{EVENT: [{matcher, hooks: [{type, command, timeout}]}]}`, and warnings.

    A group may also be a bare command, or hold `command` itself, and a flat list of hooks that
    each name their `event` works too. Raises ValueError for anything else: a before-hook is a
    guard, so one that cannot run is never just skipped.
    """
    if isinstance(table, dict):
        groups = [(event, group) for event, value in table.items() for group in _listed(value)]
    else:
        groups = [(_table(hook, "hooks").get("event"), hook) for hook in _listed(table)]
    hooks: list[Hook] = []
    warnings: list[str] = []
    for name, group in groups:
        where = f"hooks.{name}"
        event = _EVENTS.get(str(name).lower().replace("_", "").replace("-", ""))
        if event is None:
            if name is None or str(name).lower().startswith("pret"):
                raise ValueError(f"{where}: the event must be PreToolUse, PostToolUse or Stop")
            warnings.append(f"{where} is not applied: the events are PreToolUse, PostToolUse, Stop")
            continue
        group = _table(group, where)
        for step in _listed(group.get("hooks", group)):
            step = _table(step, where)
            if (kind := step.get("type", "command")) == "command":
                hooks.append(_hook(event, group.get("matcher"), step, where))
            elif event == "PreToolUse":
                raise ValueError(f"{where}: only hooks of type command can run, not {kind}")
            else:
                warnings.append(f"{where} is not applied: only hooks of type command can run")
    return tuple(hooks), list(dict.fromkeys(warnings))


def _hook(event: str, matcher: Any, step: dict[str, Any], where: str) -> Hook:
    fields: dict[str, Any] = {key: step[key] for key in ("command", "timeout") if key in step}
    fields |= {"event": event, "matcher": "" if matcher in (None, "*") else matcher}
    try:
        hook = msgspec.convert(fields, Hook, strict=False)
        re.compile(hook.matcher)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}") from None
    except re.error as error:
        raise ValueError(f"{where}: {matcher!r} is not a regular expression ({error})") from None
    if not hook.command.strip() or not 0 < hook.timeout <= 86_400:
        raise ValueError(f"{where}: a hook needs a command, and a timeout from 0 to 86400 seconds")
    return hook


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _table(value: Any, where: str) -> dict[str, Any]:
    if isinstance(value, str):
        return {"command": value}
    if not isinstance(value, dict):
        raise ValueError(f"{where}: expected a command or a table, not {value!r}")
    return value
