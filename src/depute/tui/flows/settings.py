"""F2: the model, the tiers, the fast model and the mode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from depute.core.errors import DeputeError
from depute.core.grant import Mode
from depute.sdk.settings.file import update_settings
from depute.sdk.settings.model_choices import model_choices, tier_setting
from depute.sdk.settings.trust import remember_choice
from depute.tui.dialogs import Question, choice
from depute.tui.status import MODES

if TYPE_CHECKING:
    from depute.tui.app import Terminal

OTHER = "another…"
_TIERS = {"Model": "default", "High tier": "high", "Max tier": "max", "Fast model": "instant"}
_SPECIAL = {
    "default": {},
    "high": {"default": "The same as the model"},
    "max": {"default": "The same as the model"},
    "instant": {"auto": "A cheaper model of the same provider", "off": "The parent's own model"},
}


async def settings(app: Terminal) -> None:
    at = problem = ""
    while picked := await app.ask(choice("Settings", _values(app), problem=problem, at=at)):
        at, problem = picked[1], ""
        try:
            await (_mode(app) if at == "Mode" else choose_tier(app, at))
        except DeputeError as error:
            problem = str(error)


async def model(app: Terminal) -> None:
    await choose_tier(app, "Model")


async def choose_tier(app: Terminal, title: str, about: str = "") -> None:
    tier, session = _TIERS[title], app.conversation.session
    now = tier_setting(session.settings, tier) or ""
    if name := await pick_model(app, title, _SPECIAL[tier], about, now):
        await set_tier(app, tier, name)


async def pick_model(
    app: Terminal, title: str, special: Mapping[str, str], about: str = "", now: str = ""
) -> str | None:
    """One that can be used, or one of the `special` words."""
    session, problem = app.conversation.session, ""
    options = {**special, **model_choices(session.settings), OTHER: "type its name"}
    how = "Write provider/name: anthropic, openai, gemini, openrouter, ollama, local, or your own."
    if not (picked := await app.ask(choice(title, options, about, at=now))):
        return None
    name = await app.ask(Question(title, how)) if picked[1] == OTHER else picked[1]
    while name and name not in special:
        try:
            return session.outfitter.models.get(name.strip()).name
        except DeputeError as error:
            problem = str(error)
        name = await app.ask(Question(title, how, name, problem))
    return name


async def set_tier(app: Terminal, tier: str, name: str) -> None:
    """For this session, whatever its flags said, and in the user's own settings."""
    session = app.conversation.session
    if name not in _SPECIAL[tier]:
        name = session.outfitter.models.get(name).name
    saved = None if name == "default" else name
    update_settings(session.settings.home / "config.toml", {"models": {tier: saved}})
    await app.conversation.reload({"models": {tier: name}})


async def _mode(app: Terminal) -> None:
    session = app.conversation.session
    about = "It is remembered for this folder, unless it is bypass."
    if picked := await app.ask(choice("Mode", MODES, about, at=session.mode)):
        session.mode = mode = cast(Mode, picked[1])
        if mode != "bypass":
            remember_choice(session.settings, mode)


def _values(app: Terminal) -> dict[str, str]:
    talk = app.conversation
    session, waiting = talk.session, (talk.stale or {}).get("models", {})
    values = {}
    for title, tier in _TIERS.items():
        values[title] = setting = tier_setting(session.settings, tier) or "default"
        try:
            name = session.outfitter.models.get(tier).name
        except DeputeError as error:
            name = str(error)
        if tier in waiting:
            values[title] = f"{waiting[tier]}, once the work under way has ended"
        elif name != setting:
            values[title] = name if tier == "default" else f"{setting} ({name})"
    return values | {"Mode": f"{session.mode}: {MODES[session.mode].lower()}"}
