"""Which files a search covers.

ripgrep, where it is installed, only narrows the list of files. Globs, rules and the lines that
match are always decided here, so results do not depend on it.
"""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from depute.core.errors import ToolError
from depute.core.files import below, load
from depute.core.tool import Place, View
from depute.workspace.globs import Globs, IgnoreRules, split_folder
from depute.workspace.guard import PathGuard
from depute.workspace.programs import process
from depute.workspace.textfile import decode

TIME_LIMIT = 60.0
MAX_IGNORE_FILE = 1 << 20

# Only .gitignore files from the top folder down count, and the rules on standard input.
_RIPGREP = (
    *("--no-config", "--no-messages", "--null", "--hidden", "--no-require-git", "--glob=!.git"),
    *("--no-ignore-parent", "--no-ignore-global", "--no-ignore-dot", "--no-ignore-exclude"),
    "--ignore-file=/dev/stdin",
)


async def find_files(
    guard: PathGuard,
    folder: Place,
    globs: Globs,
    view: View,
    env: Mapping[str, str],
    containing: Sequence[str] = (),
) -> Iterator[tuple[str, str]]:
    """The `Place.name` and real path of each file in `folder`, in order of name.

    `containing` holds ripgrep's arguments for a pattern. Files without it may be left out.
    """
    root = guard.root_of(folder)
    top, prefix, rules = _start(root, folder.real)
    paths = None
    if program := process.installed("rg", env, guard.workspace):
        paths = await _ask_ripgrep(program, top, prefix, globs, containing)
    if paths is None:
        paths = await asyncio.to_thread(_walk, top, prefix, rules)
    literal = globs.literal()
    paths = sorted([path for path in paths if literal in path])

    def wanted() -> Iterator[tuple[str, str]]:
        start, base = len(prefix), top.rstrip("/")
        for path in paths:
            if globs.matches(path, start):
                real = f"{base}/{path}"
                if not view.hides(name := below(root, real) or real):
                    yield name, real

    return wanted()


async def glob_files(guard: PathGuard, glob: str, view: View, env: Mapping[str, str]) -> list[str]:
    """The name of every file that Glob would list, on all its pages."""
    path, glob = split_folder(glob)
    if not (folder := guard.locate(path or ".")).inside:
        raise ToolError(f"{folder.name} is outside the workspace.")
    files = await find_files(guard, folder, Globs(glob), view, env)
    return await asyncio.to_thread(lambda: [name for name, _ in files])


def _has_git(folder: str) -> bool:
    """An empty `.git` is the sandbox's placeholder."""
    path = f"{folder}/.git"
    return os.path.isfile(path) or any(os.path.exists(f"{path}/{n}") for n in ("HEAD", "info"))


def _start(root: str, folder: str) -> tuple[str, str, list[IgnoreRules]]:
    """The top folder whose rules count, the way from it to `folder`, and the rules on that way.

    A folder that is asked for by name is searched even if a rule above it ignores it.
    """
    base = repository = root if below(root, folder) else folder
    while repository != "/" and not _has_git(repository):
        repository = os.path.dirname(repository)
    for top in (base if repository == "/" else repository, base):
        if top == folder:
            break
        prefix, rules = "", [IgnoreRules(_excludes(top))]
        for part in os.path.relpath(folder, top).split("/"):
            rules.append(IgnoreRules(_rules_in(f"{top}/{prefix}.gitignore"), prefix))
            if part == ".git" or _ignored(rules, prefix + part, True):
                break
            prefix += f"{part}/"
        else:
            return top, prefix, rules
    return folder, "", [IgnoreRules(_excludes(folder))]


def _rules_in(path: str) -> str:
    try:
        return decode(load(path, MAX_IGNORE_FILE, follow=True) or b"")
    except OSError:
        return ""


def _excludes(top: str) -> str:
    return _rules_in(f"{top}/.git/info/exclude")


def _ignored(rules: list[IgnoreRules], path: str, is_folder: bool) -> bool:
    for nearest in reversed(rules):
        if (ignored := nearest.ignores(path, is_folder)) is not None:
            return ignored
    return False


def _walk(top: str, prefix: str, rules: list[IgnoreRules]) -> list[str]:
    paths = []
    waiting = [(prefix, rules)]
    while waiting:
        prefix, rules = waiting.pop()
        with suppress(OSError), os.scandir(f"{top}/{prefix}") as listing:
            entries = {entry.name: entry for entry in listing if entry.name != ".git"}
            if ".gitignore" in entries:
                rules = [*rules, IgnoreRules(_rules_in(entries[".gitignore"].path), prefix)]
            for name, entry in entries.items():
                path = prefix + name
                if entry.is_file(follow_symlinks=False):
                    if not _ignored(rules, path, False):
                        paths.append(path)
                elif entry.is_dir(follow_symlinks=False) and not _ignored(rules, path, True):
                    waiting.append((f"{path}/", rules))
    return paths


async def _ask_ripgrep(
    program: str, top: str, prefix: str, globs: Globs, containing: Sequence[str]
) -> list[str] | None:
    """None when it cannot say, as for a pattern with lookaround."""
    # It starts at the top, to read the same rules, and is kept to the way down.
    rules, way = [_excludes(top)], "/"
    for part in re.sub(r"[^\w/.-]", r"\\\g<0>", prefix).split("/")[:-1]:
        rules += [f"{way}*", f"!{way}{part}/"]
        way += f"{part}/"
    argv = [program, *_RIPGREP]
    if names := globs.file_names():
        argv += [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
    elif literal := globs.literal():
        # As the weakest rules, since ripgrep's own --glob would override .gitignore.
        rules[:0] = "*", "!*/", f"!*{literal}*", f"!**/*{literal}*/**"
    argv += ["--files-with-matches", *containing] if containing else ["--files"]
    try:
        done = await process.run(
            [*argv, "./"], cwd=top, env={}, input=os.fsencode("\n".join(rules)), timeout=TIME_LIMIT
        )
    except TimeoutError:
        raise ToolError(f"The search took over {TIME_LIMIT:.0f} s. Narrow its `path`.") from None
    except OSError:
        return None
    # Status 2 with no message only means that some file could not be read.
    if done.returncode not in (0, 1, 2) or (done.returncode == 2 and done.stderr):
        return None
    paths = os.fsdecode(b"\0" + done.stdout[:-1]).split("\0./")[1:]
    return [path for path in paths if path.startswith(prefix)] if prefix else paths
