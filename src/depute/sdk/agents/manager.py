"""Managing agents. Every face that creates or changes a definition comes through here."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from depute.agents import builtins, files
from depute.agents.catalogue import Catalogue
from depute.agents.definition import Definition, check_name, from_text, is_toml
from depute.agents.draft import Draft
from depute.agents.fields import field_of, is_field, read_fields
from depute.agents.offer import near_names
from depute.agents.writing import BLANK, with_changes
from depute.core.agent import BUILTIN_PREFIX, name_key
from depute.core.errors import Conflict, UsageError
from depute.core.files import write_atomic
from depute.core.text import one_line
from depute.sdk.agents.tables import AgentTables
from depute.sdk.history.audit import note_change
from depute.sdk.settings.file import changing, update_settings
from depute.sdk.settings.levels import Settings, load_settings

Place = Literal["project", "user"]
Fields = Mapping[str, Any]  # as in front matter; None removes a field
_REQUIRED = ("name", "description", "prompt")


class UnknownAgent(UsageError):
    pass


class Stored(Struct, frozen=True):
    definition: Definition
    text: str | None  # of its file, if it has one
    version: str  # pass it back with a change, to be told if someone else got there first


def load_catalogue(settings: Settings) -> Catalogue:
    return Catalogue.load(
        settings.project,
        home=settings.home,
        user_home=settings.user_home,
        config=settings.config,
        trusted=settings.trusted,
    )


def find_agent(catalogue: Catalogue, name: str) -> Definition:
    if definition := catalogue.lookup(name):
        return definition
    for problem in catalogue.errors:
        if name_key(os.path.basename(problem.path).partition(".")[0]) == name_key(name):
            raise UnknownAgent(f"{problem.path} did not load: {problem.error}")
    near = near_names(name_key(name), catalogue.builtins | catalogue.custom)
    hint = f"Did you mean {', '.join(near)}?" if near else "See `depute agents list`."
    raise UnknownAgent(f"There is no agent named {one_line(name)!r}. {hint}")


class AgentManager:
    """Each call reads the files afresh, and each change is made whole or not at all."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        home: Path | None = None,
        by: str | None = None,  # who the log names; by default, the user of this machine
    ) -> None:
        self._by = by
        self._load = partial(load_settings, workspace, env=env, home=home)
        self.settings = self._load()
        self._tables = AgentTables(self.settings)

    def catalogue(self) -> Catalogue:
        self.settings = self._load()
        return load_catalogue(self.settings)

    def get(self, name: str) -> Stored:
        definition = find_agent(self.catalogue(), name)
        with _naming(definition.path or name):
            text = files.read_text(definition.path) if definition.path else None
        state = json.dumps([text, self._tables.of(definition)], sort_keys=True, default=str)
        return Stored(definition, text, sha256(state.encode()).hexdigest()[:16])

    def create(self, fields: Fields, place: Place = "project", *, shadow: bool = False) -> Stored:
        """With `shadow`, the new agent may take a built-in's name."""
        _check_changes({**dict.fromkeys(_REQUIRED), **{field_of(k): v for k, v in fields.items()}})
        with self._locked(fields.get("name", ""), "created"), _naming("the new agent"):
            leading = {key: None for key in _REQUIRED if key in fields}
            text = with_changes(BLANK, "new.md", {**leading, **fields})
            name = from_text(text, "new.md", place).spec.name
            self.check_free(name, shadow)
            _write(self._free_path(place, name, ".md"), text)
            return self.get(name)

    def update(self, name: str, changes: Fields, version: str | None = None) -> Stored:
        _check_changes(changes)
        with self._locked(name, _what_changes(changes)):
            stored = self.current(name, version)
            definition, path = stored.definition, stored.definition.path
            if path and stored.text is not None:
                with _naming(path):
                    saved = self._save(stored, path, with_changes(stored.text, path, changes))
                # Or a value in settings would hide the one just written.
                self._tables.change(saved, dict.fromkeys(changes))
                return self.get(saved.spec.name)
            if definition.spec.builtin:
                if fixed := [key for key in changes if field_of(key) not in builtins.SETTABLE]:
                    raise UsageError(
                        f"{definition.spec.name} is built in, so `{fixed[0]}` cannot be changed. "
                        "Its model, effort, skills, mcpServers and mcpTools can."
                    )
                self._tables.change(definition, changes)
                return self.get(BUILTIN_PREFIX + definition.spec.name)
            others = {key: value for key, value in changes.items() if field_of(key) != "name"}
            name = next((changes[key] for key in changes.keys() - others), name)
            if is_renamed := name_key(name) != name_key(definition.spec.name):
                self.check_free(name)
            self._tables.change(definition, others)
            if is_renamed:
                self._tables.rename(definition, name)
            return self.get(name)

    def rewrite(self, name: str, text: str, version: str | None = None) -> Stored:
        """Replace the whole of an agent's file."""
        with self._locked(name, "rewritten"):
            stored = self.current(name, version)
            path = _own_file(stored.definition, "rewritten")
            with _naming(path):
                return self.get(self._save(stored, path, text.replace("\r\n", "\n")).spec.name)

    def enable(self, name: str, version: str | None = None) -> Stored:
        if (stored := self.get(name)).definition.spec.builtin:
            return stored
        return self.update(name, {"enabled": None, "disabled": None}, version)

    def disable(self, name: str, version: str | None = None) -> Stored:
        _refuse_builtin(self.get(name).definition, "disabled")
        return self.update(name, {"enabled": False, "disabled": None}, version)

    def move(self, name: str, position: int) -> list[str]:
        """Put an agent at this index of the order that parents see. Gives the new order."""
        with self._locked(name, f"moved to place {max(position, 0) + 1}"):
            catalogue = self.catalogue()
            key = name_key(find_agent(catalogue, name).spec.name)
            order = [item.spec.name for item in catalogue.definitions]
            moved = order.pop([*map(name_key, order)].index(key))
            order.insert(position := max(position, 0), moved)
            pinned = order[: max(position, len(catalogue.order)) + 1]
            update_settings(self._tables.project, {"agent_order": pinned})
            return order

    def relocate(self, name: str, place: Place, version: str | None = None) -> Stored:
        """Move an agent's file between the project and the user's own folder."""
        with self._locked(name, f"moved to the {place}'s folder"):
            stored = self.current(name, version)
            path = _own_file(stored.definition, "moved")
            if stored.definition.scope == place:
                return stored
            if place == "user" and not self.settings.trusted:
                with _naming(path):
                    freed = from_text(stored.text or "", path, place)
                if starts_programs(freed):
                    raise UsageError(
                        f"{path} starts programs, and would do so in every project. "
                        "Review it with `depute trust` first."
                    )
            suffix = ".toml" if is_toml(path) else ".agent.md" if ".agent.md" in path else ".md"
            name = stored.definition.spec.name
            if stored.definition.hides:
                raise Conflict(f"Another agent is also named {name!r}. Rename one of them first.")
            with _naming(path):
                target = self._free_path(place, name, suffix)
                _write(target, with_changes(stored.text or "", path, {"name": name}))
                os.unlink(path)
            return self.get(name)

    def delete(self, name: str, version: str | None = None) -> None:
        with self._locked(name, "deleted"):
            definition = self.current(name, version).definition
            _refuse_builtin(definition, "deleted")
            if definition.path:
                with _naming(definition.path):
                    os.unlink(definition.path)
            heir = self.catalogue().lookup(name) if definition.path else None
            if heir is None or heir.scope == "settings":
                self._tables.remove(definition)

    def check_free(self, name: str, shadow: bool = False) -> None:
        """Raises Conflict if an agent has this name, and UsageError if none could."""
        with _naming("that name"):
            check_name(name.strip())
        if holder := self.catalogue().lookup(name):
            if not holder.spec.builtin:
                raise Conflict(f"The name {name!r} is taken, by {holder.path or 'your settings'}.")
            if not shadow:
                raise Conflict(f"The name {name!r} is taken, by the built-in {holder.spec.name}.")

    @contextmanager
    def _locked(self, name: str, change: str) -> Iterator[None]:
        """A change that succeeds is logged."""
        with changing(self.settings.home / "locks" / "agents" / "lock"):
            yield
            note_change(self.settings, self._by, f"Agent {one_line(name, 100)}", change)

    def current(self, name: str, version: str | None) -> Stored:
        stored = self.get(name)
        if version not in (None, stored.version):
            raise Conflict(f"{name} was changed by someone else since you read it. Read it again.")
        return stored

    def _save(self, stored: Stored, path: str, text: str) -> Definition:
        old = stored.definition
        new = from_text(text, path, old.scope)
        if is_renamed := name_key(new.spec.name) != name_key(old.spec.name):
            self.check_free(new.spec.name)
        _write(path, text, files.read_bytes(path))
        if is_renamed:
            self._tables.rename(old, new.spec.name)
        return new

    def _free_path(self, place: Place, name: str, suffix: str) -> str:
        settings = self.settings
        folder = str(settings.home / "agents")
        if place == "project":
            folder = str(settings.project / ".depute" / "agents")
            if not settings.trusted:
                files.check_link(folder, str(settings.project))
        stem = re.sub(r"[^\w]+", "-", name_key(name)).strip("-")[:50] or "agent"
        paths = (f"{folder}/{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
        return next(path for path in paths if not os.path.lexists(path))


def starts_programs(definition: Definition) -> bool:
    spec = definition.spec
    return bool(spec.hooks or spec.command or spec.runtime != "native" or definition.servers)


def could_start_programs(stored: Stored) -> bool:
    """Now, or once the project is trusted."""
    definition = stored.definition
    if definition.path and stored.text is not None:
        try:
            return starts_programs(from_text(stored.text, definition.path, definition.scope))
        except files.UNUSABLE:  # only a field that trust would apply can be at fault
            return True
    return starts_programs(definition)


def _what_changes(changes: Fields) -> str:
    if changes.keys() <= {"enabled", "disabled"}:
        return "disabled" if changes.get("enabled") is False else "enabled"
    return f"changed {', '.join(changes)}"


def _check_changes(changes: Fields) -> None:
    for key, value in changes.items():
        if not is_field(key):
            raise UsageError(f"An agent has no field {one_line(key)!r}.")
        if field_of(key) in _REQUIRED and not (isinstance(value, str) and value.strip()):
            raise UsageError(f"An agent needs a {field_of(key)}.")
    draft = Draft()
    with _naming("the change"):
        read_fields(draft, {key: value for key, value in changes.items() if value is not None})
    if draft.mistakes:
        raise UsageError(f"{draft.mistakes[0]}.")


def _refuse_builtin(definition: Definition, action: str) -> None:
    if definition.spec.builtin:
        raise UsageError(f"{definition.spec.name} is built in, so it cannot be {action}.")


def _own_file(definition: Definition, action: str) -> str:
    _refuse_builtin(definition, action)
    if definition.path is None:
        raise UsageError(f"{definition.spec.name} is defined in settings, and has no file.")
    return definition.path


def _write(path: str, text: str, old: bytes = b"") -> None:
    """Keeps the line ends and the byte order mark of the `old` contents."""
    text = text.replace("\n", "\r\n") if b"\r\n" in old else text
    data = text.encode("utf-8-sig" if old.startswith(b"\xef\xbb\xbf") else "utf-8", "replace")
    if len(data) > files.MAX_BYTES:
        raise UsageError(f"A definition takes at most {files.MAX_BYTES:,} bytes.")
    write_atomic(path, data)


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except files.UNUSABLE as error:
        raise UsageError(f"Cannot use {subject}: {files.reason(error)}") from None
