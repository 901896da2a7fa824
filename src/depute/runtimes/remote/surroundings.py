"""The ignore rules that hold in a workspace but lie outside it, and so in no snapshot.

A worker rebuilds them, or the build output of its commands would be merged as work.
"""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated

from msgspec import Meta, Struct

from depute.workspace.versions.git import read_line, write_files
from depute.workspace.versions.index import Index

_FolderName = Annotated[str, Meta(pattern=r"^(?!(\.|\.\.|\.git)$)[^/]+$")]


class Surroundings(Struct, frozen=True):
    # The way down from the repository's top: a folder's .gitignore, and the next folder.
    way: tuple[tuple[bytes, _FolderName], ...]
    exclude: bytes  # the user's own rules, for all repositories and for this one

    @staticmethod
    def of(index: Index, env: Mapping[str, str]) -> "Surroundings":
        way, folder = [], Path(index.top)
        for name in PurePosixPath(index.prefix).parts:
            rules = folder / ".gitignore"
            way.append((b"" if rules.is_symlink() else _read(rules), name))
            folder /= name
        default = f"{env.get('XDG_CONFIG_HOME') or env.get('HOME', '') + '/.config'}/git/ignore"
        asked = "config", "--type=path", f"--default={default}", "core.excludesFile"
        exclude = _read(index.git.line(*asked))
        if index.repository:
            exclude += _read(f"{index.repository.common_dir}/info/exclude")
        return Surroundings(tuple(way), exclude)

    def build(self, top: Path) -> Path:
        """Make an empty repository, and return the workspace's folder in it."""
        files = {"HEAD": "ref: refs/heads/main\n", "objects/info/packs": "", "refs/heads/.keep": ""}
        write_files(f"{top}/.git", files | {"info/exclude": os.fsdecode(self.exclude)})
        for rules, name in self.way:
            if rules:
                (top / ".gitignore").write_bytes(rules)
            (top := top / name).mkdir()
        return top


def _read(path: str | Path) -> bytes:
    """Whole lines, since files are joined. A byte order mark counts only at a file's start."""
    text = read_line(str(path)).removeprefix("\ufeff")
    return os.fsencode(f"{text}\n") if text else b""
