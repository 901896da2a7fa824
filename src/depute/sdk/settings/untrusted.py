"""What a project may set before it is trusted. Whatever is not named here is held back."""

from contextlib import suppress
from typing import Any

import msgspec

from depute.core.agent import DEFAULT_MAX_TURNS, DEFAULT_TIMEOUT, canonical_name
from depute.core.config import Limits
from depute.core.grant import MODES
from depute.policy.budget import UNPRICED_TOKENS
from depute.sdk.settings.file import Table
from depute.sdk.settings.merge import CEILING_KEYS

_UNSET_LIMITS = {
    "max_tokens": UNPRICED_TOKENS,
    "max_turns": DEFAULT_MAX_TURNS,
    "timeout": DEFAULT_TIMEOUT,
}
_NO_PROVIDER = ("auto", "off", "default", "high", "max", "instant")
_SWITCHES = ("enabled", "disabled")
_AGENT_WORDING = ("description", "prompt", "model", "effort")


def split_by_trust(project: Table, own: Table) -> tuple[Table, dict[str, Any]]:
    """The part of `project` that applies without trust, and the rest by dotted key.

    `own` holds the user's settings, since only they say what would be looser.
    """
    safe: Table = {}
    held: dict[str, Any] = {}
    for section, table in project.items():
        if section in ("workspace", "agent_order"):
            safe[section] = table
        elif not isinstance(table, dict):
            held |= {section: table} if table else {}
        else:
            kept = safe[section] = {}
            mine = own.get(section, {})
            for key, value in table.items():
                if section == "model_info" and key.startswith("local/") and key not in mine:
                    held[f"{section}.{key}"] = value  # listing it lets an agent download it
                elif section in ("model_info", "agents", "sources"):
                    kept[key] = {}
                    for field, each in value.items():
                        if _field_is_safe(section, key, field, each, mine):
                            kept[key][field] = each
                        else:
                            held[f"{section}.{key}.{field}"] = each
                elif _is_safe(section, key, value, mine, own):
                    kept[key] = value
                elif value != []:
                    held[f"{section}.{key}"] = value
    return safe, held


def _is_safe(section: str, key: str, value: Any, mine: Table, own: Table) -> bool:
    if section == "mcp":
        return bool(value == {"enabled": False})
    if value == mine.get(key):
        return True
    match section, key:
        case "permissions", "deny":
            return True
        case "permissions", "mode":
            return MODES.index(value) <= MODES.index(mine.get("mode", "ask"))
        case "sandbox", "kind" | "network":
            return value in ("auto", False)
        case "limits", _:
            limits = msgspec.structs.asdict(Limits()) | _UNSET_LIMITS | mine
            return bool(value <= limits[key])
        case "models", _:
            return _stays_with_own_provider(value, own)
    return False


def _stays_with_own_provider(tier: str | Table, own: Table) -> bool:
    """A project may choose a model, but not where the user's conversations go."""

    def provider(choice: str | Table) -> str:
        name = choice if isinstance(choice, str) else choice["model"]
        return name.strip().partition("/")[0].lower()

    wanted = provider(tier)
    if wanted in _NO_PROVIDER:
        return True
    if wanted in ("script", "local"):  # these load a file or a download of the project's choice
        return False
    tiers = own.get("models", {})
    if "default" in tiers:
        return wanted in map(provider, tiers.values())
    from depute.models.providers import KNOWN

    return wanted in (*KNOWN, *map(str.lower, own.get("providers", ())))


def _field_is_safe(section: str, name: str, field: str, value: Any, mine: Table) -> bool:
    if section == "model_info":  # a low price would be a way round the budget
        return field in ("context_window", "max_output", "images")
    if section == "sources":
        return name not in mine or field in CEILING_KEYS or value == mine[name].get(field)
    return _agent_field_is_safe(name, field, value, mine)


def _agent_field_is_safe(name: str, key: str, value: Any, mine: Table) -> bool:
    from depute.agents.draft import Draft
    from depute.agents.fields import field_of, read_fields
    from depute.agents.front_matter import Malformed

    # The catalogue knows which fields start programs, in all their spellings.
    trusted, wary = Draft(trusted=True), Draft(trusted=False)
    with suppress(Malformed):  # the catalogue reports it
        read_fields(trusted, {key: value})
        read_fields(wary, {key: value})
    if trusted.values != wary.values or trusted.servers or wary.values.get("memory") == "user":
        return False
    field = field_of(key)
    if field in _AGENT_WORDING or not trusted.enabled:
        return True
    # It may not undo what the user set for this agent.
    rivals = _SWITCHES if field in _SWITCHES else (field,)
    name = canonical_name(name)
    own = [fields for agent, fields in mine.items() if canonical_name(agent) == name]
    return not any(field_of(own_key) in rivals for fields in own for own_key in fields)
