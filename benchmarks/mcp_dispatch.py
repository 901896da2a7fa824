"""What a dispatch over MCP costs beyond one through the SDK, on a scripted model.

python benchmarks/mcp_dispatch.py
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from mcp import Client, StdioServerParameters

import depute

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.scripted import ScriptedModel, call

ROUNDS = 300
TASK = {"subagent_type": "explorer", "prompt": "Find it"}


async def measure(project: str, env: dict[str, str], era: str) -> None:
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "depute", "mcp"], cwd=project, env=env
    )
    direct, bridged = [], []
    async with depute.Session(project, env=env) as session, Client(server, mode=era) as client:
        for _ in range(ROUNDS):  # in turns, so that both meet the same noise
            start = time.perf_counter()
            report = await session.dispatch(**TASK)
            middle = time.perf_counter()
            result = await client.call_tool("dispatch", TASK)
            bridged.append(time.perf_counter() - middle)
            direct.append(middle - start)
            assert report.status == result.structured_content["status"] == "completed"
        protocol = client.protocol_version
    sdk, mcp = median(direct) * 1e3, median(bridged) * 1e3
    print(f"protocol {protocol}: SDK {sdk:.1f} ms, MCP {mcp:.1f} ms, beyond {mcp - sdk:.1f} ms")


async def main() -> None:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as project:
        Path(project, "a.py").write_text("x = 1\n")
        async with ScriptedModel() as model:
            model.on("Find", call("Read", file_path="a.py"), "It is at a.py:1")
            env = {"HOME": home, "PATH": os.environ["PATH"], "DEPUTE_MODEL": "openai/scripted"}
            env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "scripted"}
            for era in ("legacy", "auto"):
                await measure(project, env, era)


if __name__ == "__main__":
    asyncio.run(main())
