"""From a definition's fields, in any program's spelling, to an AgentSpec."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from depute.agents import programs, restrictions
from depute.agents.draft import (
    Draft,
    NotUnderstood,
    choice,
    flag,
    is_blank,
    names,
    seconds,
    text,
    whole_number,
)
from depute.agents.front_matter import MAX_FIELDS, Malformed, Unreadable, plain_key
from depute.agents.tool_names import tool_of
from depute.core.agent import MAX_SPAWN_DEPTH

Reader = Callable[[Draft, Any], None]

# Other spellings of a field, after `plain_key`.
_SYNONYMS = {
    "systemprompt": "prompt",
    "developerinstructions": "prompt",
    "instructions": "prompt",
    "whentouse": "description",
    "allowedtools": "tools",
    "deniedtools": "disallowedtools",
    "excludetools": "disallowedtools",
    "permissions": "permission",
    "modelreasoningeffort": "effort",
    "reasoningeffort": "effort",
    "steps": "maxturns",
    "maxsteps": "maxturns",
    "isbackground": "background",
    "disable": "disabled",
}
# A blank one of these means an empty list. Any other blank field is as if left out.
_LISTS = {
    "tools": "tools",
    "skills": "skills",
    "mcpservers": "mcp_servers",
    "mcptools": "mcp_servers",  # when not understood, since an empty one would mean every tool
    "deputetools": "depute_tools",
}
_RESTRICTIONS = frozenset(
    {"disallowedtools", "delegateonly", "permission", "permissionmode", "readonly"}
    | {"sandboxmode", "isolation"}
)
# Common fields that mean nothing here, which spares them the search for a near spelling.
_IDLE = frozenset(
    {"color", "temperature", "topp", "mode", "id", "category", "type", "version", "author"}
    | {"tags", "argumenthint", "target", "handoffs", "hidden", "kind", "userinvocable"}
)


def is_field(key: str) -> bool:
    return field_of(key) in _READERS


def field_of(key: str) -> str:
    """The one name for all spellings of a field."""
    plain = plain_key(key)
    return _SYNONYMS.get(plain, plain)


def read_fields(draft: Draft, fields: Mapping[str, Any]) -> None:
    """Fill in the draft. Raises Malformed if a field that counts is unreadable or ambiguous."""
    if len(fields) > MAX_FIELDS:
        raise Malformed(f"it has over {MAX_FIELDS} fields")
    seen: dict[str, str] = {}
    idle = []
    for key, value in fields.items():
        field, reader = _lookup(key)
        if reader is None:
            if _looks_restrictive(field):
                draft.narrow(f"`{key}` looks like a restriction but is not understood")
            else:
                idle.append(key)
            continue
        if isinstance(value, Unreadable):
            raise Malformed(f"the value of `{key}` is not valid YAML", value.line)
        if (twin := seen.setdefault(field, key)) != key:
            if field in _LISTS and fields[twin] != value:
                raise Malformed(f"`{twin}` and `{key}` are the same field; keep one")
            if field not in _RESTRICTIONS:
                idle.append(key)
                continue
        if not is_blank(value):
            _read(draft, key, field, reader, value)
        elif field in _LISTS and field != "mcptools":
            draft.values[_LISTS[field]] = ()
            draft.warnings.append(f"`{key}` is blank, which means none; remove it to inherit")
    if idle:
        draft.warnings.append("not applied: " + ", ".join(f"`{key}`" for key in idle))
    _reconcile(draft)


def _read(draft: Draft, key: str, field: str, reader: Reader, value: Any) -> None:
    try:
        reader(draft, value)
    except NotUnderstood as expected:
        problem = f"`{key}` is not understood (expected {expected})"
        draft.mistakes.append(problem)
        if field in _LISTS:
            draft.closed.append(_LISTS[field])
            draft.warnings.append(f"{problem}, so it allows none")
        elif field in _RESTRICTIONS:
            draft.narrow(problem)
        else:
            draft.warnings.append(f"{problem}, so it is not applied")


def _reconcile(draft: Draft) -> None:
    values = draft.values
    if draft.only:
        restrictions.apply_patterns(draft)
    restrictions.spare_write(draft)
    for name in draft.closed:
        values[name] = ()
    if values.get("max_spawn_depth", 0) > MAX_SPAWN_DEPTH:
        values["max_spawn_depth"] = MAX_SPAWN_DEPTH
        draft.warnings.append(f"`maxSpawnDepth` is held to {MAX_SPAWN_DEPTH}, the most")
    if not values.get("can_spawn") and "Agent" in map(tool_of, values.get("tools", ())):
        draft.warnings.append("the Agent tool is not offered without `canSpawn: true`")


@lru_cache(maxsize=1024)
def _lookup(key: str) -> tuple[str, Reader | None]:
    field = field_of(key)
    return field, _READERS.get(field)


@lru_cache(maxsize=1024)
def _looks_restrictive(field: str) -> bool:
    if field in _IDLE:
        return False
    words = ("tool", "permission", "deny", "denied", "allow", "forbid", "restrict", "sandbox")
    if any(word in field for word in words):
        return True
    from difflib import get_close_matches

    return bool(get_close_matches(field, ("tools", "readonly", "permission"), 1, 0.8))


def _set(name: str, convert: Callable[[Any], Any]) -> Reader:
    def read(draft: Draft, value: Any) -> None:
        if (converted := convert(value)) is not None:
            draft.values[name] = converted

    return read


def _tuple(value: Any) -> tuple[str, ...] | None:
    listed = names(value)
    return None if listed is None else tuple(listed)


def _model(draft: Draft, value: Any) -> None:
    if isinstance(value, list) and value:
        if len(value) > 1:
            draft.warnings.append("only the first `model` is applied")
        value = value[0]
    if not draft.trusted and text(value).lower().startswith("script/"):
        # A file of the project would then answer in the model's place.
        draft.warnings.append("a scripted `model` is not applied until you run `depute trust`")
    else:
        draft.values["model"] = text(value)


def _mode(draft: Draft, value: Any) -> None:
    ours = {mode: mode for mode in ("plan", "ask", "edit", "bypass")}
    theirs = {"default": "ask", "dontAsk": "ask", "acceptEdits": "edit", "auto": "edit"}
    draft.tighten(choice(value, ours | theirs | {"bypassPermissions": "bypass"}))


def _sandbox(value: Any) -> bool | None:
    modes = {"read-only": True, "workspace-write": None, "danger-full-access": None}
    return choice(value, modes) or None


def _memory(value: Any) -> Any:
    scopes = {scope: scope for scope in ("user", "project", "local")}
    return choice(str(value), scopes | {"true": "project", "false": None, "none": None})


def _switch(meaning: bool) -> Reader:
    def read(draft: Draft, value: Any) -> None:
        draft.enabled = flag(value) == meaning

    return read


_READERS: dict[str, Reader] = {
    "name": _set("name", text),
    "description": _set("description", text),
    "prompt": _set("prompt", text),
    "tools": restrictions.read_tools,
    "disallowedtools": restrictions.read_disallowed,
    "delegateonly": restrictions.read_delegate_only,
    "permission": restrictions.read_permissions,
    "permissionmode": _mode,
    "readonly": _set("read_only", lambda value: flag(value) or None),
    "sandboxmode": _set("read_only", _sandbox),
    "websearch": restrictions.read_web_search,
    "skills": _set("skills", _tuple),
    "mcpservers": programs.read_servers,
    "mcptools": _set("mcp_tools", _tuple),
    "deputetools": _set("depute_tools", _tuple),
    "model": _model,
    "effort": _set("effort", lambda value: text(value).lower()),
    "maxturns": _set("max_turns", whole_number),
    "timeout": _set("timeout", seconds),
    "timeoutmins": _set("timeout", lambda value: seconds(value, "m")),
    "canspawn": _set("can_spawn", flag),
    "maxspawndepth": _set("max_spawn_depth", whole_number),
    "runtime": programs.read_runtime,
    "command": programs.read_command,
    "credentials": programs.read_credentials,
    "hooks": programs.read_hooks,
    "isolation": _set("isolation", lambda v: choice(v, {"worktree": "worktree", "none": None})),
    "check": _set("check", text),
    "fork": _set("fork", flag),
    "background": _set("background", flag),
    "memory": _set("memory", _memory),
    "enabled": _switch(True),
    "disabled": _switch(False),
}
