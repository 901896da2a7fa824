"""Skills: folders with a SKILL.md, named in the prompt and loaded only when asked for."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from depute.agents import files, front_matter
from depute.agents.definition import check_name
from depute.agents.fields import field_of
from depute.agents.listing import bounded_listing
from depute.core.agent import name_key
from depute.core.grant import Grant
from depute.policy.grants import why_not_skill

FOLDERS = (".depute/skills", ".agents/skills", ".claude/skills")
LISTING_BYTES = 4_000
MAX_DEPTH = 3  # skills may be grouped in folders


class SkillFolder(Struct, frozen=True):
    name: str
    description: str
    text: str
    path: str  # of its SKILL.md
    listed: bool = True  # False: only for a user who asks for it by name


class Skills:
    def __init__(
        self, project: Path, *, home: Path, user_home: Path | None, trusted: bool = False
    ) -> None:
        self.project, self._home, self._user_home = project, home, user_home
        self._trusted = trusted
        self.errors: list[tuple[str, str]] = []  # (path, why), once `all` has been read

    @cached_property
    def all(self) -> dict[str, SkillFolder]:
        """By `name_key`. The project's come first, and the first of a name wins."""
        own = [f"{self._home}/skills"]
        own += [f"{self._user_home}/{name}" for name in FOLDERS[1:] if self._user_home]
        skills: dict[str, SkillFolder] = {}
        for folder in dict.fromkeys([*(f"{self.project}/{name}" for name in FOLDERS), *own]):
            for path in _skill_files(folder, MAX_DEPTH):
                free = self._trusted or folder in own
                try:
                    files.check_link(path, None if free else os.path.realpath(self.project))
                    skill = _read(path)
                    skills.setdefault(name_key(skill.name), skill)
                except files.UNUSABLE as error:
                    self.errors.append((path, files.reason(error)))
        return skills

    def granted(self, grant: Grant) -> list[SkillFolder]:
        return [skill for skill in self.all.values() if not why_not_skill(grant, skill.name)]

    def listing(self, grant: Grant) -> str:
        entries = [(s.name, s.description) for s in self.granted(grant) if s.listed]
        more = "{} more are not listed. Call Skill with a few keywords to search them."
        return bounded_listing(entries, LISTING_BYTES, more)


def _skill_files(folder: str, depth: int) -> Iterator[str]:
    try:
        entries = sorted(os.listdir(folder))
    except OSError:
        return
    if own := [name for name in entries if name.lower() == "skill.md"]:
        yield f"{folder}/{own[0]}"
    elif depth:
        for name in entries:
            # Links are followed only to a skill itself, so that one to / starts no long walk.
            path = f"{folder}/{name}"
            if name[0] != ".":
                yield from _skill_files(path, 0 if os.path.islink(path) else depth - 1)


def _read(path: str) -> SkillFolder:
    text = files.read_text(path)
    document = front_matter.parse(text)
    given = document.fields() if document else {}
    fields = {field_of(key): value for key, value in given.items() if isinstance(value, str)}
    body = document.prose() if document else text.strip()
    name = fields.get("name", "").strip() or os.path.basename(os.path.dirname(path))
    check_name(name)
    description = fields.get("description") or body.partition("\n")[0].lstrip("# ")
    listed = fields.get("disablemodelinvocation", "").lower() != "true"
    return SkillFolder(name, description.strip(), body, path, listed)
