"""The `[agents.NAME]` tables in the project's and the user's settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from depute.agents.definition import Definition
from depute.agents.fields import field_of
from depute.core.agent import canonical_name, name_key
from depute.sdk.settings.file import Table, read_table, update_settings
from depute.sdk.settings.levels import Settings


class AgentTables:
    def __init__(self, settings: Settings) -> None:
        self.project = settings.project / ".depute" / "config.toml"
        self.user = settings.home / "config.toml"

    def of(self, definition: Definition) -> list[Table]:
        return [table for _, _, table in self._find(definition)]

    def change(self, definition: Definition, changes: Mapping[str, Any]) -> None:
        """A field changes where it is set now; a new one goes where the agent has a table."""
        found = list(self._find(definition))
        if definition.spec.builtin and not found:
            found = [(self.user, definition.spec.name, {})]
        new = {key: value for key, value in changes.items() if value is not None}
        for at, (path, title, table) in enumerate(found):
            edits = {}
            for key, value in changes.items():
                for spelled in table:
                    if field_of(spelled) == field_of(key) and (value is None or key in new):
                        edits[spelled] = new.pop(key, None)
            if edits := edits | (new if at == len(found) - 1 else {}):
                emptied = all(value is None for value in (table | edits).values())
                update_settings(path, {"agents": {title: None if emptied else edits}})

    def rename(self, definition: Definition, name: str) -> None:
        for path, title, table in list(self._find(definition)):
            update_settings(path, {"agents": {title: None, name: table}})
        old = name_key(definition.spec.name)
        order = read_table(self.project).get("agent_order", [])
        if old in map(name_key, order):
            renamed = [name if name_key(each) == old else each for each in order]
            update_settings(self.project, {"agent_order": renamed})

    def remove(self, definition: Definition) -> None:
        for path, title, _ in list(self._find(definition)):
            update_settings(path, {"agents": {title: None}})

    def _find(self, definition: Definition) -> Iterator[tuple[Path, str, Table]]:
        """The project's first, since it wins."""
        key = canonical_name if definition.spec.builtin else name_key
        for path in dict.fromkeys([self.project, self.user]):
            for title, table in read_table(path).get("agents", {}).items():
                if key(title) == name_key(definition.spec.name):
                    yield path, title, table
