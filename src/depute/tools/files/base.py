"""What the file tools share."""

import os
import re
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from depute.core.errors import ToolError
from depute.core.tool import Caller, Outcome, Place, Shown, Tool, View
from depute.policy.grants import why_not_named
from depute.tools.files.sight import Sight, Sights
from depute.workspace.folder import Folder

A = TypeVar("A")

MAX_PATH = 4096


class FileTool(Tool[A]):
    def __init__(self, folder: Folder, sights: Sights) -> None:
        self.folder = folder
        self.sights = sights

    def locate(self, path: str, *, follow: bool = True) -> Place:
        if not 0 < len(path) <= MAX_PATH:
            raise ToolError(f"{self.name} needs a path of 1 to {MAX_PATH:,} characters.")
        place = self.folder.guard.locate(path, follow=follow)
        if self.writes and self.folder.guard.borrows(place.name):
            raise ToolError(f"{place.name} is a dependency, which a worktree can only read.")
        return place

    def confirm(self, path: str, place: Place, *, follow: bool = True) -> None:
        """The gate judged `place`, perhaps minutes ago. Links may have changed since."""
        if self.folder.guard.locate(path, follow=follow).real != place.real:
            raise ToolError(f"{path} now leads somewhere else, so nothing was done. Try again.")

    def refuse(self, place: Place, caller: Caller, sight: Sight, why: str) -> Outcome:
        """Turn a change down, and show what the run has missed so that it can try again."""
        name = place.name
        if why_not_named(caller.grant, "Read"):
            sight.see(0, len(sight.lines))
            text = f"{why} You may not read it. To go ahead regardless, send the call again."
            return Outcome(text, True, versions={name: sight.version})
        if caller.view.hides(name):
            return Outcome(f"{why} Read it first.", True)
        news, spans = sight.tell()
        return Outcome(
            f"{why}\n{news}",
            True,
            shown=tuple(Shown(name, first, last) for first, last in spans),
            versions={name: sight.version},
        )


def missing(place: Place, view: View) -> ToolError:
    """Say that it is not there, and name what is near the first part that is wrong."""
    from difflib import get_close_matches

    real, name, rest = place.real, place.name, ""
    while not os.path.isdir(os.path.dirname(real)):
        rest = f"/{os.path.basename(real)}{rest}"
        real, name = os.path.dirname(real), os.path.dirname(name)
    near: list[str] = []
    if place.inside:
        with suppress(OSError), os.scandir(os.path.dirname(real)) as listing:
            names = {entry.name.lower(): entry.name for entry in islice(listing, 2000)}
            close = get_close_matches(os.path.basename(real).lower(), names, 8)
            near = [os.path.join(os.path.dirname(name), names[each]) for each in close]
    near = [sayable(each) for each in near if each != name and not view.hides(each)][:3]
    label = "Near its folder" if rest else "Near it"
    return ToolError(
        f"{place.name} does not exist." + (f" {label}: {', '.join(near)}" if near else "")
    )


def sayable(name: str) -> str:
    """A file name as one line of valid text."""
    return name if name.isprintable() else re.sub("[\0-\x1f\ud800-\udfff]", "\ufffd", name)
