"""Looking at changes to files, and taking them back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from depute.core.errors import UsageError
from depute.core.text import clip, count, some
from depute.sdk.history.changes import RunChanges
from depute.tui import ink
from depute.tui.blocks import Block, Drawn, Note, warning
from depute.tui.children import Child
from depute.tui.dialogs import Page

if TYPE_CHECKING:
    from depute.tui.app import Terminal

LONGEST = 1_000_000  # characters of a diff


async def review_run(app: Terminal, child: Child) -> None:
    changes = await RunChanges.load(app.conversation.session.settings, child.id)
    if not (changes.changes or changes.refs):
        raise UsageError(f"It has changed no files{' yet' * child.live}.")
    await _review(app, child.activity.title, changes, may_undo=not child.live)


async def undo_request(app: Terminal) -> None:
    talk = app.conversation
    if talk.session.busy:
        raise UsageError("The session is still working. Esc interrupts it.")
    requests = {}
    if talk.story.begun:
        requests = (await RunChanges.load(talk.session.settings, talk.session.id)).requests()
    for began in sorted(requests.keys() - talk.undone, reverse=True):
        if await requests[began].is_undone():  # from the tree, or in an earlier sitting
            talk.undone.add(began)
            continue
        if await _review(app, "The latest request that changed files", requests[began], True):
            talk.undone.add(began)
        return
    raise UsageError("Nothing to undo: no change of this conversation is left.")


async def _review(app: Terminal, title: str, changes: RunChanges, may_undo: bool) -> bool:
    """Whether the user took them back."""
    patch = (await changes.diff()).encode(errors="replace").decode()
    patch = clip(patch, LONGEST, f"`depute diff {changes.run}` prints all")
    blocks: list[Block] = [warning(f"Not merged, and kept at {r}") for r in changes.refs.values()]
    if changes.uncertain:
        blocks.append(warning(f"Another writer was at work on {some(changes.uncertain)}"))
    blocks += [
        Drawn(lambda width, part=part: ink.diff(f"diff --git {part}", width))  # type: ignore[misc]
        if at
        else Note(part.strip())
        for at, part in enumerate(f"\n{patch}".split("\ndiff --git "))
        if part.strip()
    ]
    keys = {"u": "undo these changes"} if may_undo and changes.changes else {}
    if not await app.ask(Page(title, blocks, keys)):
        return False
    if paths := await changes.undo():
        said = f"Took back the changes to {count(len(paths), 'file')}: {some(paths, 20)}"
        app.conversation.session.note(f"The user undid earlier work. {said}")
    else:
        said = "None of those changes was still in the workspace."
    app.say(Note(said, "", "↶"))
    return True
