"""Other conversations, a new one, and what this one cost."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING

from textual.strip import Strip

from depute.core.errors import DeputeError, UsageError
from depute.core.journal import SessionRow
from depute.core.labels import cost_label, short_number, status_mark, usage_label
from depute.core.messages import Usage
from depute.core.text import count
from depute.sdk.commands import as_typed
from depute.sdk.history.costs import Costs, costs_by
from depute.tui import ink
from depute.tui.blocks import Drawn
from depute.tui.dialogs import Confirm, Menu
from depute.tui.ink import BOLD, DIM

if TYPE_CHECKING:
    from depute.tui.app import Terminal

LISTED = 1000


async def browse(app: Terminal) -> None:
    talk = app.conversation
    workspace = str(talk.session.settings.workspace)
    archived, at, problem = False, 0, ""

    def draw(row: SessionRow | str, width: int) -> Strip:
        if isinstance(row, str):
            return ink.row(width, (row, DIM))
        used = time.strftime("%b %d %H:%M", time.localtime(row.updated))
        when = "this one" if row.id == talk.session.id else used
        cost = "" if row.usage.usd is None else cost_label(row.usage.usd)
        facts = f"{count(row.agents, 'agent'):>9}  {cost:>7}  {when:>12}"
        return ink.row(
            width,
            (f"{status_mark(row.status)} ", DIM),
            (as_typed(row.title), ""),
            right=[(facts, DIM)],
        )

    def keys(row: SessionRow | str) -> dict[str, str]:
        if isinstance(row, str):
            return {"enter": "show them"}
        shelf = {"r": "restore"} if archived else {"a": "archive"}
        return {
            "enter": "resume",
            **shelf,
            "d": "delete",
            "tab": "current" if archived else "archived",
        }

    while True:
        rows = await talk.history.journal.sessions(
            workspace=workspace, archived=archived, limit=LISTED
        )
        items: list[SessionRow | str] = [*rows, "current ones…" if archived else "archived ones…"]
        title = "Archived conversations" if archived else "Conversations in this folder"
        menu = Menu(title, items.copy, draw, keys, at=at, problem=problem)
        if not (picked := await app.ask(menu)):
            return
        (key, row), at, problem = picked, menu.at, ""
        try:
            if isinstance(row, str) or key == "tab":
                archived, at = not archived, 0
            elif key == "enter":
                if row.id == talk.session.id or await _switch(app, row.id):
                    return
            elif key == "d":
                await _delete(app, row)
            else:
                await (talk.history.restore if archived else talk.history.archive)(row.id)
        except DeputeError as error:
            problem = str(error)


async def clear(app: Terminal) -> None:
    await _switch(app, None)


async def may_leave(app: Terminal) -> bool:
    if not app.conversation.session.busy:
        return True
    question = "Agents are still working. Stop them? You can resume this conversation later."
    return bool(await app.ask(Confirm("Leave this conversation", question, "stop")))


async def _switch(app: Terminal, session: str | None) -> bool:
    if not await may_leave(app):
        return False
    await app.conversation.open(session)
    app.view.follow()
    return True


async def _delete(app: Terminal, row: SessionRow) -> None:
    talk = app.conversation
    question = f"Delete “{row.title}” and its {count(row.agents, 'subagent')} for good?"
    if not await app.ask(Confirm("Delete a conversation", question, "delete")):
        return
    if row.id != talk.session.id or await _switch(app, None):
        await talk.history.delete(row.id)


async def cost(app: Terminal) -> None:
    talk = app.conversation
    figures = await talk.history.journal.costs(talk.session.id)
    total = sum((each.usage for each in figures), Usage())
    if not total.tokens:
        raise UsageError("Nothing has been spent yet.")
    app.say(Drawn(partial(_cost_table, costs_by(figures), total)))


def _cost_table(costs: Costs, total: Usage, width: int) -> list[Strip]:
    def line(name: str, style: str, *cells: str) -> Strip:
        figures = "".join(f"{cell:>9}" for cell in cells)
        return ink.row(min(width, 84), (name, style), right=[(figures, style)])

    lines = [ink.row(width, ("This conversation: ", ""), (usage_label(total), BOLD))]
    for kind, entries in costs.items():
        lines.append(line(kind.replace("_", " "), DIM, "runs", "input", "cached", "output", "cost"))
        for name, entry in entries.items():
            usage = entry["usage"]
            numbers = entry["runs"], usage.input_tokens, usage.cached_tokens, usage.output_tokens
            lines.append(line(f"  {name}", "", *map(short_number, numbers), cost_label(usage.usd)))
    return lines
