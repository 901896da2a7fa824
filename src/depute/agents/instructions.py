"""A project's instructions: AGENTS.md or CLAUDE.md in each folder, with their @path imports."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from depute.agents import files
from depute.core.files import expand_user
from depute.core.text import clip, without_code

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_CHARACTERS = 40_000  # for one file with its imports
MAX_IMPORTS = 50
MAX_IMPORT_DEPTH = 5


class Instructions:
    def __init__(
        self,
        project: Path,
        *,
        home: Path,
        user_home: Path | None,
        readable: Callable[[str], bool],
        above: Sequence[Path] = (),  # the repository's folders around the project
    ) -> None:
        """`readable` is the path guard. It is asked about every file of the project."""
        self._project, self._home, self._user_home = str(project), str(home), user_home
        self._readable, self._above = readable, above
        self._top: str | None = None
        self._folders: dict[str, list[tuple[str, str]]] = {"": []}

    def top(self) -> str:
        """The user's own instructions, then those from the repository's top to the project's."""
        if self._top is None:
            own = self._read(f"{self._home}/AGENTS.md", self._is_users_markdown)
            prefixes = ("../" * up for up in range(len(self._above), -1, -1))
            names = (*NAMES, ".claude/CLAUDE.md")
            project = [found for prefix in prefixes for found in self._first(prefix, names)]
            self._top = "\n\n".join(filter(None, [own, *(text for _, text in project)]))
        return self._top

    def nested(self, name: str) -> list[tuple[str, str]]:
        """(path, text) for the folders below the root that hold this file, outermost first."""
        folder = name.rpartition("/")[0]
        if (found := self._folders.get(folder)) is None:
            if name.startswith(("/", "../")):
                return []
            found, path = [], ""
            for part in folder.split("/"):
                path = f"{path}/{part}" if path else part
                if path not in self._folders:
                    self._folders[path] = found + self._first(f"{path}/", NAMES)
                found = self._folders[path]
        return found

    def _first(self, prefix: str, names: tuple[str, ...]) -> list[tuple[str, str]]:
        for name in names:
            if text := self._read(
                os.path.normpath(f"{self._project}/{prefix}{name}"), self._readable
            ):
                return [(prefix + name, text)]
        return []

    def _is_users_markdown(self, path: str) -> bool:
        return os.path.realpath(path).lower().endswith(".md") or self._readable(path)

    def _read(self, path: str, readable: Callable[[str], bool]) -> str:
        if not os.path.isfile(path):
            return ""
        text = "\n\n".join(self._gather(path, readable, set(), 0))
        return clip(text, MAX_CHARACTERS, "read the file for the rest")

    def _gather(
        self, path: str, readable: Callable[[str], bool], seen: set[str], depth: int
    ) -> list[str]:
        """A file's text, followed by that of the files it imports."""
        real = os.path.realpath(path)
        if real in seen or len(seen) > MAX_IMPORTS:
            return []
        seen.add(real)
        name = path.removeprefix(self._project + "/")
        if not readable(path):
            return [f"[{name} is left out: it is secret, denied or outside the workspace]"]
        try:
            text = files.read_text(path).strip()
        except files.UNUSABLE as error:
            return [f"[{name} is left out: {files.reason(error)}]"]
        parts = [f'<import path="{name}">\n{text}\n</import>' if depth else text]
        if "@" in text and depth < MAX_IMPORT_DEPTH:
            prose = without_code(text[:MAX_CHARACTERS])
            for spelled in dict.fromkeys(re.findall(r"(?<![^\s(])@([^\s\0]+)", prose)):
                target = self._locate(spelled.rstrip(".,;:!?)"), os.path.dirname(path))
                if os.path.isfile(target):
                    parts += self._gather(target, readable, seen, depth + 1)
        return parts

    def _locate(self, spelled: str, folder: str) -> str:
        path = expand_user(spelled, self._user_home) or spelled
        return os.path.normpath(os.path.join(folder, path))
