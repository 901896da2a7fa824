"""/agents: the catalogue, and the wizard for a new agent."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, cast

from textual.strip import Strip

from depute.agents.definition import Definition
from depute.core.errors import DeputeError
from depute.sdk.agents.choices import ACCESS, MODELS, PLACES
from depute.tui import ink
from depute.tui.blocks import Drawn
from depute.tui.dialogs import Confirm, Menu, Page, Question, choice
from depute.tui.flows.settings import pick_model
from depute.tui.ink import ACCENT, DIM, DOUBT

if TYPE_CHECKING:
    from depute.sdk.agents.manager import AgentManager, Place
    from depute.tui.app import Terminal

CREATE = "+ create an agent…"


async def catalogue(app: Terminal) -> None:
    from depute.sdk.agents.manager import AgentManager

    settings = app.conversation.session.settings
    manager = AgentManager(settings.workspace, env=settings.env, home=settings.home)
    at, name, problem = 0, "", ""
    while True:
        found = manager.catalogue()
        items: list[Definition | str] = [CREATE, *found.definitions]
        names = [CREATE, *(each.spec.name for each in found.definitions)]
        at = names.index(name) if name in names else at
        problem = problem or "\n".join(f"{e.path}: {e.error}" for e in found.errors[:3])
        menu = Menu("Agents", items.copy, _draw, _keys, at=at, problem=problem, details=_details)
        if not (picked := await app.ask(menu)):
            return
        (key, item), at, problem = picked, menu.at, ""
        try:
            if isinstance(item, str):
                name = await _wizard(app, manager) or ""
            else:
                name = item.spec.name
                await _act(app, manager, key, item, position=at - 1)
            if manager.catalogue().definitions != found.definitions:
                await app.conversation.reload()
        except DeputeError as error:
            problem = str(error)


def _draw(item: Definition | str, width: int) -> Strip:
    if isinstance(item, str):
        return ink.row(width, (item, ACCENT))
    where = "built-in" if item.spec.builtin else item.scope if item.enabled else "disabled"
    facts = f"{ink.cut(item.spec.model or 'inherit', 16):>8}  {where:>8}"
    return ink.row(
        width,
        ("● ", DOUBT if item.warnings else "green") if item.enabled else ("○ ", DIM),
        (ink.padded(item.spec.name, max(16, width // 5)), "" if item.enabled else DIM),
        (f" {item.spec.description[:300]}", DIM),
        right=[(facts, "")],
    )


def _keys(item: Definition | str) -> dict[str, str]:
    if isinstance(item, str):
        return {"enter": "create"}
    keys = {"enter": "explain", "e": "edit", "shift+up": "earlier", "shift+down": "later"}
    if not item.spec.builtin:
        keys |= {"space": "disable" if item.enabled else "enable", "d": "delete"}
    return keys


def _details(item: Definition | str) -> str:
    if isinstance(item, str):
        return "A few questions, and it is saved as a Markdown file."
    return "; ".join(item.warnings) or item.spec.description


async def _act(
    app: Terminal, manager: AgentManager, key: str, item: Definition, position: int
) -> None:
    name = item.spec.name
    if key == "enter":
        await _explain(app, name)
    elif key == "e":
        await _edit(app, manager, name)
    elif key == "space":
        (manager.disable if item.enabled else manager.enable)(name)
    elif key == "d":
        question = f"Delete {name}, in {item.path or 'your settings'}?"
        if await app.ask(Confirm("Delete an agent", question, "delete")):
            manager.delete(name)
    else:
        manager.move(name, position + (1 if key == "shift+down" else -1))


async def _explain(app: Terminal, name: str) -> None:
    from depute.sdk.agents.explain import explain, explanation_lines

    explanation = await explain(app.conversation.session.outfitter, name)
    texts = "\n".join(explanation_lines(explanation)).split("\n")

    def draw(width: int) -> list[Strip]:
        lines = []
        for text in texts:  # a value wraps beside its label
            label = found[0] if (found := re.match(r" *\S* {2,}", text)) else ""
            lines += ink.prose(text[len(label) :], width, margin=(label, ACCENT))
        return lines

    await app.ask(Page(f"What {name} gets", [Drawn(draw)]))


async def _edit(app: Terminal, manager: AgentManager, name: str) -> None:
    stored, problem = manager.get(name), ""
    spec, path, text = stored.definition.spec, stored.definition.path, stored.text
    if text is None:
        about = "It has no file to open, but you can choose its model."
        if model := await pick_model(app, name, MODELS, about, spec.model or "inherit"):
            manager.update(name, {"model": model}, stored.version)
        return
    while text := await app.ask(Question(path or name, "", text, problem, document=True)):
        try:
            manager.rewrite(name, text, stored.version)
            return
        except DeputeError as error:
            problem = str(error)


async def _wizard(app: Terminal, manager: AgentManager) -> str | None:
    """The new agent's name, or None if the user left."""

    def title(step: int) -> str:
        return f"New agent ({step} of 6)"

    name, problem = "", ""
    while True:
        if not (name := await app.ask(Question(title(1), "Its name?", name, problem)) or ""):
            return None
        try:
            manager.check_free(name := name.strip())
            break
        except DeputeError as error:
            problem = str(error)
    fields: dict[str, Any] = {"name": name}
    questions = {
        "description": "When should it be used? A parent chooses by this alone.",
        "prompt": "Its instructions? Ctrl+J starts a new line.",
    }
    for step, (field, question) in enumerate(questions.items(), 2):
        if not (answer := await app.ask(Question(title(step), question))):
            return None
        fields[field] = answer.strip()
    levels = {level: about for level, (about, _) in ACCESS.items()}
    if not (access := await app.ask(choice(title(4), levels, "What may it touch?"))):
        return None
    if not (model := await pick_model(app, title(5), MODELS, "Which model?")):
        return None
    fields |= ACCESS[access[1]][1] | {"model": model}
    problem = ""
    while place := await app.ask(choice(title(6), PLACES, "Where should it be saved?", problem)):
        try:
            return manager.create(fields, cast("Place", place[1])).definition.spec.name
        except DeputeError as error:
            problem = str(error)
    return None
