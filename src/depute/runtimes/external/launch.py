"""Starts an external program in depute's sandbox, with its own credentials and nobody else's."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress

from depute.core.errors import UsageError
from depute.core.files import below
from depute.core.tool import View
from depute.runtimes.external.program import Program
from depute.workspace.sandbox.enclosure import Launch
from depute.workspace.sandbox.layout import Layout
from depute.workspace.sandbox.plan import without_credentials

_ELSEWHERE = r"XDG_\w+_HOME|CURSOR_CONFIG_DIR"  # these would lead out of a private home


def find_command(program: Program) -> list[str]:
    """Its command line, with the program's full path. Raises UsageError if it is not installed."""
    folder, words, given = program.folder, program.words, program.agent.command
    settings = given[1 : len(given) - len(words)]
    env = {**folder.env, **dict(setting.split("=", 1) for setting in settings)}
    if not (names := words[:1] or program.names):
        raise UsageError("An agent with `runtime: acp` needs a `command` that starts its program.")
    workspace = os.path.realpath(folder.workspace.root)
    # Commands can write the project's own folders, and what they put there must not get its keys.
    folders = env.get("PATH", os.defpath).split(":")
    path = ":".join(
        f for f in folders if f[:1] == "/" and not below(workspace, os.path.realpath(f))
    )
    places = [os.path.join(workspace, program.in_home(n)) if "/" in n else n for n in names]
    for place in places:
        if found := shutil.which(place, path=path):
            with open(found, "rb") as file:
                script = re.match(rb"#!/usr/bin/env (\w+)\n", file.read(100))
            interpreter = script and shutil.which(script[1].decode(), path=path)
            arguments = (program.in_home(word) or word for word in words[1:])
            prefix = ["/usr/bin/env", *settings] if settings else []
            return [*prefix, *([interpreter] if interpreter else []), found, *arguments]
    if "/" in places[0] and os.path.isfile(places[0]):
        raise UsageError(f"`{names[0]}` is not executable. Put its interpreter in `command`.")
    if inside := shutil.which(places[0], path=":".join(f for f in folders if f[:1] == "/")):
        raise UsageError(
            f"{inside} is passed over, since commands can change the workspace. Install "
            f"{program.title} outside it, or give that path as the agent's `command`."
        )
    if re.match(r"\w+=", names[0]):
        raise UsageError("`command` is not run by a shell. To set a variable, start it with `env`.")
    remedy = program.install or "Install it, or correct the agent's `command`."
    raise UsageError(f"{program.title} is not installed: `{names[0]}` was not found. {remedy}")


@asynccontextmanager
async def launching(
    program: Program,
    command: Sequence[str],
    arguments: Sequence[str],
    *,
    owner: str,
    view: View,
    state: str,
    variables: dict[str, str],
) -> AsyncIterator[Launch]:
    folder, argv = program.folder, [*command, *arguments]
    shell, credentials = folder.shell, program.credentials()
    own = program.variables() | variables
    if not shell.sandboxed:
        root = shell.enclosure.planner.root
        yield Launch(argv, root, without_credentials(shell.env, network=True) | own)
        return

    def adjust(layout: Layout) -> None:
        layout.nests = True
        # Codex's sandbox covers parts of /tmp under every name that they have, which must exist.
        layout.add("write", layout.mounts["/tmp"].source)
        for path in _installation(command):
            layout.show(path)
        for name in program.concealed:
            layout.hide(f"{layout.cwd}/{name}")
        files = [program.in_home(name) for name in credentials if "/" in name]
        for path in filter(os.path.exists, files):
            # It must be able to refresh a token, but not to change settings that run programs.
            real = os.path.realpath(path)
            is_token = os.path.isfile(real) and re.search("auth|cred|token", os.path.basename(path))
            layout.add("write" if is_token else "read", real)
        if program.private_home:
            if user_home := folder.user_home:
                _furnish(state, str(user_home), [*files, *layout.mounts])
            layout.env = {k: v for k, v in layout.env.items() if not re.fullmatch(_ELSEWHERE, k)}
            layout.env["HOME"] = state
        layout.add("write", state)
        layout.env |= own

    read_only = not program.terms.writes
    async with shell.enclosure.wrap(
        argv, owner=owner, view=view, read_only=read_only, network=True, adjust=adjust
    ) as launch:
        yield launch


def _installation(command: Sequence[str]) -> Iterator[str]:
    """The files that a command names, and the packages that they are part of."""
    for word in command:
        if not (word.startswith("/") and os.path.isfile(word)):
            continue
        real = os.path.realpath(word)
        for path in (word, real):
            prefix = os.path.dirname(os.path.dirname(path))
            if package := re.match(r".*?/(node_modules|cursor-agent/versions)(?=/)", path):
                yield package[0]
            elif os.path.exists(f"{prefix}/pyvenv.cfg"):
                yield prefix
                yield from _python(f"{prefix}/bin/python")
        yield from _python(real)
        yield real
        yield word


def _python(path: str) -> Iterator[str]:
    """The interpreter behind a link, and its standard library."""
    real = os.path.realpath(path)
    if found := re.fullmatch(r"(.*)/bin/python[\d.]*", real):
        yield from (os.path.dirname(real), f"{found[1]}/lib")


def _furnish(home: str, user_home: str, paths: list[str]) -> None:
    """Link what the sandbox shows of the user's home into a new one.

    Only while it is empty: later it holds the program's own links, which could lead anywhere.
    """
    if os.listdir(home):
        return
    linked: list[str] = []
    for path in sorted(paths):
        inside = path.startswith(f"{user_home}/") and os.path.exists(path)
        if inside and not below(path, home) and not any(below(each, path) for each in linked):
            link = home + path.removeprefix(user_home)
            with suppress(OSError):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(os.path.realpath(path), link)
            linked.append(path)
