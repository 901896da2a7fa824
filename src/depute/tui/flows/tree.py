"""The panel of subagents, and one subagent's transcript."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textual.strip import Strip

from depute.core.errors import DeputeError
from depute.tui import ink
from depute.tui.children import FEW_ITEMS, Branch, Child, Fanout
from depute.tui.dialogs import Keys, Menu, Page, Question
from depute.tui.flows.changes import review_run

if TYPE_CHECKING:
    from depute.tui.app import Terminal


async def panel(app: Terminal) -> None:
    story = app.conversation.story
    leads: dict[Branch, str] = {}

    def items() -> list[Branch]:
        leads.clear()
        leads.update({branch: lead[2:] for lead, branch in story.tree.walk()})
        return list(leads)

    def draw(branch: Branch, width: int) -> Strip:
        lead = leads[branch]
        return ink.behind([branch.headline(width - len(lead))], (lead, ink.DIM))[0]

    running = (at for at, branch in enumerate(items()) if branch.live)
    at, problem = next(running, len(leads) - 1), ""
    while True:
        menu = Menu("Subagents", items, draw, _keys, at=at, problem=problem, details=_details)
        if not (picked := await app.ask(menu)):
            return
        (key, branch), at = picked, menu.at
        problem = await _act(app, key, branch)


def _keys(branch: Branch) -> Keys:
    if not isinstance(branch, Child):
        keys = {"enter": "fewer items" if branch.listed() is branch.below else "all items"}
        keys = keys if len(branch.below) > FEW_ITEMS else {}
        return keys | ({"c": "cancel"} if branch.live else {})
    keys = {"enter": "transcript"}
    if branch.live or not (branch.parent and branch.parent.parent):
        keys["m"] = "message"
    if branch.live:
        keys["c"] = "cancel"
        if not branch.background and branch.spec.item is None:
            keys["b"] = "background"
    return keys | {"d": "diff" if branch.live else "diff and undo"}


def _details(branch: Branch) -> str:
    if isinstance(branch, Fanout):
        waiting = "are queued" if branch.live else "did not start"
        rest = f"{branch.unstarted:,} of its items {waiting}.\n" * bool(branch.unstarted)
        return rest + branch.task
    assert isinstance(branch, Child)
    said = "; ".join(branch.problems) or " ".join(branch.task.split())
    return f"{branch.id} · {branch.spec.model}\n{said}"


async def _act(app: Terminal, key: str, branch: Branch) -> str:
    """Gives what went wrong, if anything."""
    session = app.conversation.session
    try:
        if isinstance(branch, Fanout) and key == "enter":
            branch.unfolded = not branch.unfolded
        elif key == "c" or not isinstance(branch, Child):
            session.cancel(branch.id)
        elif key == "enter":
            await _transcript(app, branch)
        elif key == "m":
            await _message(app, branch)
        elif key == "b" and not session.background(branch.id):
            return "Nobody is waiting for it."
        elif key == "d":
            await review_run(app, branch)
    except DeputeError as error:
        return str(error)
    return ""


async def _message(app: Terminal, child: Child) -> None:
    about = (
        "It reads this at its next step." if child.live else "It starts again, with its history."
    )
    text, problem = "", ""
    while text := await app.ask(Question(f"To {child.activity.title}", about, text, problem)) or "":
        try:
            await app.conversation.session.message(child.id, text)
            return
        except DeputeError as error:
            problem = str(error)


async def _transcript(app: Terminal, child: Child) -> None:
    def keys() -> Keys:
        return {"ctrl+o": "expand"} | {k: v for k, v in _keys(child).items() if k != "enter"}

    async with app.conversation.story_of(child.id) as story:
        title, problem = f"{child.activity.title} · {child.spec.model}", ""
        while key := await app.ask(
            Page(title, story.blocks, keys, problem=problem, follow=True, fetch_diff=app.fetch_diff)
        ):
            problem = await _act(app, key, child)
