"""What git needs in order to observe a repository without harm."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from glob import glob

from depute.workspace import process
from depute.workspace.git import Repository, joined, split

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


async def disarmed(env: Mapping[str, str], folders: Iterable[str]) -> dict[str, str]:
    """Variables under which git, in these folders, runs no program that its settings name."""
    settings = dict(_ALWAYS)
    git_dirs = set()
    for repository in filter(None, map(Repository.around, folders)):
        git_dirs.add(repository.git_dir)
        heads = glob("modules/**/HEAD", root_dir=repository.git_dir, recursive=True)
        git_dirs |= {f"{repository.git_dir}/{os.path.dirname(head)}" for head in heads}
    for git_dir in git_dirs if shutil.which("git", path=env.get("PATH")) else ():
        argv = ["git", f"--git-dir={git_dir}", "config", "--list", "--name-only", "-z"]
        for key in split((await process.run(argv, cwd="/", env=env, timeout=20)).stdout):
            for name, harmless in _NAMED.items():
                if re.fullmatch(name, key):
                    settings[key] = harmless
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_ALLOW_PROTOCOL": "none"}
    for number, (key, value) in enumerate(settings.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


async def index_without(
    repository: Repository, hidden: list[str], copy: str, env: Mapping[str, str]
) -> bool:
    """Write an index in which these paths count as unchanged. False if git tracks none of them.

    Otherwise git would take a hidden file for a deleted one, and a diff would print all of it.
    """
    git = ["git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]
    git += ["-c", "core.splitIndex=false", f"--git-dir={repository.git_dir}", "--literal-pathspecs"]
    env = {**env, "GIT_INDEX_FILE": copy}
    shutil.copy2(f"{repository.git_dir}/index", copy)
    argv = [*git, "ls-files", "-z", "--", *hidden]
    listed = await process.run(argv, cwd=repository.top, env=env, timeout=60)
    if not (tracked := split(listed.stdout)):
        return False
    argv = [*git, "update-index", "--assume-unchanged", "-z", "--stdin"]
    await process.run(argv, cwd=repository.top, env=env, input=joined(tracked), timeout=60)
    return True
