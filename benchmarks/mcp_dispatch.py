"""What a dispatch over MCP costs beyond one through the SDK, on a scripted model."""

import asyncio
import sys
from statistics import median

from mcp import Client, StdioServerParameters

from benchmarks.support.measure import row, scratch, table
from benchmarks.support.model import scripted_model
from benchmarks.support.plays import PLAYS
from benchmarks.support.projects import make_repository
from benchmarks.support.site import Site

ROUNDS = 300
TASK = {"subagent_type": "explorer", "prompt": "Play read 1"}


async def measure(site: Site, era: str) -> None:
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "depute", "mcp"], cwd=site.project, env=site.env
    )
    direct, bridged, clock = [], [], asyncio.get_running_loop().time
    async with site.session() as session, Client(server, mode=era) as client:
        for _ in range(ROUNDS):  # in turns, so that both meet the same noise
            start = clock()
            report = await session.dispatch(**TASK)
            middle = clock()
            result = await client.call_tool("dispatch", TASK)
            bridged.append(clock() - middle)
            direct.append(middle - start)
            assert report.status == result.structured_content["status"] == "completed"
        sdk, mcp = median(direct) * 1000, median(bridged) * 1000
        row(client.protocol_version, sdk, mcp, mcp - sdk)


if __name__ == "__main__":
    table(
        "A dispatch over MCP",
        f"Median wall ms of {ROUNDS}. The scripted child reads one file. Target: adds under 10.",
        *("Protocol", "SDK", "MCP", "Adds"),
    )
    with scratch() as folder, scripted_model(PLAYS) as model:
        site = Site(folder / "home", make_repository(folder / "project", 100), model)
        for era in ("legacy", "auto"):
            asyncio.run(measure(site, era))
