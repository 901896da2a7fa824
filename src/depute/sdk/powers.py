"""All that trusting a project would enable. Trust covers these, and lapses when one changes."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import msgspec

from depute.agents import builtins, files
from depute.agents.catalogue import FOLDERS
from depute.agents.definition import from_text, name_key

_SCRIPT = "script "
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
    powers = [Power(key, _json(value), _digest(_json(value))) for key, value in guarded.items()]
    powers += _agent_files(root, known)
    scripts = {name.removeprefix(_SCRIPT) for name in known if name.startswith(_SCRIPT)}
    scripts.update(script for power in powers for script in _scripts(root, power.detail))
    return powers + [_script(root, name) for name in sorted(scripts)]


def changed_powers(
    project: Path, guarded: Mapping[str, Any], known: Mapping[str, str]
) -> list[str]:
    """The names of the powers that are new or different. One that is gone needs no new trust."""
    powers = powers_of(project, guarded, known)
    return [each.name for each in powers if each.detail and known.get(each.name) != each.digest]


def _agent_files(root: str, known: Mapping[str, str]) -> Iterator[Power]:
    for folder in FOLDERS:
        for path, problem in files.walk(f"{root}/{folder}", (".md", ".toml"), None):
            name = path[len(root) + 1 :].encode(errors="backslashreplace").decode()
            try:
                if problem is None:
                    text, real = files.read_text(path), os.path.realpath(path)
                    if known.get(name) != (digest := _digest(real, text)):
                        yield Power(name, _agent_detail(root, path, real, text), digest)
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
    key = name_key(trusted.spec.name)
    if (builtin := builtins.ALIASES.get(key, key)) in builtins.NAMES:
        held = builtins.held_to(wary.spec, builtins.shipped(builtin).spec)
        if held != wary.spec:
            gains[f"replaces the built-in {builtin}, with tools"] = trusted.spec.tools or "all"
    if not files.is_within(real, root):
        gains["is a link to"] = real
    return _json(gains) if gains else ""


def _scripts(root: str, detail: str) -> Iterator[str]:
    """The project's scripts that a command names. What they load in turn is not followed."""
    if '"command"' not in detail:
        return
    words = re.sub(_PROJECT_VARIABLE, ".", detail.replace("\\n", " "))
    for word in re.findall(r"[\w./@+-]+", words):
        path = os.path.normpath(os.path.join(root, word))
        runnable = os.path.isfile(path) and os.access(path, os.X_OK) and not os.path.islink(path)
        if files.is_within(path, root) and (runnable or word.endswith(_SCRIPT_SUFFIXES)):
            yield path[len(root) + 1 :]


def _script(root: str, name: str) -> Power:
    path = f"{root}/{name}"
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return Power(_SCRIPT + name, "", "absent")
    with open(path, "rb") as file:
        digest = file_digest(file, "sha256").hexdigest()
    return Power(_SCRIPT + name, "is run by a command above", digest)


def _json(value: Any) -> str:
    return json.dumps(msgspec.to_builtins(value), sort_keys=True, ensure_ascii=False)


def _digest(*texts: str) -> str:
    return sha256(json.dumps(texts).encode()).hexdigest()
