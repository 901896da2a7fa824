"""What git needs in order to observe a repository without harm."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from glob import glob
from hashlib import sha256

from depute.workspace.programs import process
from depute.workspace.sandbox.layout import Layout
from depute.workspace.versions.git import Repository, read_line, split, write_files

_QUIET_GIT = "-c core.fsmonitor=false -c core.hooksPath=/dev/null -c core.splitIndex=false"
_ALWAYS = {
    "core.fsmonitor": "false",
    "core.hooksPath": "/dev/null",
    "core.alternateRefsCommand": "true",
    "diff.autoRefreshIndex": "false",
    "gpg.program": "false",
    "gpg.ssh.program": "false",
    "gpg.x509.program": "false",
    "log.showSignature": "false",
    "safe.bareRepository": "explicit",
}
# Settings whose names only the repository knows, each with a harmless value.
_NAMED = {
    r"filter\..*\.(clean|smudge|process)": "",
    r"filter\..*\.required": "false",
    r"diff\..*\.textconv": "cat",
    r"diff\..*\.cachetextconv": "false",
    r"diff\.(external|.*\.command)": 'f() { diff -u -L "a/$1" -L "b/$1" "$2" "$5" || :; }; f',
    r"merge\..*\.driver": "false",
}


async def disarmed(
    env: Mapping[str, str], workspace: str, folders: Iterable[str]
) -> dict[str, str]:
    """Variables under which git, in these folders, runs no program that its settings name."""
    settings = dict(_ALWAYS)
    git_dirs = set()
    for repository in filter(None, map(Repository.around, folders)):
        git_dirs.add(repository.git_dir)
        heads = glob("modules/**/HEAD", root_dir=repository.git_dir, recursive=True)
        git_dirs |= {f"{repository.git_dir}/{os.path.dirname(head)}" for head in heads}
    git = process.installed("git", env, workspace) or ""
    for git_dir in git_dirs if git else ():
        argv = [git, f"--git-dir={git_dir}", "config", "--list", "--name-only", "-z"]
        for key in split((await process.run(argv, cwd="/", env=env, timeout=20)).stdout):
            for name, harmless in _NAMED.items():
                if re.fullmatch(name, key):
                    settings[key] = harmless
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_ALLOW_PROTOCOL": "none"}
    for number, (key, value) in enumerate(settings.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def veil_history(layout: Layout, repository: Repository, hidden: list[str], scratch: str) -> None:
    """Have git take these paths for binary, so that no patch or search prints them.

    Only `info/attributes` outranks the project's own attributes, so a copy of `info` stands in.
    """
    info = f"{repository.common_dir}/info"
    if not hidden or os.path.islink(info) or not os.path.isdir(info):
        return
    with os.scandir(info) as entries:
        plain = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
    files = {entry.name: f"{read_line(entry.path)}\n" for entry in plain}
    rules = (f'"/{_pattern(n)}{end}" -diff\n' for n in hidden for end in ("", "/**"))
    files["attributes"] = files.pop("attributes", "") + "".join(rules)  # written last
    copy = f"{scratch}/info-{sha256(ascii(files).encode()).hexdigest()[:16]}"
    if not os.path.exists(f"{copy}/attributes"):
        write_files(copy, files)
    layout.substitute(info, copy)


def _pattern(name: str) -> str:
    """A glob that fits this name alone, as it is written between git's quotes."""
    literal = re.sub(r"[*?[\\]", r"\\\g<0>", name)
    return re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", literal)


class SparedIndexes:
    """Copies of a repository's index in which hidden files count as unchanged.

    Otherwise git would take a hidden file for a deleted one, and a diff would print all of it.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._version: tuple[int, int] | None = None
        self._tracked = b""
        self._matches: dict[str, list[bytes]] = {}
        self._copies: dict[bytes, str] = {}

    async def get(
        self, repository: Repository, hidden: list[str], env: Mapping[str, str], workspace: str
    ) -> str | None:
        """None if git tracks none of these paths, which are relative to the repository's top."""
        index = f"{repository.git_dir}/index"
        if not (os.path.exists(index) and (program := process.installed("git", env, workspace))):
            return None
        git = [program, *_QUIET_GIT.split(), f"--git-dir={repository.git_dir}"]
        status = os.stat(index)
        if (version := (status.st_ino, status.st_ctime_ns)) != self._version:
            listed = await process.run([*git, "ls-files", "-z"], cwd=repository.top, env=env)
            self._version, self._tracked = version, b"\0" + listed.stdout
            self._matches, self._copies = {}, {}
        if not (paths := b"".join(path for name in hidden for path in self._at_or_below(name))):
            return None
        if paths not in self._copies:
            copy = shutil.copy2(index, f"{self._folder}/index-{os.urandom(4).hex()}")
            argv = [*git, "update-index", "--assume-unchanged", "-z", "--stdin"]
            env = {**env, "GIT_INDEX_FILE": copy}
            await process.run(argv, cwd=repository.top, env=env, input=paths)
            self._copies[paths] = copy
        return self._copies[paths]

    def _at_or_below(self, name: str) -> list[bytes]:
        if name not in self._matches:
            pattern = b"\0(" + re.escape(os.fsencode(name)) + b"(?:/[^\0]*)?)(?=\0)"
            self._matches[name] = [path + b"\0" for path in re.findall(pattern, self._tracked)]
        return self._matches[name]
