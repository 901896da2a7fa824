"""Isolation beside `git worktree add`."""

import asyncio
import time
from pathlib import Path
from statistics import median

from benchmarks.repository import open_folder, view_of
from benchmarks.support.measure import row, seconds, seconds_of, table
from benchmarks.support.projects import file_name, git
from depute.core.workspace import Work


async def isolate(folder, view, name: str) -> tuple[float, float]:
    """Snapshot, worktree, an edit on each side, merge. Returns its seconds, and the removal's."""
    start = time.perf_counter()
    base = await folder.snapshot(view)
    worktree = await folder.branch(name, Work(base, base), view)
    (worktree.root / file_name(0)).write_text(f"{name}\n")
    (folder.root / file_name(1)).write_text(f"{name}\n")
    work = Work(base, await worktree.snapshot(view))
    now = await folder.snapshot(view)
    merged = await folder.trees.merge(now, work)
    await folder.apply(await folder.trees.difference(now, merged.tree))
    assert (folder.root / file_name(0)).read_text() == f"{name}\n"
    return time.perf_counter() - start, await seconds(worktree.remove())


async def note_stalls(stalls: list[float]) -> None:
    while True:
        stalls.append(await seconds(asyncio.sleep(0.005)) - 0.005)


async def one_round(root: Path, number: int) -> tuple[float, ...]:
    bare = seconds_of(git, root, "worktree", "add", "--detach", root.with_name("bare"))
    git(root, "worktree", "remove", root.with_name("bare"))
    monitor = asyncio.create_task(note_stalls(stalls := []))
    folder, view = open_folder(root, f"worktrees{number}"), view_of(root)
    first, _ = await isolate(folder, view, f"first{number}")
    later, removal = await isolate(folder, view, f"later{number}")
    monitor.cancel()
    return bare, first, later, removal, max(stalls)


async def measure(roots: dict[int, Path]) -> None:
    table(
        "Worktrees",
        """Wall time of a snapshot, a worktree and a merge, with an edit on each side, in turns with
        `git worktree add`. Medians of 3 up to 10,000 files, else one round. Target ratio: 2.""",
        *("Files", "`git worktree add`, s", "A session's first, s", "Later ones, s", "Worst ratio"),
        *("Removal, s", "Longest stall of the event loop, ms"),
    )
    for files, root in roots.items():
        rounds = [await one_round(root, n) for n in range(3 if files <= 10_000 else 1)]
        bare, first, later, removal, stall = map(median, zip(*rounds, strict=True))
        row(files, bare, first, later, max(first, later) / bare, removal, stall * 1000)
