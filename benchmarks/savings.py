"""What delegating saves and costs, by scripted replay on a real repository."""

import argparse
import asyncio
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import depute
from benchmarks.support.measure import row, scratch, table
from benchmarks.support.model import scripted_model
from benchmarks.support.protocols import TOKEN, Say, call, words
from benchmarks.support.site import Site

AREAS, FILES = 8, 4  # folders that a question covers, and files read in each
NOTES, BRIEF, REPORT, ANSWER = 300, 80, 120, 200  # tokens
LARGEST = 12_000  # bytes, so that one agent alone needs no compaction
LATER_TURNS = 20
SPEED, FIRST_TOKEN, READING = 80, 0.6, 10_000  # tokens a second out, seconds, tokens a second in
CACHED, OUTPUT = 0.1, 5  # prices, against an uncached input token's

Script = dict[str, list[Say]]  # each agent's replies by the name of its play; the top one is main


def together(replies) -> Say:
    return sum(replies, Say())


def areas_of(root: Path) -> dict[str, list[str]]:
    """The folders with the most Python, and the largest files of a usual size in each."""
    sizes = defaultdict(list)
    for path in sorted(root.rglob("*.py")):
        name = path.relative_to(root)
        if (size := path.stat().st_size) < LARGEST and not any(p[0] == "." for p in name.parts):
            sizes[str(name.parent)].append((size, str(name)))
    folders = sorted(sizes, key=lambda folder: -sum(size for size, _ in sizes[folder]))[:AREAS]
    if len(folders) < AREAS:
        raise SystemExit(f"{root} has fewer than {AREAS} folders of Python.")
    return {folder: [name for _, name in sorted(sizes[folder])[-FILES:]] for folder in folders}


def search(folder: str) -> Say:
    return call("Grep", pattern="^class ", path=folder)


def read(names: list[str]) -> Say:
    return together(call("Read", file_path=name) for name in names)


def delegate(count: int, **how) -> Say:
    briefs = (f"Play child{number}\n{words(BRIEF).text}" for number in range(count))
    return together(call("Agent", subagent_type="explorer", prompt=b, **how) for b in briefs)


def children(replies: list[list[Say]]) -> Script:
    """Each ends with its notes on what it read, and a report."""
    return {f"child{n}": [*own, words(NOTES + REPORT)] for n, own in enumerate(replies)}


def survey(areas: dict[str, list[str]]) -> dict[str, Script]:
    steps = [[search(folder), read(names)] for folder, names in areas.items()]
    in_turn = [
        reply
        for number, (searching, reading) in enumerate(steps)
        for reply in (words(NOTES * bool(number)) + searching, reading)
    ]
    batched = [*map(together, zip(*steps, strict=True))]
    prompt = f"Play child{{item}}\n{words(BRIEF).text}"
    mapped = call("AgentMap", subagent_type="explorer", prompt=prompt, items=[*range(AREAS)])
    return {
        "alone, folder by folder": {"main": [*in_turn, words(NOTES + ANSWER)]},
        "alone, calls batched": {"main": [*batched, words(NOTES * AREAS + ANSWER)]},
        f"{AREAS} explorers": {"main": [delegate(AREAS), words(ANSWER)], **children(steps)},
        "`AgentMap`": {"main": [mapped, words(ANSWER)], **children(steps)},
        f"{AREAS} forks": {"main": [delegate(AREAS, fork=True), words(ANSWER)], **children(steps)},
    }


def second_opinions(areas: dict[str, list[str]]) -> dict[str, Script]:
    reading = read([name for names in list(areas.values())[:2] for name in names])
    return {
        "alone": {"main": [reading, words(NOTES * 4 + ANSWER)]},
        "4 explorers, which read them again": {
            "main": [reading, delegate(4), words(ANSWER)],
            **children([[reading]] * 4),
        },
        "4 forks": {
            "main": [reading, delegate(4, fork=True), words(ANSWER)],
            **children([[]] * 4),
        },
    }


def look_up(areas: dict[str, list[str]]) -> dict[str, Script]:
    searching, short = search(next(iter(areas))), words(40)
    return {
        "alone": {"main": [searching, short]},
        "1 explorer": {"main": [delegate(1), short], "child0": [searching, short]},
    }


JOBS = {
    f"Survey {AREAS} folders": survey,
    f"Judge {2 * FILES} files, already read, 4 ways": second_opinions,
    "Answer with one Grep": look_up,
}


def reply(replies: list[Say], turn: int) -> Say:
    return replies[turn]


async def replay(folder: Path, project: Path, script: Script, model) -> list:
    site = Site(folder, project, model)
    async with site.session(mode="plan") as session:
        start = time.perf_counter()
        report = await session.run("Play main")
        wall = time.perf_counter() - start
    runs, counts = list(report.walk()), model.counts()
    assert len(runs) == len(script) and all(run.status == "completed" for run in runs), report
    assert counts["requests"] == sum(map(len, script.values()))
    context, uncached, sent = (counts[key] for key in ("context of main", "uncached", "sent"))
    cost = (uncached + (sent - uncached) * CACHED) / TOKEN + counts["tokens"] * OUTPUT
    later = context / TOKEN * CACHED * LATER_TURNS
    return [context / 1000, uncached / 1000, counts["tokens"], wall, cost, cost + later]


async def main(folder: Path, repository: Path) -> None:
    ignore = shutil.ignore_patterns(".*", "node_modules", "__pycache__")
    project = shutil.copytree(repository, folder / "project", symlinks=True, ignore=ignore)
    areas = areas_of(project)
    scripts = {(job, way): s for job, ways in JOBS.items() for way, s in ways(areas).items()}
    manner = {"gap": 1 / SPEED, "first_token": FIRST_TOKEN, "reading": 1 / READING, "cache": True}
    with ExitStack() as servers:
        replays = []
        for number, script in enumerate(scripts.values()):  # they mostly wait, so all run at once
            plays = {name: partial(reply, replies) for name, replies in script.items()}
            model = servers.enter_context(scripted_model(plays, **manner))
            replays.append(replay(folder / f"home{number}", project, script, model))
        results = await asyncio.gather(*replays)
    table(
        "What delegating saves, and what it costs",
        f"""A scripted replay on {repository.name}: depute and its tools are real, the model's
        choices are fixed, and the quality of answers is not measured. Whoever studies a folder (a
        Grep and {FILES} Reads) or judges writes {NOTES} tokens of notes; a brief is {BRIEF} tokens
        and a report {REPORT}. The server writes {SPEED} tokens a second after {FIRST_TOKEN} s,
        reads {READING:,} uncached tokens a second, and keeps a prefix cache. Cost is against the
        job's first row, with cached input at {CACHED} and output at {OUTPUT} times the input price,
        on one model.
        The last column adds the parent's context, cached, {LATER_TURNS} more times.""",
        *("Job", "Done by", "Parent's context KB", "Uncached KB", "Output tokens", "Wall s"),
        *("Cost", f"Cost, {LATER_TURNS} turns on"),
    )
    firsts: dict[str, list] = {}
    for (job, way), result in zip(scripts, results, strict=True):
        first = firsts.setdefault(job, result)
        costs = (f"{result[at] / first[at]:.2f}" for at in (4, 5))
        row(job if first is result else "", way, *result[:4], *costs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--repository",
        type=Path,
        default=Path(depute.__file__).parent,
        help="a folder of Python code, which is copied (default: depute's own)",
    )
    repository = parser.parse_args().repository.resolve()
    with scratch() as folder:
        asyncio.run(main(folder, repository))
