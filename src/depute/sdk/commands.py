"""The user's own slash commands: prompt files, and skills asked for by name."""

import os
import re
import shlex
from collections.abc import Callable, Iterator

from msgspec import Struct

from depute.agents import files, front_matter
from depute.core.agent import name_key
from depute.sdk.outfitter import Outfitter


class UserCommand(Struct, frozen=True):
    name: str
    description: str
    text: str

    def prompt(self, arguments: str) -> str:
        """What the user typed, then the file's text with the arguments filled in."""
        try:
            words = shlex.split(arguments)
        except ValueError:
            words = arguments.split()
        first = 0 if re.search(r"\$0\b", self.text) else 1  # files count either way

        def fill(found: re.Match[str]) -> str:
            if not (found[1] or found[2]):
                return arguments
            at = int(found[1]) if found[1] else int(found[2]) - first
            return words[at] if at < len(words) else found[0]

        text = re.sub(r"\$ARGUMENTS(?:\[(\d{1,3})\])?|\$(\d)(?![.,]?\d)", fill, self.text)
        return f"/{self.name} {arguments}".rstrip() + f"\n\n<command>\n{text}\n</command>"


def as_typed(prompt: str) -> str:
    """A message without the text that its command added."""
    return prompt.partition("<command>")[0].rstrip() if prompt.startswith("/") else prompt


def user_commands(outfitter: Outfitter, warn: Callable[[str], None]) -> dict[str, UserCommand]:
    """By `name_key`. The project's come first, files before skills, and the first name wins."""
    commands: dict[str, UserCommand] = {}
    for folder, boundary in _folders(outfitter):
        for path, problem in files.walk(folder, (".md",), boundary):
            try:
                if problem:
                    raise problem
                command = _read(path, folder)
                commands.setdefault(command.name, command)
            except files.UNUSABLE as error:
                warn(f"A command was left out: {path}: {files.reason(error)}")
    for skill in outfitter.skills.granted(outfitter.grant):
        text = f"{skill.text}\n\nThe Skill tool reads the other files of the skill {skill.name}."
        name = name_key(skill.name)
        commands.setdefault(name, UserCommand(name, skill.description, text))
    return commands


def _folders(outfitter: Outfitter) -> Iterator[tuple[str, str | None]]:
    settings = outfitter.settings
    boundary = None if settings.trusted else os.path.realpath(settings.project)
    for name in (".depute", ".claude"):
        yield f"{settings.project}/{name}/commands", boundary
    yield f"{settings.home}/commands", None
    if settings.user_home:
        yield f"{settings.user_home}/.claude/commands", None


def _read(path: str, folder: str) -> UserCommand:
    text = files.read_text(path)
    document = front_matter.parse(text)
    given = document.fields() if document else {}
    body = (document.body if document else text).strip()
    described = next((v for k, v in given.items() if k.lower() == "description"), None)
    description = str(described or body.partition("\n")[0].lstrip("# "))
    name = name_key(os.path.relpath(path, folder)[:-3].replace(os.sep, ":"))
    return UserCommand(name, description.strip(), body)
