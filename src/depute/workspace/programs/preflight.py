"""Finds out, without running a command, that it never could run."""

import re
from collections.abc import Mapping

from depute.core.files import below
from depute.workspace.programs.process import installed, run


async def why_unrunnable(command: str, workspace: str, env: Mapping[str, str]) -> str | None:
    """A program that the project itself could still come to provide is given the benefit."""
    if not command.strip() or "\0" in command:
        return "it is empty, or holds a NUL character"
    if not (bash := installed("bash", env, workspace)):
        return None
    only_path = {"PATH": env["PATH"]} if "PATH" in env else {}
    shell = [bash, "--norc", "-O", "extglob"]
    parsed = await run([*shell, "-n", "-c", "--", command], cwd="/", env=only_path, timeout=30)
    if parsed.returncode:
        return parsed.stderr.decode(errors="replace").partition("\n")[0].rpartition("-c: ")[2]
    folders = env.get("PATH", "").split(":")
    if "||" in command or any(not f.startswith("/") or below(workspace, f) for f in folders):
        return None
    if first := re.match(r"\s*(\w[\w.+-]*)(?:$|\s+(?![\s(]))", command):
        lookup = [*shell, "-c", 'type -- "$0"', first[1]]
        if (await run(lookup, cwd="/", env=only_path, timeout=30)).returncode:
            return f"{first[1]} is not installed"
    return None
