"""What an external child costs beyond its program's own time.

python benchmarks/runtimes.py

The program is a shell script that prints Codex's stream at once, so that nearly all that is left is
depute's: admission, the sandbox, the two scans of the workspace, the journal and the report.
"""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import depute
from depute.core.agent import AgentSpec

ROUNDS = 20
PROGRAM = """#!/bin/sh
cat >/dev/null
echo '{"type":"thread.started","thread_id":"t"}'
echo '{"type":"item.completed","item":{"id":"0","type":"agent_message","text":"Done."}}'
echo '{"type":"turn.completed","usage":{"input_tokens":100,"output_tokens":10}}'
"""


def make_repository(root: Path, files: int) -> None:
    for number in range(files):
        (folder := root / f"part{number // 50}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"number = {number}\n")
    identity = "-c user.name=bench -c user.email=bench@example.com"
    subprocess.run(
        f"git init -q; git add -A; git {identity} commit -qm all", shell=True, cwd=root, check=True
    )


def alone(program: Path) -> float:
    start = time.perf_counter()
    subprocess.run([program], input=b"Go", capture_output=True, check=True)
    return time.perf_counter() - start


async def as_a_child(root: Path, program: Path, mode: str) -> list[float]:
    agent = AgentSpec("outsider", "Bench", "Work.", runtime="codex", command=(str(program),))
    times = []
    async with depute.Session(root, mode=mode, model="ollama/unused", agents=[agent]) as session:
        for _ in range(ROUNDS + 1):
            start = time.perf_counter()
            report = await session.dispatch("outsider", "Go")
            times.append(time.perf_counter() - start)
            assert report.status == "completed", report.error
    return times


async def main(scratch: Path) -> None:
    os.environ |= {"DEPUTE_HOME": str(scratch / "home"), "CODEX_HOME": str(scratch / "codex")}
    (program := scratch / "program").write_text(PROGRAM)
    program.chmod(0o755)
    own = statistics.median(alone(program) for _ in range(ROUNDS))
    print(f"| Files | Child | First of a session, ms | Median of {ROUNDS} more, ms |")
    print("|---|---|---|---|")
    for files in (100, 5000):
        make_repository(root := scratch / str(files), files)
        await asyncio.sleep(2)  # git reads again every file that changed in the last second
        for mode, label in (("plan", "read-only"), ("edit", "writer")):
            first, *rest = ((t - own) * 1000 for t in await as_a_child(root, program, mode))
            print(f"| {files:,} | {label} | {first:.0f} | {statistics.median(rest):.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder).resolve()))
