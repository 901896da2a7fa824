"""What big catalogues, journals and trees add to a command, and a map over 10,000 items."""

import asyncio
import itertools
import json
import shutil
import sys
from collections.abc import Callable

from benchmarks.support.measure import Cost, row, scratch, table, typical
from benchmarks.support.model import scripted_model
from benchmarks.support.past import fill_journal
from benchmarks.support.plays import PLAYS
from benchmarks.support.projects import make_agents, make_repository
from benchmarks.support.site import Site
from depute.core.events import RunFinished

ROUNDS = 7
ONE_CHILD = "run", "-q", "Play fan 1"

Command = Callable[[], Cost]


def compare(label: str, target: str, plain: Command, loaded: Command, rounds=ROUNDS) -> None:
    before, after = map(typical, zip(*((plain(), loaded()) for _ in range(rounds)), strict=True))
    added = (after.wall - before.wall) * 1000, (after.cpu - before.cpu) * 1000
    row(label, round(before.wall * 1000), *map(round, added), round(after.peak), target)


def command(site: Site, *arguments) -> Command:
    site.cli(*arguments)  # fills the caches
    return lambda: site.cli(*arguments)[0]


def catalogues(new_site) -> None:
    plain = command(new_site("plain"), *ONE_CHILD)
    for count in (100, 1000, 10_000):
        make_agents((site := new_site(f"agents{count}")).store / "agents", count)
        target = "150" if count == 1000 else ""
        compare(f"`run` with {count:,} agent files", target, plain, command(site, *ONE_CHILD))

    starts = site.store / "starts"
    server = {"command": sys.executable, "args": ["-m", "benchmarks.support.idle_mcp", str(starts)]}
    site = new_site("mcp", mcp={"idle": server | {"env": {"PYTHONPATH": site.env["PYTHONPATH"]}}})
    compare("`run` with a cached MCP server", "0", plain, command(site, *ONE_CHILD))
    assert starts.read_text() == "started\n"


def journals(new_site) -> None:
    (site := new_site("one")).cli(*ONE_CHILD)
    plain = command(site, "sessions", "list")
    for count in (1000, 10_000):
        asyncio.run(fill_journal((site := new_site(f"sessions{count}")).store, count))
        assert len(json.loads(site.cli("sessions", "list", "--json")[1])["sessions"]) == count
        target = "1,000" if count == 10_000 else ""
        compare(f"`sessions list` of {count:,}", target, plain, command(site, "sessions", "list"))


async def stop_before_the_answer(site: Site, children: int) -> None:
    def count(event) -> None:
        if isinstance(event, RunFinished) and next(ended) == children:
            session.interrupt()

    ended = itertools.count(1)
    async with site.session() as session:
        session.subscribe(count)
        assert (await session.run(f"Play fan {children}")).status == "cancelled"


def resumes(new_site) -> None:
    def resume(children: int) -> Command:
        site = new_site(f"resume{children}")
        asyncio.run(stop_before_the_answer(site, children))
        kept = shutil.copytree(site.store, site.store.with_name("kept"))

        def again() -> Cost:
            shutil.rmtree(site.store)
            shutil.copytree(kept, site.store)
            cost, printed = site.cli("resume", "--json")
            assert len(json.loads(printed)["children"]) == children
            return cost

        return again

    plain = resume(1)
    for count in (100, 1000):
        target = "1,000" if count == 1000 else ""
        compare(f"`resume` after {count:,} children", target, plain, resume(count), rounds=3)


def maps(new_site) -> None:
    table(
        "Wide maps",
        """`depute map --json`, 16 at once; each scripted child reads a file and reports. CPU is net
        of a map over one item. Targets at 10,000: 200 MB, and 1.2 times the CPU an item.""",
        *("Items", "Wall s", "CPU ms an item", "Peak MiB"),
    )

    def cost(count: int) -> Cost:
        site = new_site(f"map{count}")
        (items := site.store / "items.txt").write_text("".join(f"{n}\n" for n in range(count)))
        task = "--agent", "explorer", "--prompt", "Play read 1 {item}"
        cost, printed = site.cli("map", *task, "--items", items, "--json")
        assert printed.count("\n") == count
        return cost

    base = typical(cost(1) for _ in range(3))
    for count, rounds in ((1000, 3), (10_000, 1)):
        taken = typical(cost(count) for _ in range(rounds))
        row(count, taken.wall, (taken.cpu - base.cpu) / count * 1000, taken.peak)


def main(folder, model) -> None:
    project = make_repository(folder / "project", 100)

    def new_site(name: str, **settings) -> Site:
        return Site(folder / name, project, model, **settings)

    table(
        "What size adds to a command",
        f"""Whole processes with a scripted model, in turns with the same command on a home folder
        with no agent file or server, one session or one child.
        Medians of {ROUNDS} (`resume`: 3).""",
        *("Command", "Without, ms", "Adds, wall ms", "Adds, CPU ms", "Peak MiB", "Target, ms"),
    )
    for part in (catalogues, journals, resumes, maps):
        part(new_site)


if __name__ == "__main__":
    with scratch() as folder, scripted_model(PLAYS) as model:
        main(folder, model)
