"""The fields that say which tools an agent may use, in each program's dialect."""

import re
from typing import Any

from depute.agents.draft import Draft, NotUnderstood, choice, flag, names
from depute.agents.tool_names import EDIT, READ, TOOLS, split_spaced, tool_of, translate

_EVERYTHING = {"*", "**", "**/*"}
_ACTIONS = {"allow": "allow", "ask": "ask", "deny": "deny", "true": "allow", "false": "deny"}
_ONLY_DENIED = ("BashNetwork", "BashHost", "BashOutput", "Memory")  # no list has to grant these


def read_tools(draft: Draft, value: Any) -> None:
    spellings = _switches(draft, value) if isinstance(value, dict) else _spellings(value)
    if spellings is None:
        return
    if "edit" in spellings and (draft.copilot or "execute" in spellings or "search" in spellings):
        spellings = ["editFiles" if item == "edit" else item for item in spellings]
    draft.values["tools"] = _rules(draft, spellings)


def read_delegate_only(draft: Draft, value: Any) -> None:
    spellings = _spellings(value)
    rules = TOOLS[:-1] if spellings is None else _rules(draft, spellings)
    draft.values["delegate_only"] = rules


def read_disallowed(draft: Draft, value: Any) -> None:
    spellings = _spellings(value)
    if spellings is None:
        draft.deny(*TOOLS, "mcp__*")
    for spelling in spellings or ():
        _deny(draft, spelling)


def read_permissions(draft: Draft, value: Any) -> None:
    """OpenCode's block: an action for each tool, or for each pattern of a tool."""
    if isinstance(value, str):
        value = {"*": value}
    if not isinstance(value, dict):
        raise NotUnderstood("allow, ask or deny for each tool")
    if "deny" in value or "allow" in value or "ask" in value:  # lists of rules, as in settings
        read_disallowed(draft, value.get("deny", ()))
        if value.get("ask"):
            draft.tighten("ask")
        if value.get("allow"):
            draft.warnings.append("`allow` is not applied: a definition can only narrow")
        value = {key: item for key, item in value.items() if key not in ("deny", "allow", "ask")}
    blocks = {tool: _actions(setting) for tool, setting in value.items()}
    fallback = blocks.get("*", {}).get("*")
    for tool, actions in blocks.items():
        if translate(tool) == ():
            continue  # such as `doom_loop: ask`, which restricts nothing that depute has
        if fallback == "deny" and _covered(tool):  # it holds for the patterns that are not listed
            actions = actions if _EVERYTHING & actions.keys() else {"*": "deny"} | actions
        if "ask" in actions.values():
            draft.tighten("ask")
        if "deny" not in actions.values():
            continue
        if tool == "*":
            others = [name for name, own in blocks.items() if {*own.values()} - {"deny"}]
            kept = [rule for name in others for rule in _covered(name)]
            draft.deny(*(name for name in TOOLS if name not in kept), "mcp__*")
            draft.values.setdefault("tools", tuple(name for name in TOOLS if name in kept))
        else:
            _restrict(draft, tool, actions)


def read_web_search(draft: Draft, value: Any) -> None:
    """Codex's switch."""
    if not choice(str(value), {"disabled": 0, "false": 0, "cached": 1, "live": 1, "true": 1}):
        draft.deny("WebSearch")


def spare_write(draft: Draft) -> None:
    """A denied Edit takes every writer, but not from a list that grants Write and lacks Edit."""
    values = draft.values
    denied = values.get("disallowed_tools", ())
    if "Edit" in denied and "Write" not in denied:
        listed = set(map(tool_of, (*values.get("tools", ()), *values.get("delegate_only", ()))))
        if "tools" in values and "Write" in listed and "Edit" not in listed:
            values["disallowed_tools"] = tuple(rule for rule in denied if rule != "Edit")


def apply_patterns(draft: Draft) -> None:
    """Swap each tool that a permission block holds to some patterns for just those patterns."""
    rules: list[str] = []
    usual = TOOLS if draft.values.get("can_spawn") else TOOLS[:-1]
    denied = draft.values.get("disallowed_tools", ())
    inherited = [name for name in (*usual, "mcp__*") if name not in denied]
    for rule in draft.values.get("tools", inherited):
        patterns = draft.only.get(tool_of(rule))
        if patterns is None:
            rules.append(rule)
        else:
            allowed = [f"{tool_of(rule)}({pattern})" for pattern in patterns]
            rules += [item for item in allowed if rule in (item, tool_of(item))]
    draft.values["tools"] = tuple(rules)


def _actions(setting: Any) -> dict[str, str]:
    patterns = setting if isinstance(setting, dict) else {"*": setting}
    return {pattern: _action(action) for pattern, action in patterns.items()}


def _action(value: Any) -> str:
    if isinstance(value, str) and value in _ACTIONS:
        return _ACTIONS[value]
    return str(choice(str(value) if isinstance(value, bool) else value, _ACTIONS))


def _covered(tool: str) -> tuple[str, ...]:
    """In a permission block, `edit` stands for every way of changing a file."""
    return EDIT if tool.lower() == "edit" else translate(tool) or ()


def _restrict(draft: Draft, tool: str, actions: dict[str, str]) -> None:
    everything = [pattern for pattern in actions if pattern in _EVERYTHING]
    closed = any(actions[pattern] == "deny" for pattern in everything)
    spared = [p for p, action in actions.items() if action != "deny" and p not in everything]
    covered = _covered(tool)
    if not covered or covered[0].startswith("mcp__") or (closed and not spared):
        _deny(draft, tool)
        draft.deny(*(name for name in covered if name in EDIT))
    else:
        denied = [p for p, action in actions.items() if action == "deny" and p not in everything]
        for pattern in denied:
            _deny(draft, f"{tool}({pattern})")
        if closed:
            draft.only.update(dict.fromkeys(covered, spared))


def _spellings(value: Any) -> list[str] | None:
    items = names(value)
    return None if items is None else [word for item in items for word in split_spaced(item)]


def _switches(draft: Draft, value: dict[str, Any]) -> list[str] | None:
    """OpenCode's map of tools to true or false."""
    switches = {name: flag(setting) for name, setting in value.items()}
    on = [name for name, setting in switches.items() if setting and name != "*"]
    granted = {rule for name in on for rule in translate(name) or ()}
    for name in switches:
        if not switches[name] and name != "*":
            _deny(draft, name, sparing=granted)
    if switches.get("*"):
        return None
    if not switches or "*" in switches or "read" in map(str.lower, switches):
        return on
    # A map that is silent on reading lists only its departures from the usual tools.
    denied = draft.values.get("disallowed_tools", ())
    return [*(name for name in READ if name not in denied), *on] if on else None


def _rules(draft: Draft, spellings: list[str]) -> tuple[str, ...]:
    rules: dict[str, None] = {}
    lacking = []
    for spelling in spellings:
        translated = (spelling,) if spelling in draft.functions else translate(spelling)
        if not translated:
            lacking.append(spelling)
        if translated is None and re.fullmatch(r"\w[\w.-]*", spelling):
            translated = (spelling,)  # it may yet name an MCP server or a Python function
        rules.update(dict.fromkeys(translated or ()))
    if lacking:
        draft.warnings.append(f"depute has no built-in tool for: {', '.join(lacking)}")
    # If all are lacking, their names stay, so that the agent is refused and not run bare-handed.
    return tuple(rules) or tuple(re.sub(r"\W", "_", name) for name in lacking)


def _deny(draft: Draft, spelling: str, sparing: set[str] | None = None) -> None:
    literal = tool_of(spelling) in _ONLY_DENIED or spelling in draft.functions
    rules = (spelling,) if literal else translate(spelling)
    if rules is None:
        if server := re.fullmatch(r"([\w.-]+)\*", spelling):  # OpenCode's `github_*`
            draft.deny(f"mcp__{server[1].rstrip('_')}*")
            return
        if re.fullmatch(r"\w[\w.-]*", spelling):
            draft.deny(spelling, f"mcp__{spelling}__*")
        elif "(" in spelling:
            draft.deny(*(translate(tool_of(spelling)) or ()))
        draft.narrow(f"the denied tool `{spelling}` is not known")
        return
    if "notebook" in spelling.lower():
        return  # there are no tools just for notebooks to take away
    # A denied Edit covers every writer. Other programs' files cannot know of Move and Delete.
    also = [n + r[len("Write") :] for r in rules if tool_of(r) == "Write" for n in EDIT[2:]]
    draft.deny(*(rule for rule in (*rules, *also) if rule not in (sparing or ())))
