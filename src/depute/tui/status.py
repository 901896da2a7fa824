"""The lines around the conversation: the welcome, what is going on, and the status bar."""

from __future__ import annotations

import time
from math import inf
from typing import TYPE_CHECKING

from textual.strip import Strip

from depute.core.labels import cost_label, short_number
from depute.core.text import count
from depute.sdk.session import Session
from depute.tui import ink
from depute.tui.children import WIDE, elapsed, short_model
from depute.tui.ink import ACCENT, BAD, BOLD, DIM, DOUBT, Part

if TYPE_CHECKING:
    from depute.tui.conversation import Conversation

NEARLY = 0.8  # of the window or the budget
MODES = {
    "plan": "Only reads and observes",
    "ask": "Asks before each edit and command",
    "edit": "Edits and runs sandboxed commands without asking",
    "bypass": "Never asks; deny rules still hold",
}
_MODE_KEY = " (Shift+Tab)"
_MODE_STYLES = {
    "plan": "bold cyan",
    "ask": BOLD,
    "edit": "bold green",
    "bypass": "reverse bold red",
}


def welcome(session: Session, width: int) -> list[Strip]:
    settings = session.settings
    place = str(settings.workspace)
    if settings.user_home and settings.workspace.is_relative_to(settings.user_home):
        place = f"~/{settings.workspace.relative_to(settings.user_home)}".removesuffix("/.")
    keys = ("/", "commands"), ("@", "agents and files"), ("Ctrl+T", "subagents"), ("F2", "settings")
    return [
        ink.row(width, ("depute", f"bold {ACCENT}"), (f"  {place}", "")),
        *ink.key_hints(keys, width),
    ]


def activity(conversation: Conversation, flash: str, expanded: bool, width: int) -> list[Strip]:
    """One line, so that the conversation does not jump when work starts."""
    story, session = conversation.story, conversation.session
    live = [each for run, each in story.board.live.items() if run != story.root]
    queued = sum(each.doing == "queued" for each in live)
    children = count(len(live) - queued, "subagent")
    if queued := queued + story.unstarted:
        children += f", {queued:,} queued"
    parts: list[Part] = []
    if flash:
        parts = [(flash, DOUBT)]
    elif session.busy and session.pending_approvals:
        parts = [("Waiting for your answer", DOUBT), (" · Ctrl+C interrupts", DIM)]
    elif conversation.compacting:
        parts = [(f"{ink.spinner()} Compacting", ACCENT), (" · Esc interrupts", DIM)]
    elif conversation.working:
        facts = [elapsed(time.time() - story.since), *[children] * bool(live), "Esc interrupts"]
        facts += ["Ctrl+T steers them"] * bool(live)
        parts = [(f"{ink.spinner()} Working", ACCENT), (" · " + " · ".join(facts), DIM)]
    elif live and session.busy:
        parts = [(f"{ink.spinner()} ", ACCENT), (f"In the background: {children} · Ctrl+T", DIM)]
    elif conversation.can_retry:
        failed = story.ending and story.ending.report.status == "failed"
        parts = [("Ctrl+R", f"bold {ACCENT}"), (" retries" if failed else " carries on", DIM)]
        parts += [(" · F2 changes the model", DIM)] * bool(failed)
    return [ink.row(width, *parts, right=[("Ctrl+O folds", DIM)] * expanded)]


def status_bar(conversation: Conversation, width: int) -> list[Strip]:
    session, story = conversation.session, conversation.story
    model, mode = session.model, session.mode
    full = story.context / model.info.context_window if story.context else 0
    context = f"context {max(full, 0.01 * bool(full)):.0%}"
    right: list[Part] = [(context, DOUBT if full > NEARLY else DIM), (" · ", DIM), _spend(session)]
    total = story.board.usage.usd
    if width >= WIDE and total and total > session.budget.usd.spent + 1e-9:
        right.append((f" · session {cost_label(total)}", DIM))
    name = model.name + (f" ({model.effort})" if model.effort else "")
    room = width - sum(len(text) for text, _ in right) - len(f"{mode} mode{_MODE_KEY} · {name}  ")
    if room < -len(_MODE_KEY):
        name = short_model(name)
    between = _MODE_KEY * (room >= 0) + " · "
    return [
        ink.row(
            width, (f"{mode} mode", _MODE_STYLES[mode]), (between, DIM), (name, ""), right=right
        )
    ]


def _spend(session: Session) -> Part:
    """Against whichever of the request's limits is nearest."""
    budget = session.budget
    limited = [m for m in (budget.usd, budget.tokens, budget.unpriced) if 0 < m.limit < inf]
    meter = max(limited, key=lambda each: each.spent / each.limit, default=budget.usd)
    if meter is budget.usd:
        text = f"{cost_label(meter.spent)} of {cost_label(meter.limit).removesuffix('.00')}"
    else:
        text = f"{short_number(int(meter.spent))} of {short_number(int(meter.limit))} tokens"
    return text, BAD if meter.spent > meter.limit * NEARLY else DIM
