"""Makes the ignored files that code needs usable in a worktree, with the worktree's own code.

The sandbox shows a worktree at the workspace's path, so there it is enough to mount the dependency
folders. Where nothing can be mounted they are linked, and what leads back to the workspace is bent.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from depute.workspace.versions.index import DEPENDENCY_FOLDERS

_FOLDERS = (
    *DEPENDENCY_FOLDERS,
    *("vendor", "deps", "Pods", "bower_components", ".bundle", ".yarn", ".pixi", "__pypackages__"),
)
# What an editable install builds among the sources: extension modules, a generated version file.
_BUILT_IN_PLACE = (".py", ".so", ".dylib", ".node")
# Else `uv run` and `pnpm run` install anew, and through the links point the user's own
# dependencies at the worktree.
NO_REINSTALL = {
    "UV_NO_SYNC": "1",
    "pnpm_config_verify_deps_before_run": "false",
}


def borrow(
    workspace: Path, worktree: Path, ignored: Iterable[str], hides: Callable[[str], bool]
) -> list[str]:
    """Copy the few ignored files that code needs, and name the folders that it needs."""
    borrowed = []
    for name in (entry.rstrip("/") for entry in ignored):
        source, target = workspace / name, worktree / name
        if hides(name) or os.path.lexists(target) or target.parent.resolve() != target.parent:
            continue
        if not target.parent.is_dir():
            continue
        if source.is_dir():
            is_metadata = name.endswith(".egg-info")
            if source.name in _FOLDERS or is_metadata or (source / "pyvenv.cfg").exists():
                borrowed.append(name)
        elif name.endswith(_BUILT_IN_PLACE):
            shutil.copy2(source, target, follow_symlinks=False)
    return borrowed


def link(workspace: Path, source: Path, target: Path) -> None:
    """A package manager's links into the workspace are copied so as to lead into the worktree."""
    if not source.is_dir():  # a launcher or a record of the install, which may get rewritten
        shutil.copy2(source, target)
        return
    if source.name not in ("node_modules", ".bin") and not source.name.startswith("@"):
        target.symlink_to(source)
        return
    target.mkdir()
    for entry in source.iterdir():
        if entry.is_symlink():
            goal = os.path.normpath(source / os.readlink(entry))
            inside = Path(goal).is_relative_to(workspace)
            (target / entry.name).symlink_to(os.path.relpath(goal, source) if inside else goal)
        else:
            link(workspace, entry, target / entry.name)


def editable_paths(workspace: Path, worktree: Path, borrowed: Sequence[str]) -> list[str]:
    """The worktree's copies of the folders that editable installs put on Python's path."""
    folders: list[Path] = []
    for name in borrowed:
        for site in (workspace / name).glob("lib/python*/site-packages"):
            for file in site.glob("*.pth"):
                folders += map(Path, file.read_text(errors="replace").splitlines())
            for file in site.glob("__editable__*finder.py"):
                mapping = re.search(r"^MAPPING.*", file.read_text(errors="replace"), re.M)
                packages = re.findall(r": '(/[^']*)'", mapping[0] if mapping else "")
                folders += [Path(package).parent for package in packages]
    inside = (folder for folder in folders if folder.is_relative_to(workspace))
    return [str(worktree / folder.relative_to(workspace)) for folder in dict.fromkeys(inside)]
