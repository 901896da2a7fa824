"""20,000 children with random provider faults: what is still held afterwards? Takes minutes."""

import argparse
import asyncio
import gc
import os
import tempfile
import threading
import time
from collections import Counter
from contextlib import aclosing

import psutil

from benchmarks.support.measure import MIB, row, scratch, table
from benchmarks.support.model import FAULTS, scripted_model
from benchmarks.support.plays import PLAYS
from benchmarks.support.projects import git, make_repository
from benchmarks.support.protocols import PATHS
from benchmarks.support.site import Site

EACH = 500  # children in a session
FAULT_RATE = 0.03
SLACK_MIB = 10  # the allocator keeps some of what it is given back


async def one_session(site: Site, number: int, statuses: Counter) -> None:
    protocol = list(PATHS)[number % len(PATHS)]

    async def mapped(agent: str, play: str, count: int, **how) -> None:
        items = (f"{number}-{item}" for item in range(count))
        async with aclosing(session.map(agent, f"Play {play} {{item}}", items, **how)) as reports:
            async for report in reports:
                statuses[report.status] += 1

    async def cancelled(agent: str, play: str, after: float, **how) -> None:
        child = await session.start(agent, f"Play {play}", **how)
        await asyncio.sleep(after)
        statuses[(await child.cancel()).status] += 1

    async with site.session(model=f"{protocol}/scripted", max_parallel=64) as session:
        isolated = {"isolation": "worktree", "check": "test -s made/{item}.txt"}
        await asyncio.gather(
            mapped("explorer", "read 2", EACH - 35),
            mapped("general", "command 1", 15),
            mapped("general", "write", 5, **isolated),
            *(cancelled("explorer", "read 999", n / 20) for n in range(10)),
            *(cancelled("general", "linger", n / 2) for n in range(3)),
            *(cancelled("general", "linger", 0.1 + n, isolation="worktree") for n in range(2)),
        )
    git(site.project, "clean", "-fdq")


async def held(site: Site) -> dict[str, float]:
    await asyncio.sleep(1)
    gc.collect()
    process = psutil.Process()
    return {
        "Resident MiB": process.memory_info().rss / MIB,
        "Python objects": len(gc.get_objects()),
        "File descriptors": process.num_fds(),
        "Processes": sum(
            _works_in(each, str(site.project.parent)) for each in psutil.process_iter()
        ),
        "Child processes": len(process.children(recursive=True)),
        "Threads outside the bounded pools": sum(
            not thread.name.startswith(("depute-folder", "asyncio"))
            for thread in threading.enumerate()
        ),
        "Tasks": len(asyncio.all_tasks()),
        "Worktrees": len(list(site.store.glob("sessions/*/worktrees/*")))
        + git(site.project, "worktree", "list").count("\n")
        - 1,
        "Temporary files": len(os.listdir(site.env["TMPDIR"])),
    }


def _works_in(process: psutil.Process, folder: str) -> bool:
    """It finds orphans too."""
    try:
        return process.cwd().startswith(folder)
    except psutil.Error:
        return False


async def main(site: Site, model, children: int) -> None:
    statuses: Counter[str] = Counter()
    for number in range(-len(PATHS), 0):  # loads the code, and fills the caches
        await one_session(site, number, Counter())
    model.counts()
    sessions, start = children // EACH, time.perf_counter()
    readings = [await held(site)]
    for number in range(sessions):
        await one_session(site, number, statuses)
        if number + 1 in (sessions // 2, sessions):
            readings.append(await held(site))
    table(
        "Soak",
        f"""{statuses.total():,} children in {sessions} SDK sessions of one process, on all three
        protocols, after 3 sessions of warm-up; {time.perf_counter() - start:.0f} s. In each session
        18 run commands, 7 have worktrees and 15 are cancelled. The scripted server spoiled
        {model.counts()["faults"]:,} requests ({", ".join(FAULTS)}). Endings:
        {", ".join(f"{count:,} {status}" for status, count in statuses.most_common())}.""",
        *("Held", "Before", "Half way", "After"),
    )
    before, _, after = readings
    for name in before:
        row(name, *(reading[name] for reading in readings))
    slack = {"Resident MiB": SLACK_MIB, "Python objects": before["Python objects"] / 50}
    if grown := [name for name in before if after[name] > before[name] + slack.get(name, 0)]:
        raise SystemExit(f"Not back to where it began: {', '.join(grown)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=int, default=20_000)
    children = max(parser.parse_args().children, 2 * EACH)
    with scratch() as folder, scripted_model(PLAYS, faults=FAULT_RATE) as model:
        site = Site(folder / "home", make_repository(folder / "project", 100), model)
        (folder / "tmp").mkdir()
        os.environ["TMPDIR"] = site.env["TMPDIR"] = tempfile.tempdir = str(folder / "tmp")
        asyncio.run(main(site, model, children))
