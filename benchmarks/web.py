"""The console's speed, against a real `depute serve` with a scripted model.

python -m benchmarks.web [pages] [viewers] [frames]    (frames needs chromium on PATH)
"""

import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from benchmarks.support.measure import row, table
from benchmarks.support.past import fill_journal
from depute.web.accounts import Accounts

SESSIONS, RUNS_EACH, CHILDREN, VIEWERS = 10_000, 10, 1000, 100
SCRIPT = """
[[conversation]]
task = "^Go"
reply = [
  {{ calls = [{{ tool = "AgentMap", subagent_type = "explorer", prompt = "Read {{item}}", \
items = {items} }}] }},
  {{ text = "Done" }},
]
[[conversation]]
reply = [
  {{ delay = {delay}, calls = [{{ tool = "Read", file_path = "a.py" }}] }},
  {{ delay = {delay}, text = "It is at a.py:1." }},
]
"""
FRAMES = """async () => {
  const gaps = [];
  const tree = document.querySelector(".long-list");
  for (let last = await new Promise(requestAnimationFrame); !document.querySelector(".prose"); ) {
    const now = await new Promise(requestAnimationFrame);
    tree.scrollTop += 30;
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


@asynccontextmanager
async def serve(folder: Path, delay: float = 0) -> AsyncIterator[tuple[str, str]]:
    """Gives the server's address and an admin's token."""
    (project := folder / "project").mkdir(exist_ok=True)
    (project / "a.py").write_text("x = 1\n" * 50)
    items = [str(number) for number in range(CHILDREN)]
    (project / "replies.toml").write_text(SCRIPT.format(items=items, delay=delay))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "depute", "serve", "--port=0", "--model=script/replies.toml"),
        *(f"--max-agents={CHILDREN}", "--max-parallel=100"),
        cwd=project,
        env={"PATH": os.environ["PATH"], "HOME": str(folder)},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        await process.stdout.readline()
        yield (await process.stdout.readline()).decode().split()[-1].split("/#token=")
    finally:
        process.terminate()
        await process.wait()


def client(address: str, token: str) -> aiohttp.ClientSession:
    headers, connector = {"authorization": f"Bearer {token}"}, aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(address, headers=headers, connector=connector)


async def pages(folder: Path) -> None:
    await fill_journal(folder / ".depute", SESSIONS, RUNS_EACH)
    user = Accounts(folder / ".depute").add("user7", ["view-agents", "run"])
    routes = """sessions?limit=50 sessions?limit=50&offset=900 sessions?limit=50&search=function77
        sessions?limit=50&search=nowhere sessions/s7 runs/s7 runs/s7/events runs/s7/transcript
        runs/s7/diff dashboard log?limit=20 log?kind=approved agents explain/explorer choices"""
    method = f"Median ms of 7, with {SESSIONS * RUNS_EACH:,} stored runs. Target: 100."
    table("The console's data", method, "`GET /api/…`", "Admin", "User")
    async with serve(folder) as (address, admin):
        for route in routes.split():
            times = [await median_ms(address, token, route) for token in (admin, user)]
            row(f"`{route}`", *map(round, times))


async def median_ms(address: str, token: str, route: str) -> float:
    times = []
    async with client(address, token) as http:
        for _ in range(7):
            start = time.perf_counter()
            await (await http.get(f"/api/{route}", raise_for_status=True)).read()
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


async def run_seconds(http: aiohttp.ClientSession, viewers: int) -> float:
    """By the journal's own times."""

    async def watch() -> None:
        async with http.get(f"/api/runs/{session}/events") as stream:
            async for _ in stream.content.iter_any():
                pass

    session = (await (await http.post("/api/sessions", json={"prompt": "Go"})).json())["id"]
    await asyncio.gather(*(watch() for _ in range(viewers)))
    while (run := await (await http.get(f"/api/sessions/{session}")).json())["status"] == "running":
        await asyncio.sleep(0.5)
    assert (run["status"], run["agents"]) == ("completed", CHILDREN), run
    return (await (await http.get(f"/api/runs/{session}/tree?limit=1")).json())["runs"][0][
        "seconds"
    ]


async def viewers(folder: Path) -> None:
    table(
        "Viewers",
        f"Median s of 9 runs of {CHILDREN:,} scripted children. Target: under 20% slower.",
        *("A reply takes", "Unwatched", f"{VIEWERS} viewers", "Slower by"),
    )
    for delay in (0, 0.2):
        async with serve(folder, delay) as server, client(*server) as http:
            pairs = [[await run_seconds(http, each) for each in (0, VIEWERS)] for _ in range(9)]
        alone, watched = map(statistics.median, zip(*pairs, strict=True))
        row(f"{delay} s", alone, watched, f"{watched / alone - 1:.0%}")


async def frames(folder: Path) -> None:
    from playwright.async_api import async_playwright

    async with serve(folder, 0.3) as (address, token), async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        await page.goto(f"{address}/#token={token}")
        await page.get_by_label("Describe a task").fill("Go")
        await page.keyboard.press("Enter")
        await page.locator(".tree-row").first.wait_for()
        gaps = await page.evaluate(FRAMES)
    cuts = statistics.quantiles(gaps, n=20)
    print(
        f"\nScrolling a live tree of {CHILDREN:,} in Chromium, {len(gaps)} frames took a median of "
        f"{cuts[9]:.0f} ms, {cuts[18]:.0f} ms at 95% and {max(gaps):.0f} ms at worst."
    )


if __name__ == "__main__":
    for part in (pages, viewers, frames):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                asyncio.run(part(Path(scratch)))
