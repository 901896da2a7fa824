"""What a first start asks: the model, and whether to trust the project. Each is asked once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from depute.core.grant import MODES
from depute.core.text import visible
from depute.sdk.settings.levels import Settings
from depute.sdk.settings.model_choices import model_is_settled
from depute.sdk.settings.powers import powers_of
from depute.sdk.settings.trust import grant_trust, read_consent, remember_choice
from depute.tui import ink
from depute.tui.blocks import Block, Drawn, Note
from depute.tui.dialogs import Page, choice
from depute.tui.flows.settings import choose_tier

if TYPE_CHECKING:
    from depute.tui.app import Terminal

_EDIT, _ASK, _NO = "Trust, in edit mode", "Trust", "Not now"


async def first_start(app: Terminal) -> None:
    session = app.conversation.session
    settings = session.settings
    consent = read_consent(settings.home, settings.workspace)
    if (kept := consent.mode) and not _mode_is_named(settings, app.arguments):
        stricter = MODES.index(kept) < MODES.index(session.mode)
        session.mode = kept if stricter or session.mode == "ask" else session.mode
    if not model_is_settled(settings):
        about = (
            "Which model should depute use? For a hosted one, set a key such as ANTHROPIC_API_KEY "
            "or OPENAI_API_KEY before you start. F2 changes this later."
        )
        await choose_tier(app, "Model", about)
    if not (settings.trusted or consent.asked):
        await _offer_trust(app, unbidden=True)


async def review_trust(app: Terminal) -> None:
    await _offer_trust(app, unbidden=False)


def _mode_is_named(settings: Settings, arguments: Mapping[str, Any]) -> bool:
    return bool(arguments.get("mode") or settings.env.get("DEPUTE_MODE"))


async def _offer_trust(app: Terminal, unbidden: bool) -> None:
    talk = app.conversation
    await talk.reload()  # so that what is shown is what the files hold now
    settings = talk.session.settings
    powers = powers_of(settings.project, settings.guarded)
    shown = [power for power in powers if power.detail]
    options = {
        _EDIT: "Edits and sandboxed commands run without asking",
        _ASK: "Keep asking before each edit and command",
        _NO: "Its own settings can only restrict",
    }
    if _mode_is_named(settings, app.arguments) or talk.session.mode != "ask":
        del options[_EDIT]
        options[_ASK] = "Its own settings apply"
        if unbidden and not shown:
            return
    title, answer = "Trust this project?", None
    about = "It has no hooks, servers or looser settings. If it gains any, the trust lapses."
    if shown:
        about = "Its hooks, servers and runtimes run as you. If they change, the trust lapses."
    blocks: list[Block] = [Note(f"Trust lets {settings.workspace} use:", "")]
    blocks += [_power(visible(power.name), visible(power.detail)) for power in shown]
    keys = {"enter": "decide", "escape": "not now"}
    if not shown or (await app.ask(Page(title, blocks, keys))) is not None:
        picked = await app.ask(choice(title, options, f"{settings.workspace}\n{about}"))
        answer = picked and picked[1]
    remember_choice(settings, "edit" if answer == _EDIT else None)
    if answer in (_EDIT, _ASK):
        grant_trust(settings, {power.name: power.digest for power in powers})
        if answer == _EDIT:
            talk.session.mode = "edit"
        await talk.reload()
        talk.forget_warnings("`depute trust`")


def _power(name: str, detail: str) -> Block:
    return Drawn(
        lambda width: (
            ink.verbatim(name, width, ink.BOLD)
            + ink.behind(ink.verbatim(detail, width - 2), ("  ", ""))
        )
    )
