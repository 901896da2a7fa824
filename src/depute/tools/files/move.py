"""Move and Delete. The gate judges a folder's own path, so what it holds is checked here."""

import asyncio
import os
import shutil
from typing import TypeVar

from msgspec import Struct

from depute.core.errors import ToolError
from depute.core.files import below, load
from depute.core.text import count
from depute.core.tool import Action, Caller, Change, Intent, Outcome, Permit, Place
from depute.policy.bounds import bounds_of
from depute.policy.paths import Roots, path_set
from depute.tools.files.base import FileTool, missing, sayable
from depute.tools.files.read import WHOLE
from depute.tools.files.sight import ABSENT
from depute.workspace.versions.contents import STAMP, look, stamp

A = TypeVar("A")

MAX_ENTRIES = 5000  # each file is kept, so that the change can be undone
PREVIEW_NAMES = 50


class _Remover(FileTool[A]):
    writes = True

    def _source(self, path: str) -> Place:
        place = self.locate(path, follow=False)
        if below(place.real, self.folder.guard.root):
            raise ToolError(f"{self.name} cannot take the workspace itself.")
        return place

    def _check(self, caller: Caller, tails: list[str], *places: Place) -> None:
        view, folder = caller.view, self.folder
        # The view knows the rules on edits, but not those that name only this tool.
        patterns = tuple(
            rule.pattern or "" for rule, _ in bounds_of(caller.grant, self.name).denied
        )
        home = str(folder.user_home) if folder.user_home else None
        denied = path_set(patterns, Roots(str(folder.mount or folder.root), home), True)
        for place in places:
            for name in (place.name + tail for tail in tails if tail):
                if view.hides(name):
                    raise ToolError(f"Nothing was done: {place.name} has a secret or denied path.")
                if view.protects(name) or denied.has(name):
                    raise ToolError(f"Nothing was done: {sayable(name)} is protected.")

    async def _keep(self, path: str, caller: Caller, *places: Place) -> dict[str, str]:
        """Store each file of the first place, by its tail. The answer holds until an await."""
        source, keep = places[0], self.folder.changes.keep
        self.confirm(path, source, follow=False)
        if not os.path.lexists(source.real):
            raise missing(source, caller.view)
        early: dict[tuple[str, str], str | None] = {}
        self._check(caller, tails := _tails(source), *places)
        for tail in tails:
            if status := look(source.real + tail):
                early[tail, stamp(status)] = keep(source.real + tail)
                await asyncio.sleep(0)
        self.confirm(path, source, follow=False)
        self._check(caller, tails := _tails(source), *places)
        return {
            tail: content
            for tail in tails
            if (status := look(source.real + tail))
            and (content := early.get((tail, stamp(status))) or keep(source.real + tail))
        }

    def _done(self, text: str, changes: list[Change], versions: dict[str, str]) -> Outcome:
        for change in changes:
            self.folder.changes.wrote(change)
        return Outcome(text, changes=tuple(changes), versions=versions or None)


class MoveArguments(Struct):
    source: str
    destination: str


class Move(_Remover[MoveArguments]):
    name = "Move"
    description = "Move or rename a file or folder. `destination` is its whole new path."
    arguments = MoveArguments

    def prepare(self, arguments: MoveArguments, caller: Caller) -> Action:
        source = self._source(arguments.source)
        target = self.locate(arguments.destination, follow=False)
        if below(source.real, target.real):
            raise ToolError(f"{source.name} cannot be moved onto or into itself.")
        summary = f"{source.name} to {target.name}"

        async def run(permit: Permit) -> Outcome:
            if caller.view.hides(source.name):  # under its new name, anyone could read it
                await caller.permit(Intent("Read", "read", source.name, (source,)))
            kept = await self._keep(arguments.source, caller, source, target)
            self.confirm(arguments.destination, target, follow=False)
            if os.path.lexists(target.real) and not _differs_only_in_case(source, target):
                raise ToolError(f"{target.name} already exists. Give a new path, or Delete it.")
            os.makedirs(os.path.dirname(target.real), exist_ok=True)
            shutil.move(source.real, target.real)
            changes: list[Change] = []
            versions: dict[str, str] = {}
            for tail, content in kept.items():
                old, new = source.name + tail, target.name + tail
                changes += [Change(old, content, None), Change(new, None, content)]
                if version := caller.versions.get(old):
                    versions |= {old: ABSENT, new: version}
            return self._done(f"Moved {summary}.", changes, versions)

        intent = Intent(self.name, "edit", summary, (source, target))
        return Action(intent, run, lambda: _preview(f"Move {summary}", source, caller))


class DeleteArguments(Struct):
    file_path: str


class Delete(_Remover[DeleteArguments]):
    name = "Delete"
    description = "Delete a file, or a folder with all that it holds."
    arguments = DeleteArguments

    def prepare(self, arguments: DeleteArguments, caller: Caller) -> Action:
        place = self._source(arguments.file_path)

        async def run(permit: Permit) -> Outcome:
            kept = await self._keep(arguments.file_path, caller, place)
            known = [tail for tail in kept if caller.versions.get(place.name + tail)]
            for tail in known:
                file = Place(place.real + tail, place.name + tail, place.inside)
                if refusal := self._unseen(file, caller):
                    return refusal
            text, failed = f"Deleted {place.name}", False
            try:
                (shutil.rmtree if _is_folder(place.real) else os.unlink)(place.real)
            except OSError as error:  # what did go must still reach the receipt
                text, failed = f"Could not delete all of {place.name}: {error.strerror}. Gone", True
                kept = {tail: name for tail, name in kept.items() if not look(place.real + tail)}
            if "" not in kept:
                text += f" ({count(len(kept), 'file')})"
            if any(content.startswith(STAMP) for content in kept.values()):
                text += "; it was too large to keep for undo"
            changes = [Change(place.name + tail, content, None) for tail, content in kept.items()]
            versions = {place.name + tail: ABSENT for tail in known if tail in kept}
            outcome = self._done(f"{text}.", changes, versions)
            outcome.is_error = failed
            return outcome

        intent = Intent(self.name, "edit", place.name, (place,))
        return Action(intent, run, lambda: _preview(f"Delete {place.name}", place, caller))

    def _unseen(self, place: Place, caller: Caller) -> Outcome | None:
        if os.path.islink(place.real) or (data := load(place.real, WHOLE)) is None:
            return None
        sight = self.sights.recall(caller.versions[place.name], self.sights.remember(data), data)
        if not sight.is_stale or "\0" in "".join(sight.lines):
            return None
        why = f"Not deleted: {place.name} has changed since you saw it."
        return self.refuse(place, caller, sight, why)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _tails(place: Place) -> list[str]:
    """What to add to the place's path to reach itself and all below it. Links are not followed."""
    tails = [""]
    for tail in tails:
        if _is_folder(place.real + tail):
            tails += [f"{tail}/{name}" for name in sorted(os.listdir(place.real + tail))]
        if len(tails) > MAX_ENTRIES:
            raise ToolError(f"{place.name} holds over {MAX_ENTRIES:,} entries. Use a command.")
        if sayable(tail) != tail:
            raise ToolError(f"{place.name} holds a name that is not plain text. Use a command.")
    return tails


def _differs_only_in_case(source: Place, target: Place) -> bool:
    """On a file system that ignores case, such a target seems to exist already."""
    folder, name = os.path.split(target.real)
    return source.real.lower() == target.real.lower() and name not in os.listdir(folder)


def _preview(title: str, place: Place, caller: Caller) -> str:
    try:
        names = [place.name + tail for tail in _tails(place)[1:]]
    except (ToolError, OSError) as error:
        return f"{title}\nAs things stand, this will fail: {error}"
    listed = [name for name in names[:PREVIEW_NAMES] if not caller.view.hides(name)]
    more = [f"and {len(names) - len(listed):,} more"] * (len(names) > len(listed))
    return "\n  ".join([title, *listed, *more])
