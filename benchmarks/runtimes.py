"""What an external child costs beyond its program's own time."""

import asyncio
import os
import statistics
import subprocess
import time
from pathlib import Path

import depute
from benchmarks.support.measure import row, scratch, seconds_of, table
from benchmarks.support.projects import make_repository
from depute.core.agent import AgentSpec

ROUNDS = 20
PROGRAM = """#!/bin/sh
cat >/dev/null
echo '{"type":"thread.started","thread_id":"t"}'
echo '{"type":"item.completed","item":{"id":"0","type":"agent_message","text":"Done."}}'
echo '{"type":"turn.completed","usage":{"input_tokens":100,"output_tokens":10}}'
"""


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


async def main(folder: Path) -> None:
    os.environ |= {"DEPUTE_HOME": str(folder / "home"), "CODEX_HOME": str(folder / "codex")}
    (program := folder / "program").write_text(PROGRAM)
    program.chmod(0o755)
    alone = {"input": b"Go", "capture_output": True, "check": True}
    own = statistics.median(seconds_of(subprocess.run, [program], **alone) for _ in range(ROUNDS))
    table(
        "An external child",
        """Wall ms beyond the program's own, which is a shell script that prints Codex's stream at
        once: admission, the sandbox, two scans of the workspace and the journal. The first row's
        first child also pays for the imports. Target: 50.""",
        *("Files", "Child", "A session's first", f"Median of {ROUNDS} more"),
    )
    for files in (100, 5000):
        root = make_repository(folder / str(files), files)
        for mode, label in (("plan", "read-only"), ("edit", "writer")):
            first, *rest = ((t - own) * 1000 for t in await as_a_child(root, program, mode))
            row(files, label, first, statistics.median(rest))


if __name__ == "__main__":
    with scratch() as folder:
        asyncio.run(main(folder))
