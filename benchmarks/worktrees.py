"""Times isolation against `git worktree add`, and watching a command against `git status`.

python benchmarks/worktrees.py [FILES ...]
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from depute.core.config import Config
from depute.core.grant import Grant
from depute.core.workspace import Work
from depute.policy.judge import Policy
from depute.workspace.folder import Folder

ROUNDS = 3


def git(root, *arguments):
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
    started = time.perf_counter()
    subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - started


def make_repository(root, files):
    for number in range(files):
        path = root / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 60)
    git(root, "init")
    git(root, "-c", "core.bigFileThreshold=1", "add", ".")
    git(root, "commit", "-m", "Start")
    time.sleep(1.1)  # or git distrusts the files that are as new as its index
    git(root, "status")


async def isolate(folder, view, name):
    """Snapshot, worktree, an edit on each side, merge. Returns its seconds, and the removal's."""
    started = time.perf_counter()
    base = await folder.snapshot(view)
    worktree = await folder.branch(name, Work(base, base), view)
    (worktree.root / "package0/module0.py").write_text(f"{name}\n")
    (folder.root / "package0/module1.py").write_text(f"{name}\n")
    work = Work(base, await worktree.snapshot(view))
    now = await folder.snapshot(view)
    merged = await folder.trees.merge(now, work)
    await folder.apply(await folder.trees.difference(now, merged.tree))
    assert (folder.root / "package0/module0.py").read_text() == f"{name}\n"
    merged_at = time.perf_counter()
    await worktree.remove()
    return merged_at - started, time.perf_counter() - merged_at


async def watch(folder, view, number):
    started = time.perf_counter()
    async with folder.changes.watch(view) as watching:
        (folder.root / "package0/module2.py").write_text(f"{number}\n")
    assert len(watching.changes) == 1
    return time.perf_counter() - started


async def longest_stall(stalls):
    while True:
        before = time.perf_counter()
        await asyncio.sleep(0.005)
        stalls.append(time.perf_counter() - before - 0.005)


async def measure(scratch, files):
    make_repository(root := scratch / "repository", files)
    view = Policy("edit", (), root=str(root), user_home=None, sandboxed=bool).view(Grant())

    def new_session(name):
        return Folder(
            root,
            config=Config(),
            env=os.environ,
            home=scratch / "home",
            user_home=None,
            store=scratch / "home" / name,
            hidden_variables=frozenset(),
        )

    bare, first, later, removal, stalls = [], [], [], [], []
    for number in range(ROUNDS):
        bare.append(git(root, "worktree", "add", "--detach", scratch / f"bare{number}"))
        git(root, "worktree", "remove", scratch / f"bare{number}")
        monitor = asyncio.create_task(longest_stall(stalls))
        folder = new_session(f"session{number}")
        first.append((await isolate(folder, view, f"first{number}"))[0])
        seconds, removing = await isolate(folder, view, f"later{number}")
        later.append(seconds)
        removal.append(removing)
        monitor.cancel()
    folder = new_session("watching")
    opening = await watch(folder, view, "first")
    watching = [await watch(folder, view, number) for number in range(9)]
    status = statistics.median(git(root, "status", "--porcelain") for _ in range(9))
    add = statistics.median(bare)
    print(f"{files:,} files (medians; the event loop stalled for at most {max(stalls):.3f} s)")
    for label, seconds, unit in (
        ("git worktree add", add, add),
        ("snapshot, worktree and merge: a session's first", statistics.median(first), add),
        ("snapshot, worktree and merge: later ones", statistics.median(later), add),
        ("removing the worktree", statistics.median(removal), add),
        ("git status", status, status),
        ("watching a command: a session's first", opening, status),
        ("watching a command: later ones", statistics.median(watching), status),
    ):
        print(f"  {label:50}{seconds:7.3f} s {seconds / unit:6.2f}x")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (5_000, 50_000)):
        with tempfile.TemporaryDirectory() as temporary:
            asyncio.run(measure(Path(temporary).resolve(), size))
