"""Changing settings one entry at a time: a tier, a list of the ceiling, a server or a source."""

import json
import re
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from depute.core.errors import Conflict, UsageError
from depute.sdk.history.audit import note_change
from depute.sdk.settings.claude import mcp_servers
from depute.sdk.settings.file import Table, changing, read_table, update_settings
from depute.sdk.settings.levels import Settings

Section = Literal["models", "workspace", "mcp", "sources"]
MASK = "••••••••"
_SECRET_TABLES = ("env", "headers")
_NOUNS = {"models": "Tier", "workspace": "Ceiling", "mcp": "MCP server", "sources": "Source"}


class Entry(Struct, frozen=True):
    value: Any
    path: str
    version: str  # pass it back with a change; an entry that does not exist yet has ""


class SettingsEditor:
    def __init__(self, settings: Settings, by: str | None = None) -> None:
        self._settings, self._by = settings, by
        self._user = settings.home / "config.toml"
        self._project = settings.workspace / ".depute" / "config.toml"

    def entries(self, section: Section) -> dict[str, Entry]:
        """The project's where both files have one."""
        return {
            name: Entry(_masked(value), str(path), _version(value))
            for name, (path, value) in self._stored(section).items()
        }

    def replace(self, section: Section, name: str, value: Any, version: str | None = None) -> None:
        """An entry changes in the file that holds it. None removes it, and MASK keeps a secret.

        A new one that only narrows goes to the project, and any other to the user's settings,
        where it needs no trust.
        """
        if not re.fullmatch(r"\w[\w .-]{0,63}", name):
            raise UsageError("A name is 1 to 64 letters, digits, spaces, dots and dashes.")
        home = self._project if section in ("workspace", "sources") else self._user
        with changing(self._settings.home / "locks" / "settings" / "lock"):
            path, old = self._stored(section).get(name, (home, None))
            if version not in (None, _version(old)):
                cause = "was changed by someone else" if version else "already exists"
                raise Conflict(f"{_NOUNS[section]} {name} {cause}. Read the settings again.")
            if path.suffix != ".toml":
                raise UsageError(f"{name} is defined in {path}. Change it there.")
            update_settings(path, {section: {name: _replacing(old, value)}})
            change = "removed" if value is None else "added" if old is None else "changed"
            note_change(self._settings, self._by, f"{_NOUNS[section]} {name}", change)

    def _stored(self, section: Section) -> dict[str, tuple[Path, Any]]:
        tables = [(path, read_table(path).get(section, {})) for path in (self._user, self._project)]
        if section == "mcp":
            shared = self._settings.workspace / ".mcp.json"
            tables.insert(1, (shared, mcp_servers(str(shared), [])))
        return {name: (path, value) for path, table in tables for name, value in table.items()}


def _version(value: Any) -> str:
    spelled = json.dumps(value, sort_keys=True, default=str)
    return "" if value is None else sha256(spelled.encode()).hexdigest()[:16]


def _masked(value: Any) -> Any:
    def shown(text: Any) -> Any:
        return text if re.fullmatch(r"(Bearer )?\$\{\w+\}", str(text)) else MASK

    if not isinstance(value, dict):
        return value
    secret = {key: value[key] for key in _SECRET_TABLES if isinstance(value.get(key), dict)}
    return value | {key: {n: shown(v) for n, v in table.items()} for key, table in secret.items()}


def _replacing(old: Any, new: Any) -> Any:
    """The changes that turn `old` into `new`, since `update_settings` merges."""
    if not isinstance(new, dict):
        if new == MASK and old is None:
            raise UsageError("A masked value has no stored one to keep. Type it again.")
        return old if new == MASK else new
    had: Table = old if isinstance(old, dict) else {}
    return dict.fromkeys(had) | {key: _replacing(had.get(key), it) for key, it in new.items()}
