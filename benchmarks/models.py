"""The three model protocols with token-by-token streams, and the rate gate."""

import asyncio
import time

from benchmarks.support.measure import row, scratch, table, typical
from benchmarks.support.model import scripted_model
from benchmarks.support.plays import PLAYS
from benchmarks.support.projects import make_repository
from benchmarks.support.protocols import PATHS
from benchmarks.support.site import Site

CHILDREN, GAP = 8, 0.001
SLOTS, CROWD, LATENCY = 5, 200, 0.05


def streams(folder, project) -> None:
    table(
        "Streaming, by protocol",
        f"""`depute map --events` over {CHILDREN} items. A scripted server writes each token on its
        own, {GAP * 1000:g} ms apart, half as text and half as a call's arguments. CPU is net of
        a run with 2 tokens.""",
        "Protocol",
        *("CPU µs a token, 300 a child", "3,000 a child", "Peak MiB", "Wall s (ideal 3)"),
    )
    (items := folder / "items.txt").write_text("".join(f"{n}\n" for n in range(CHILDREN)))
    with scripted_model(PLAYS, gap=GAP) as model:
        for protocol in PATHS:
            site = Site(folder / protocol, project, model, f"{protocol}/scripted")

            def cost(tokens: int, rounds: int, site=site):
                task = "--agent", "default", "--prompt", f"Play talk {tokens} {{item}}"
                runs = (site.cli("map", *task, "--items", items, "--events") for _ in range(rounds))
                return typical(cost for cost, _ in runs)

            base, usual, large = cost(2, 3), cost(300, 3), cost(3000, 1)
            each = (
                (c.cpu - base.cpu) * 1e6 / CHILDREN / n for c, n in ((usual, 300), (large, 3000))
            )
            row(protocol, *each, large.peak, large.wall - base.wall)


async def crowd(site: Site) -> float:
    async with site.session(max_parallel=CROWD) as session:
        await session.dispatch("explorer", "Play read 0")
        start = time.perf_counter()
        reports = [r async for r in session.map("explorer", "Play read 1 {item}", range(CROWD))]
        assert {report.status for report in reports} == {"completed"}
        return time.perf_counter() - start


def rate_gate(folder, project) -> None:
    table(
        "The rate gate",
        f"""{CROWD} children at once make 2 requests each. A scripted server takes
        {LATENCY * 1000:g} ms for each, and answers HTTP 429 past {SLOTS} at once.
        All must complete.""",
        *("Ideal s", "Wall s", "Ratio (target 1.3)", "Refusals"),
    )
    with scripted_model(PLAYS, slots=SLOTS, first_token=LATENCY) as model:
        wall = asyncio.run(crowd(Site(folder / "gate", project, model)))
        ideal = CROWD * 2 / SLOTS * LATENCY
        row(ideal, wall, wall / ideal, model.counts()["faults"])


if __name__ == "__main__":
    with scratch() as folder:
        project = make_repository(folder / "project", 100)
        streams(folder, project)
        rate_gate(folder, project)
