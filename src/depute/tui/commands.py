"""Slash commands: the built-in ones, and how a message finds its command."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from rich.cells import cell_len
from textual.strip import Strip

from depute.agents.offer import near_names
from depute.core.agent import name_key
from depute.core.errors import UsageError
from depute.tui import ink
from depute.tui.blocks import Drawn
from depute.tui.conversation import Conversation
from depute.tui.dialogs import Page
from depute.tui.flows import agents, changes, first_start, sessions, settings, tree

if TYPE_CHECKING:
    from depute.tui.app import Terminal

KEYS = {
    "Enter": "Send. While the agent works, this steers it",
    "Ctrl+J": "New line; also Shift+Enter, Alt+Enter, or \\ and Enter",
    "↑ ↓": "Earlier messages",
    "/  @": "Commands; agents, files and images. Tab completes",
    "Esc": "Interrupt, or close a dialog",
    "Shift+Tab": "Next permission mode",
    "Ctrl+O": "Show everything that the agents looked at",
    "Ctrl+T": "The tree of subagents",
    "Ctrl+B": "Send the subagents that are awaited to the background",
    "Ctrl+R": "Retry after an error, or carry on after an interruption",
    "PgUp PgDn": "Scroll; Ctrl+Home and Ctrl+End go to the ends",
    "F2": "Settings",
    "Ctrl+C": "Clear the input, or interrupt; twice to leave",
}


async def _help(app: Terminal) -> None:
    def table(title: str, entries: dict[str, str]) -> Drawn:
        column = min(max(map(cell_len, entries)) + 2, 26)

        def draw(width: int) -> list[Strip]:
            return [ink.row(width, (title, ink.BOLD))] + [
                ink.row(width, (ink.padded(name, column), ink.ACCENT), (about, ""))
                for name, about in entries.items()
            ]

        return Drawn(draw)

    named = {f"/{name}": about for name, about in listing(app.conversation).items()}
    await app.ask(Page("Help", [table("Keys", KEYS), table("Commands", named)]))


async def _quit(app: Terminal) -> None:
    if await sessions.may_leave(app):
        app.exit()


BUILT_IN: dict[str, tuple[str, Callable[[Terminal], Awaitable[None]]]] = {
    "agents": ("List, create and manage subagents", agents.catalogue),
    "tree": ("Watch and steer this conversation's subagents", tree.panel),
    "sessions": ("Resume, archive, restore or delete conversations", sessions.browse),
    "settings": ("Model, tiers, fast model and mode", settings.settings),
    "model": ("Choose the model", settings.model),
    "cost": ("What this conversation cost, by agent and by model", sessions.cost),
    "undo": ("Take back the file changes of the latest request", changes.undo_request),
    "compact": ("Replace the context with a summary", lambda app: app.conversation.compact()),
    "clear": ("Start a new conversation", sessions.clear),
    "retry": ("Carry on after an error or an interruption", lambda app: app.conversation.retry()),
    "trust": ("Review and trust this project's settings", first_start.review_trust),
    "help": ("Keys and commands", _help),
    "quit": ("Leave", _quit),
}
_NAME = r"/([\w:-]+)"
_ALIASES = {"exit": "quit", "new": "clear", "resume": "sessions", "config": "settings"}


def listing(conversation: Conversation) -> dict[str, str]:
    built_in = {name: about for name, (about, _) in BUILT_IN.items()}
    return built_in | {
        name: command.description
        for name, command in conversation.commands.items()
        if name not in built_in
    }


def is_bare(message: str) -> bool:
    """Whether it is only the name of a command."""
    return bool(re.fullmatch(_NAME, message.rstrip()))


async def run(app: Terminal, message: str) -> None:
    """Carry out a command, or send anything else, such as a message that starts with a path."""
    talk = app.conversation
    if not (found := re.fullmatch(rf"{_NAME}(?:\s+(.*))?", message.rstrip(), re.S)):
        return await talk.send(message)
    name, arguments = name_key(found[1]), found[2] or ""
    if name not in BUILT_IN and name in talk.commands:
        return await talk.send(talk.commands[name].prompt(arguments))
    if not (command := BUILT_IN.get(_ALIASES.get(name, name))):
        near = ", ".join(f"/{each}" for each in near_names(name, listing(talk)))
        hint = f"Did you mean {near}?" if near else "To send it as text, put a space first."
        raise UsageError(f"There is no command /{name}. {hint}")
    if name == "model" and arguments:
        return await settings.set_tier(app, "default", arguments)
    if arguments:
        raise UsageError(f"/{name} takes no arguments.")
    return await command[1](app)
