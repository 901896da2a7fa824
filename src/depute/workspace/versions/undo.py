"""What a series of changes comes to, and how to take it back without harming other work."""

import os
from collections.abc import Iterable
from itertools import pairwise

from depute.core.errors import WorkspaceError
from depute.core.tool import Change
from depute.workspace.versions.contents import Contents


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    steps: dict[str, list[Change]] = {}
    for change in changes:
        earlier = steps.setdefault(change.path, [])
        if change not in earlier[-1:]:  # a crash, or overlapping commands, can record one twice
            earlier.append(change)
    return steps


def net(changes: Iterable[Change]) -> list[list[Change]]:
    """The changes as few diffs as can hold them, in order.

    There is more than one only where somebody else wrote a file between two of them.
    """
    rounds: list[list[Change]] = []
    for path, steps in sorted(by_path(changes).items()):
        joined = steps[:1]
        for step in steps[1:]:
            if (last := joined[-1]).after == step.before:
                joined[-1] = Change(path, last.before, step.after, last.uncertain or step.uncertain)
            else:
                joined.append(step)
        for number, change in enumerate(each for each in joined if each.before != each.after):
            if number == len(rounds):
                rounds.append([])
            rounds[number].append(change)
    return rounds


def reversal(root: str, contents: Contents, changes: Iterable[Change]) -> list[Change]:
    """The changes that undo these. Raises WorkspaceError if any path cannot safely go back."""
    back, refusals = [], []
    for path, steps in sorted(by_path(changes).items()):
        first, now = steps[0].before, contents.keep(os.path.join(root, path), store=False)
        unbroken = all(one.after == other.before for one, other in pairwise(steps))
        if now == first or (unbroken and first == steps[-1].after):
            continue
        if any(step.uncertain for step in steps):
            refusals.append(
                f"{path}: another writer was at work, so it is uncertain who changed it"
            )
        elif not unbroken:
            refusals.append(f"{path}: somebody else changed it between this run's changes")
        elif now not in (step.after for step in steps):
            refusals.append(f"{path}: it has changed since")
        elif first and not contents.has(first):
            refusals.append(f"{path}: its old content was secret or too large to keep")
        else:
            back.append(Change(path, now, first))
    if refusals:
        more = [f"and {len(refusals) - 20:,} more"] if len(refusals) > 20 else []
        raise WorkspaceError("\n  ".join(["Nothing was undone.", *refusals[:20], *more]))
    return back
