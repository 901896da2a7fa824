"""Skill: loads a skill's instructions, or one of the files beside them."""

import os
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from depute.agents import files
from depute.agents.listing import rank
from depute.agents.skills import SkillFolder, Skills
from depute.core.agent import name_key
from depute.core.errors import ToolError
from depute.core.files import below
from depute.core.text import clip, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool

MAX_CHARACTERS = 60_000
MAX_FILES_NAMED = 40


class SkillArguments(Struct):
    name: str
    file: Annotated[str, Meta(description="A file of the skill, to read instead")] = ""


class Skill(Tool[SkillArguments]):
    name = "Skill"
    description = "Load a skill's instructions."
    arguments = SkillArguments

    def __init__(self, skills: Skills) -> None:
        self._skills = skills

    def prepare(self, arguments: SkillArguments, caller: Caller) -> Action:
        skill = self._skills.all.get(name_key(arguments.name.lstrip("/")))
        if skill is None:
            raise ToolError(self._nearest(arguments.name, caller))

        async def run(permit: Permit) -> Outcome:
            text = self._file(skill, arguments.file, caller) if arguments.file else _whole(skill)
            return Outcome(clip(text, MAX_CHARACTERS))

        return Action(Intent(self.name, "internal", skill.name, name=skill.name), run)

    def _nearest(self, query: str, caller: Caller) -> str:
        entries = [(s.name, s.description) for s in self._skills.granted(caller.grant) if s.listed]
        near = [entries[at] for at in rank(entries, query, 10)] or entries[:10]
        lines = "".join(f"\n- {name}: {one_line(about, 160)}" for name, about in near)
        return f"There is no skill named {one_line(query)!r}. Nearest:{lines or ' none.'}"

    def _file(self, skill: SkillFolder, name: str, caller: Caller) -> str:
        """A user's skills lie outside the workspace, where Read would have to ask."""
        folder = os.path.realpath(os.path.dirname(skill.path))
        path = os.path.realpath(os.path.join(folder, name.replace("\0", "")))
        if not below(folder, path):
            raise ToolError(f"{one_line(name)} is not a file of the skill {skill.name}.")
        if caller.view.hides(path.removeprefix(os.path.realpath(self._skills.project) + os.sep)):
            raise ToolError(f"{one_line(name)} is secret or denied.")
        try:
            return files.read_text(path)
        except files.UNUSABLE as error:
            raise ToolError(f"Cannot read {one_line(name)}: {files.reason(error)}") from None


def _whole(skill: SkillFolder) -> str:
    folder = os.path.dirname(skill.path)
    found = files.walk(folder, ("",), os.path.realpath(folder))
    usable = (path for path, problem in found if not problem and path != skill.path)
    beside = [os.path.relpath(path, folder) for path in islice(usable, MAX_FILES_NAMED)]
    note = f"\n\nIts files, in {folder}: {', '.join(beside)}" if beside else ""
    return f'<skill name="{skill.name}">\n{skill.text}{note}\n</skill>'
