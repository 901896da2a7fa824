"""What the sandbox adds to a command."""

import os
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.repository import open_folder, view_of
from benchmarks.support.measure import row, table
from benchmarks.support.projects import file_name
from depute.core.config import Config, Sandbox
from depute.workspace.sandbox import sandbox_problem

ROUNDS = 30


async def one_size(files: int, root: Path) -> None:
    view, boxed = view_of(root), open_folder(root, "boxed").shell
    bare = open_folder(root, "bare", Config(sandbox=Sandbox(kind="external"))).shell

    async def timed(shell, secret: Path, read_only: bool = False) -> float:
        start = time.perf_counter()
        done = await shell.run(
            f": < {secret}", owner="a", view=view, read_only=read_only, timeout=60
        )
        assert ("Permission denied" in done.output) == (shell is boxed), done
        return (time.perf_counter() - start) * 1000

    (root / ".env").write_text("KEY=1\n")
    first, times = await timed(boxed, root / ".env"), defaultdict(list)
    for number in range(ROUNDS):
        (secret := (root / file_name(number * 997 % files)).with_name("new.key")).write_text("k\n")
        times["after a new secret"].append(await timed(boxed, secret))
        times["writing"].append(await timed(boxed, secret))
        times["observing"].append(await timed(boxed, secret, read_only=True))
        times["none"].append(await timed(bare, secret))
        secret.unlink()
    await boxed.release("a")
    await bare.release("a")
    base = median(times.pop("none"))
    row(files, base, *(median(samples) - base for samples in times.values()), first)


async def measure(roots: dict[int, Path]) -> None:
    if problem := sandbox_problem(Sandbox(), os.environ, "."):
        raise SystemExit(problem)
    table(
        "The sandbox",
        f"""Wall ms, medians of {ROUNDS}, beside the same shell with no sandbox. Each command checks
        that it cannot read a secret file that was just made. Target: adds under 20.""",
        *("Files", "No sandbox", "Adds, after a new secret", "Adds, writing", "Adds, observing"),
        "A session's first",
    )
    for files, root in roots.items():
        await one_size(files, root)
