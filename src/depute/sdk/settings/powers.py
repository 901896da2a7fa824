"""All that trusting a project would enable. Trust covers these, and lapses when one changes."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from depute.agents import builtins, files
from depute.agents.catalogue import FOLDERS
from depute.agents.definition import from_text
from depute.core.agent import canonical_name
from depute.core.files import below
from depute.core.hooks import parse_hooks
from depute.sdk.settings.trust import read_consent

if TYPE_CHECKING:
    from depute.sdk.settings.levels import Settings

SCRIPT = "script "  # starts the name of a power that is a script
_LAPSED = (
    "A hook guards this call, and cannot run: the project has changed since it was trusted. "
    "The user can run `depute trust`."
)
_PROJECT_VARIABLE = r"""\$\{?\w*(?:DIR|PWD|ROOT|WORKSPACE)\}?[\\"']*"""
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


class Power(msgspec.Struct, frozen=True):
    name: str  # a setting's dotted key, or a file of the project
    detail: str  # what it does. Empty: an agent file for which trust changes nothing
    digest: str


def powers_of(
    project: Path, guarded: Mapping[str, Any], known: Mapping[str, str] | None = None
) -> list[Power]:
    """`known` holds digests by name. An agent file that still matches is not parsed or listed."""
    known = known or {}
    root = str(project)
    details = {key: _json(value) for key, value in guarded.items()}
    powers = [Power(key, text, _digest(ascii(text).encode())) for key, text in details.items()]
    powers += _agent_files(root, known)
    scripts = {name.removeprefix(SCRIPT) for name in known if name.startswith(SCRIPT)}
    scripts.update(script for power in powers for script in _scripts(root, power))
    return powers + [_script(root, name) for name in sorted(scripts)]


def changed_powers(
    project: Path, guarded: Mapping[str, Any], known: Mapping[str, str]
) -> list[str]:
    """The names of the powers that are new or different. One that is gone needs no new trust."""
    powers = powers_of(project, guarded, known)
    return [each.name for each in powers if each.detail and known.get(each.name) != each.digest]


def closed_guards(
    project: Path, guarded: Mapping[str, Any], known: Mapping[str, str]
) -> list[dict[str, str]]:
    """Once trust has lapsed: for each before-hook that it covered, one that refuses the same calls.

    Otherwise an agent could be rid of a guard by editing its script.
    """
    matchers: list[str] = []
    for power in powers_of(project, guarded):
        if power.name not in known or power.name.startswith(SCRIPT) or not power.detail:
            continue
        value = json.loads(power.detail)
        if power.name.rpartition(".")[2].lower() != "hooks":
            value = value.get("hooks") if isinstance(value, dict) else None
        with suppress(ValueError):  # the catalogue reports it
            matchers += [h.matcher for h in parse_hooks(value)[0] if h.event == "PreToolUse"]
    refuse = f"echo {shlex.quote(_LAPSED)} >&2; exit 2"
    return [{"event": "PreToolUse", "matcher": each, "command": refuse} for each in matchers]


def why_unvouched(settings: "Settings", root: str, command: str) -> str | None:
    """Asked before a program starts outside the sandbox, since its script may have been edited.

    `root` is where it would run: the workspace, or a worktree of it.
    """
    names = [name for name in _files_named(root, command) if os.path.isfile(f"{root}/{name}")]
    if names and settings.commit:
        from depute.sdk.settings.commit import digest_in_commit

        for name in (name for name in names if _is_script(f"{root}/{name}")):
            vouched = digest_in_commit(settings.workspace, settings.commit, name, settings.env)
            if vouched not in (None, _script(root, name).digest):
                return f"{name} differs from the one in the commit that --config-from names."
    elif names and settings.trusted:
        known = read_consent(settings.home, settings.workspace).trusted or {}
        for name in names:
            if SCRIPT + name in known and known[SCRIPT + name] != _script(root, name).digest:
                return f"{name} has changed since it was trusted. The user can run `depute trust`."
    return None


def _agent_files(root: str, known: Mapping[str, str]) -> Iterator[Power]:
    real_folder = cache(os.path.realpath)
    for folder in FOLDERS:
        for path, problem in files.walk(f"{root}/{folder}", (".md", ".toml"), None):
            name = path[len(root) + 1 :].encode(errors="backslashreplace").decode()
            try:
                if problem is None:
                    parent, _, file = path.rpartition("/")
                    real = f"{real_folder(parent)}/{file}"
                    real = os.path.realpath(real) if os.path.islink(real) else real
                    data = files.read_bytes(path)
                    if known.get(name) != (digest := _digest(os.fsencode(real) + b"\0" + data)):
                        detail = _agent_detail(root, path, real, files.as_text(data))
                        yield Power(name, detail, digest)
            except files.UNUSABLE:
                continue  # the catalogue cannot load it either


def _agent_detail(root: str, path: str, real: str, text: str) -> str:
    trusted, wary = (from_text(text, path, "project", trust) for trust in (True, False))
    gains = {
        field: value
        for field, value in msgspec.structs.asdict(trusted.spec).items()
        if value != getattr(wary.spec, field)
    }
    if trusted.servers:
        gains["mcp_servers"] = trusted.servers
    if (builtin := canonical_name(trusted.spec.name)) in builtins.NAMES:
        held = builtins.held_to(wary.spec, builtins.shipped(builtin).spec)
        if held != wary.spec:
            gains[f"replaces the built-in {builtin}, with tools"] = trusted.spec.tools or "all"
    if not below(root, real):
        gains["is a link to"] = real
    return _json(gains) if gains else ""


def _scripts(root: str, power: Power) -> Iterator[str]:
    """The project's scripts that a command names. What they load in turn is not followed."""
    has_command = '"command"' in power.detail or power.name.lower().endswith(".command")
    for name in _files_named(root, power.detail.replace("\\n", " ")) if has_command else ():
        path = f"{root}/{name}"
        if name.endswith(_SCRIPT_SUFFIXES) or (_is_script(path) and not os.path.islink(path)):
            yield name


def _files_named(root: str, command: str) -> Iterator[str]:
    for word in re.findall(r"[\w./@+-]+", re.sub(_PROJECT_VARIABLE, ".", command)):
        if name := below(root, os.path.normpath(os.path.join(root, word))):
            yield name


def _is_script(path: str) -> bool:
    return path.endswith(_SCRIPT_SUFFIXES) or (os.path.isfile(path) and os.access(path, os.X_OK))


def _script(root: str, name: str) -> Power:
    path = f"{root}/{name}"
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return Power(SCRIPT + name, "", "absent")
    with open(path, "rb") as file:
        digest = file_digest(file, "sha256").hexdigest()
    return Power(SCRIPT + name, "is run by a command above", digest)


def _json(value: Any) -> str:
    return json.dumps(msgspec.to_builtins(value), sort_keys=True, ensure_ascii=False)


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()
