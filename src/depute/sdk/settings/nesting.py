"""depute under depute: the terms that a run hands down, and how they bind the settings below."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, cast

import msgspec
from msgspec.structs import replace

from depute.core.agent import MAX_SPAWN_DEPTH, AgentSpec
from depute.core.config import Config
from depute.core.errors import UsageError
from depute.core.grant import MODES, Layer
from depute.core.inheritance import PER_CALL, VARIABLE, Inheritance

if TYPE_CHECKING:
    from depute.engine.run import Run
    from depute.sdk.settings.levels import Settings
    from depute.workspace.folder import Folder

MAX_TERMS = 100_000  # bytes; Linux takes 128 KiB in one variable
NO_PARENT = "none"


def terms_of(run: Run, settings: Settings) -> str:
    """The value of the variable for a program that `run` starts."""
    text = msgspec.json.encode(_inheritance(run, settings))
    if len(text) > MAX_TERMS:
        text = msgspec.json.encode(Inheritance(run.name, "Its rules are too many to hand down."))
    return text.decode()


def _inheritance(run: Run, settings: Settings) -> Inheritance:
    from depute.policy.grants import why_not_named
    from depute.policy.rules import READERS, WRITERS, parse_rules

    grant, policy, config = run.grant, run.tree.policy, settings.config
    stands_in = _is_depute(run.spec.agent)
    if not stands_in and (refusal := why_not_named(grant, "Agent")):
        return Inheritance(run.name, refusal)
    depths = [layer.max_depth for layer in grant.layers if layer.max_depth is not None]
    mode = policy.mode_for(grant)
    rules = parse_rules(rule for one in grant.layers for rule in (*one.deny, *(one.tools or ())))
    # Rules about paths would mean something else in another workspace.
    anywhere = mode == "bypass" and not any(
        r.pattern and r.tool in READERS + WRITERS for r in rules
    )
    folders = str(settings.workspace), os.path.realpath(cast("Folder", run.workspace).root)
    return Inheritance(
        run.name,
        levels=max(min([MAX_SPAWN_DEPTH, *depths]) - grant.depth, 0) + stands_in,
        layers=tuple(replace(layer, max_depth=None) for layer in grant.layers),
        mode=mode,
        allow=() if run.record.evidence.untrusted else policy.allowed,
        folders=None if anywhere else tuple(dict.fromkeys(folders)),
        add_dirs=config.permissions.add_dirs,
        sandbox=config.sandbox,
        max_usd=config.limits.max_usd,
        max_tokens=config.limits.max_tokens,
    )


def _is_depute(agent: AgentSpec) -> bool:
    """Its runtime is `depute acp`, whose top agent is then this run itself, and not one below."""
    words = [os.path.basename(word) for word in agent.command]
    return agent.runtime == "acp" and ("depute", "acp") in pairwise(words)


def find_terms(env: Mapping[str, str] | None) -> str | None:
    """None if no run started this process. `env` stands in for the process, if it is given."""
    text = (os.environ if env is None else env).get(VARIABLE)
    if not text and env is None:
        text = _in_ancestors()
    return text if text and text != NO_PARENT else None


def _in_ancestors() -> str | None:
    """Some programs, such as Codex, give their own children a clean environment."""
    prefix, pid = f"{VARIABLE}=".encode(), os.getppid()
    with suppress(OSError):  # there is no /proc, or the rest belong to another user
        while pid:
            with open(f"/proc/{pid}/environ", "rb") as file:
                for entry in file.read().split(b"\0"):
                    if entry.startswith(prefix) and entry != prefix:
                        return os.fsdecode(entry.removeprefix(prefix))
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    return None


def bound(settings: Settings, terms: str) -> Settings:
    """Settings that give no more than the run above has."""
    parent = _read(terms)
    if parent.refusal:
        refusal = f"Agent {parent.agent} started this depute, so it runs no agent. {parent.refusal}"
        return replace(settings, refusal=refusal)
    if parent.folders is not None and str(settings.workspace) not in parent.folders:
        refusal = f"Agent {parent.agent} started this depute, so its workspace must be the same"
        return replace(settings, refusal=f"{refusal}: {' or '.join(parent.folders)}. Use -C.")
    origin = f"agent {parent.agent}, which started this depute"
    # The top agent here is itself one level below the parent.
    layer = Layer(origin, mode=parent.mode, max_depth=parent.levels - 1)
    config = _narrowed(settings.config, parent)
    warnings = settings.warnings
    if config.permissions != settings.config.permissions:
        warnings += (f"The mode, allow rules and folders are at most those of {origin}.",)
    ceilings = (*parent.layers, layer, *settings.ceilings)
    return replace(settings, config=config, ceilings=ceilings, warnings=warnings, nested=True)


def _read(terms: str) -> Inheritance:
    if terms == PER_CALL:
        return Inheritance("(unknown)", "An MCP server in between does not say whose call it is.")
    try:
        return msgspec.json.decode(os.fsencode(terms), type=Inheritance)
    except ValueError as error:
        raise UsageError(f"{VARIABLE} is set by depute, and cannot be read: {error}") from None


def _narrowed(config: Config, parent: Inheritance) -> Config:
    own, limits = config.permissions, config.limits
    tokens = filter(None, (limits.max_tokens, parent.max_tokens))
    limits = replace(
        limits, max_usd=min(limits.max_usd, parent.max_usd), max_tokens=min(tokens, default=None)
    )
    permissions = replace(
        own,
        mode=min(own.mode, parent.mode, key=MODES.index),
        allow=tuple(rule for rule in own.allow if parent.mode == "bypass" or rule in parent.allow),
        add_dirs=tuple(path for path in own.add_dirs if path in parent.add_dirs),
    )
    sandbox = config.sandbox if parent.mode == "bypass" else parent.sandbox
    return replace(config, permissions=permissions, sandbox=sandbox, limits=limits)
