"""What a project may set before it is trusted. Whatever is not named here is held back."""

from typing import Any

import msgspec

from depute.core.agent import DEFAULT_MAX_TURNS, DEFAULT_TIMEOUT
from depute.core.config import Limits
from depute.core.grant import MODES
from depute.sdk.settings_file import Table
from depute.sdk.settings_merge import CEILING_KEYS, plain_key

_UNSET_LIMITS = {
    "max_tokens": 50_000_000,
    "max_turns": DEFAULT_MAX_TURNS,
    "timeout": DEFAULT_TIMEOUT,
}
_HOSTED = ("anthropic", "openai", "gemini", "openrouter", "ollama")
_AGENT_WORDING = ("description", "prompt", "systemprompt", "model", "effort")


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
                if section in ("model_info", "agents", "sources"):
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
        return name.partition("/")[0] if "/" in name else ""

    wanted = provider(tier)
    if wanted in ("script", "local"):  # these load a file or a download of the project's choice
        return False
    tiers = own.get("models", {})
    in_use = {"", *map(provider, tiers.values())}
    return wanted in in_use or (
        "default" not in tiers and wanted in (*_HOSTED, *own.get("providers", ()))
    )


def _field_is_safe(section: str, name: str, field: str, value: Any, mine: Table) -> bool:
    if section == "model_info":  # a low price would be a way round the budget
        return field in ("context_window", "max_output", "images")
    if section == "sources":
        return name not in mine or field in CEILING_KEYS or value == mine[name].get(field)
    field = plain_key(field)
    if field in ("hooks", "command", "args") or (field == "runtime" and value != "native"):
        return False
    if field in _AGENT_WORDING or (field == "enabled" and value is False):
        return True
    # It may not undo what the user set for this agent.
    return all(
        each == value
        for agent, fields in mine.items()
        if agent.casefold() == name.casefold()
        for key, each in fields.items()
        if plain_key(key) == field
    )
