"""A workspace may be one folder of a repository, whose deny rules and instructions still hold."""

import os
from pathlib import Path

from depute.policy.paths import pattern_for
from depute.policy.rules import READERS, WRITERS, parse_rule


def folders_above(workspace: Path, user_home: Path | None) -> tuple[Path, ...]:
    """From the repository's top to the workspace's parent. A home folder is no project."""
    folders = [workspace, *workspace.parents]
    for at, folder in enumerate(folders):
        if folder == user_home:
            break
        if os.path.isfile(f"{folder}/.git/HEAD") or os.path.isfile(f"{folder}/.git"):
            return tuple(folders[at:0:-1])
    return ()


def anchored(text: str, folder: Path) -> str:
    """A rule of that folder, spelled so that it means the same anywhere."""
    rule = parse_rule(text)
    pattern = rule.pattern or ""
    floats = "/" not in pattern.rstrip("/") or pattern.startswith(("//", "~/", "**/"))
    if floats or rule.tool not in READERS + WRITERS:
        return text
    path = os.path.normpath(f"{pattern_for(str(folder))}/{pattern}")
    return f"{text.partition('(')[0]}({path})"
