"""Laying one level of settings over another."""

from collections.abc import Sequence

from depute.core.agent import name_key
from depute.sdk.settings.file import Table

CEILING_KEYS = ("tools", "mcp_servers", "skills")
_ADDED_UP = ("allow", "deny", "add_dirs", "writable", "readable")


def merge(under: Table, over: Table) -> Table:
    """Both are checked. `over` wins, except that rules, folders and hooks add up."""
    merged = under | over
    for section in under.keys() & over.keys():
        old, new = under[section], over[section]
        if section == "hooks":
            merged[section] = [*old, *(hook for hook in new if hook not in old)]
        elif section == "workspace":
            merged[section] = _narrowed(old, new)
        elif section == "agents":
            merged[section] = _agents(old, new)
        elif isinstance(new, dict):
            both = {key: _entry(section, key, old[key], new[key]) for key in old if key in new}
            merged[section] = old | new | both
    return merged


def _entry(section: str, key: str, old: Table, new: Table) -> object:
    if section in ("permissions", "sandbox") and key in _ADDED_UP:
        return list(dict.fromkeys([*old, *new]))
    if section == "sources":
        return _narrowed(old, new)
    # A provider or a server is replaced whole, so that its key never goes to another address.
    if section == "model_info" or (section == "mcp" and not {"command", "url"} & new.keys()):
        return old | new
    return new


def _agents(old: Table, new: Table) -> Table:
    from depute.agents.fields import field_of

    merged = dict(old)
    spelled = {name_key(name): name for name in old}
    for name, fields in new.items():
        name = spelled.get(name_key(name), name)
        given = set(map(field_of, fields))
        kept = {key: v for key, v in merged.get(name, {}).items() if field_of(key) not in given}
        merged[name] = kept | fields
    return merged


def _narrowed(old: Table, new: Table) -> Table:
    both = [key for key in CEILING_KEYS if key in old and key in new]
    return old | new | {key: _common(old[key], new[key]) for key in both}


def _common(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """The entries that both lists allow. `Bash` allows `Bash(git diff:*)`."""

    def within(entries: Sequence[str], other: Sequence[str]) -> list[str]:
        return [each for each in entries if {each, each.partition("(")[0], "*"} & set(other)]

    return list(dict.fromkeys(within(first, second) + within(second, first)))
