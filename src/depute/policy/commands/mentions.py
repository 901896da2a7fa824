"""The paths that a command spells out. A sandbox guards the rest; this guards where none does."""

from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct

from depute.policy.commands.observing import READERS, SEARCHERS, TEXT_ONLY
from depute.policy.commands.parse import Part, Script
from depute.policy.commands.words import operands_of, program_of
from depute.policy.paths import Roots

_MAX_FOLDERS = 8
_BEFORE_TEXT = ("-m", "--grep", "--exclude", "--exclude-dir", "--ignore", "-name", "-path")
_CHANGE_ALL = ("rm", "rmdir", "mv", "tee", "touch", "truncate", "chmod", "unlink", "shred")
_CHANGE_LAST = ("cp", "ln", "install")


class Mentions(Struct, frozen=True):
    """Each is a `Place.name`, with links unresolved."""

    named: list[str]  # every argument that may be a path
    shown: list[str]  # those whose content it prints
    changed: list[str]


def mentions_of(script: Script, roots: Roots) -> Mentions:
    folders = ["."]  # where any part may be running
    named, shown, changed = list(script.reads), list(script.reads), list(script.writes)
    for part in script.parts:
        program, operands = program_of(part.words), operands_of(part.words[1:])
        paths = _paths(part)
        named += paths
        if program in READERS or (program == "git" and {"show", "diff", "blame"} & {*operands}):
            shown += paths
        if program in _CHANGE_ALL:
            changed += operands
        elif program in _CHANGE_LAST:
            changed += operands[-1:]
        elif program == "sed" and any(word.startswith(("-i", "--in")) for word in part.words):
            changed += paths
        elif program == "cd" and operands and len(folders) < _MAX_FOLDERS:
            folders.append(roots.name_of(operands[0], folders[-1]))

    def names(paths: Iterable[str]) -> list[str]:
        unique = dict.fromkeys(paths)
        return [roots.name_of(path, folder) for path in unique for folder in folders if path]

    return Mentions(names(named), names(shown), names(changed))


def _paths(part: Part) -> list[str]:
    program = program_of(part.words)
    if program in TEXT_ONLY or part.implied:
        return []
    paths = []
    for before, word in pairwise(part.words):
        option, _, value = word.partition("=")
        if before in _BEFORE_TEXT or option in _BEFORE_TEXT:
            continue
        if not word.startswith("-"):
            paths.append(word)
        elif value:
            paths.append(value)
    if program in SEARCHERS and not any(
        word.startswith(("-e", "-f", "--f")) for word in part.words
    ):
        del paths[:1]
    if program == "git":  # REVISION:path, unless it is a pathspec such as :!path
        paths += [path.rpartition(":")[2] for path in paths if ":" in path]
    return paths
