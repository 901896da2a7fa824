"""Each feature through the CLI, SDK, HTTP API and MCP, at a usual size and at ten times it."""

import asyncio
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from benchmarks.support.faces import FACES
from benchmarks.support.measure import Cost, row, scratch, table
from benchmarks.support.model import scripted_model
from benchmarks.support.past import fill_journal
from benchmarks.support.plays import PLAYS
from benchmarks.support.projects import git, make_agents, make_repository
from benchmarks.support.site import Site


class Feature(Struct):
    label: str
    usual: int
    play: Callable[[int], str]
    agent: str = "lead"
    parallel: int = 16
    files: Callable[[int], int] = lambda size: 100
    prepare: Callable[[Site, int], object] = lambda site, size: None


FEATURES = {
    "long": Feature("turns of one child, each a Read", 100, "read {}".format, "explorer"),
    "wide": Feature("children at once, 3 Reads each", 100, "fan {}".format, parallel=1000),
    "nested": Feature(
        "leaves or so, three levels down", 50, lambda size: f"fan {round(size**0.5)} 2"
    ),
    "map": Feature("items of an `AgentMap`", 100, "spread {}".format),
    "commands": Feature("sandboxed commands that write", 5, "command {}".format, "general"),
    "writers": Feature("checked writers in worktrees", 3, "writers {}".format),
    "catalogue": Feature(
        "agent files, and one child",
        100,
        lambda size: "fan 1",
        prepare=lambda site, size: make_agents(site.store / "agents", size),
    ),
    "journal": Feature(
        "stored sessions, and one child",
        1000,
        lambda size: "fan 1",
        prepare=lambda site, size: asyncio.run(fill_journal(site.store, size)),
    ),
    "search": Feature(
        "files, one Grep and one Glob", 5000, lambda size: "search", "explorer", files=int
    ),
}


def walk(report: dict) -> Iterator[dict]:
    yield report
    for child in report["children"]:
        yield from walk(child)


def through(face, site: Site, agent: str, play: str) -> Cost:
    with face(site) as dispatch:
        dispatch("explorer", "Play read 1")
        cost, report = dispatch(agent, f"Play {play}")
    for each in walk(report):
        assert each.get("status") == "completed" and not each["receipt"]["denied"], each
    assert report["children"] or agent != "lead", report
    shutil.rmtree(site.project / "made", ignore_errors=True)
    git(site.project, "clean", "-fq")
    return cost


def main(folder: Path, names: list[str]) -> None:
    table(
        "Features through each face",
        """One dispatch after a small one, with a scripted model that answers at once. Cells are
        wall s / CPU s / peak MiB of depute's process. Only the CLI's include start-up.""",
        "Job",
        *FACES,
    )
    with scripted_model(PLAYS) as model:
        for name in names:
            feature = FEATURES[name]
            for size in (feature.usual, feature.usual * 10):
                if not (project := folder / f"project{feature.files(size)}").exists():
                    make_repository(project, feature.files(size))
                limits = {"max_parallel": feature.parallel}
                site = Site(folder / f"{name}{size}", project, model, limits=limits)
                feature.prepare(site, size)
                costs = [
                    through(f, site, feature.agent, feature.play(size)) for f in FACES.values()
                ]
                cells = (f"{c.wall:.2f} / {c.cpu:.2f} / {c.peak:.0f}" for c in costs)
                row(f"{size:,} {feature.label}", *cells)


if __name__ == "__main__":
    with scratch() as folder:
        main(folder, sys.argv[1:] or list(FEATURES))
