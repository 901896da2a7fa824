"""Whether depute can work here: each part of the set-up, with its fix."""

import os
from collections.abc import Callable
from contextlib import aclosing
from importlib.util import find_spec
from typing import Literal

from msgspec import Struct

from depute.agents.catalogue import Catalogue
from depute.core.errors import DeputeError
from depute.core.messages import UserMessage
from depute.core.text import count
from depute.models.registry import DEFAULT_LOCAL, TIERS, Models
from depute.sdk.history.sessions import History
from depute.sdk.settings.levels import Settings
from depute.workspace.programs.process import installed, run
from depute.workspace.sandbox import sandbox_problem

_HOSTED = "Set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY"


class Finding(Struct, frozen=True):
    part: str
    status: Literal["ok", "warning", "error"]  # an error stops a run; a warning limits it
    detail: str
    fix: str = ""


async def check_up(settings: Settings, ping: bool, notify: Callable[[str], None]) -> list[Finding]:
    """Only `ping` reaches a model, with one request of a few tokens."""
    return [
        *await _models(settings, ping, notify),
        _sandbox(settings),
        await _git(settings),
        *_settings(settings),
        *await _runtimes(settings),
        await _journal(settings),
    ]


class _Deaf:
    def delta(self, text: str, thinking: bool = False) -> None: ...

    def retrying(self, reason: str) -> None:
        raise DeputeError(reason)  # the first failure is the answer


async def _models(settings: Settings, ping: bool, notify: Callable[[str], None]) -> list[Finding]:
    config, env = settings.config, settings.env
    models = Models(
        config, env=env, home=settings.home, workspace=settings.workspace, notify=notify
    )
    try:
        model = models.default()
        if model.name.startswith("local/") and not find_spec("xllamacpp"):
            fix = f"{_HOSTED}, or install depute with its `local` extra."
            return [Finding("model", "error", f"{model.name} needs the local model server.", fix)]
        if ping:
            await model.ready()
            thread = model.open("Answer in one word.", ())
            thread.add(UserMessage("Are you there?"))
            await thread.reply(16, _Deaf())
        tried = "it answers" if ping else "not contacted; --ping tries it"
        findings = [Finding("model", "ok", f"{model.name} ({tried})")]
        if model.name == DEFAULT_LOCAL and config.models.default is None:
            detail = f"No key is set, so depute uses {model.name}, far weaker than a hosted model."
            findings = [Finding("model", "warning", detail, f"{_HOSTED}.")]
        for tier in TIERS[1:]:
            if note := models.choose(tier, None, model)[1]:
                findings.append(Finding("model", "warning", note, f"Correct models.{tier}."))
        return findings
    except DeputeError as error:
        fix = "Correct that, or choose another with DEPUTE_MODEL or `default` under [models]."
        return [Finding("model", "error", str(error), fix)]
    finally:
        await models.aclose()


def _sandbox(settings: Settings) -> Finding:
    if problem := sandbox_problem(settings.config.sandbox, settings.env, settings.workspace):
        detail = "None works here, so each command without an allow rule asks first."
        return Finding("sandbox", "warning", detail, problem)
    if settings.config.sandbox.kind == "external":
        return Finding("sandbox", "ok", "external: depute relies on the one that it runs in")
    return Finding("sandbox", "ok", "it works, and commands run inside it")


async def _git(settings: Settings) -> Finding:
    program = installed("git", settings.env, settings.workspace)

    async def git(*arguments: str) -> str | None:
        if not program:
            return None
        done = await run(
            [program, *arguments], cwd=settings.workspace, env=settings.env, timeout=10
        )
        return None if done.returncode else done.stdout.decode(errors="replace").strip()

    try:
        version = await git("--version")
    except (OSError, DeputeError):
        version = None
    if version is None:
        fix = "Install it, as with `apt install git` or `brew install git`."
        return Finding("git", "warning", "It is not installed. Worktrees need it.", fix)
    if await git("rev-parse", "--git-dir") is None:
        detail = f"{version}, but git finds no repository that it can use here. Worktrees need one."
        return Finding("git", "warning", detail, "Run `git init`, or see what `git status` says.")
    return Finding("git", "ok", f"{version}, in a repository")


def _settings(settings: Settings) -> list[Finding]:
    paths = dict.fromkeys((settings.project / ".depute", settings.home))
    read = [str(path) for folder in paths if (path := folder / "config.toml").exists()]
    trust = "; the project is trusted" if settings.trusted else ""
    findings = [Finding("settings", "ok", (", ".join(read) or "the defaults") + trust)]
    findings += [Finding("settings", "warning", warning) for warning in settings.warnings]
    catalogue = Catalogue.load(
        settings.project,
        home=settings.home,
        user_home=settings.user_home,
        config=settings.config,
        trusted=settings.trusted,
    )
    agents = count(len(catalogue.definitions), "agent")
    if errors := catalogue.errors:
        detail = f"{agents}; {count(len(errors), 'definition')} cannot be loaded."
        return [*findings, Finding("agents", "warning", detail, "Run `depute agents check`.")]
    return [*findings, Finding("agents", "ok", agents)]


async def _runtimes(settings: Settings) -> list[Finding]:
    from depute.sdk.agents.explain_runtime import prospect
    from depute.sdk.outfitter import Outfitter

    findings = []
    async with aclosing(Outfitter(settings)) as outfitter:
        for agent in outfitter.offer.agents:
            if agent.runtime == "native":
                continue
            if (ahead := await prospect(outfitter, agent)).refusal:
                detail = f"Agent {agent.name} cannot start in {agent.runtime}."
                findings.append(Finding("runtime", "warning", detail, ahead.refusal))
            else:
                findings.append(Finding("runtime", "ok", f"{agent.name}: {ahead.terms}"))
    return findings


async def _journal(settings: Settings) -> Finding:
    shared = settings.env.get("DEPUTE_DATABASE_URL", "").strip()
    try:
        async with History(settings.home, settings.env) as history:
            await history.journal.sessions(limit=1)
    except DeputeError as error:
        fix = "Or unset DEPUTE_DATABASE_URL." if shared else "Or set DEPUTE_HOME to another folder."
        return Finding("journal", "error", str(error), fix)
    if not os.access(settings.home, os.W_OK):
        fix = "Change its owner or mode, or set DEPUTE_HOME to another folder."
        return Finding("journal", "error", f"{settings.home} cannot be written.", fix)
    return Finding("journal", "ok", "in PostgreSQL" if shared else f"in {settings.home}")
