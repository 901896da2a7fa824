"""A tour of the real harness on a throwaway copy of a sample project, with scripted replies."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from depute.cli.progress import Progress
from depute.sdk.session import Session

HERE = Path(__file__).parent
TASK = "Discounts come out wrong at checkout. Find out why, and fix it."
LESSONS = """
The receipts come from the harness, not the model. They caught a citation of a line
that was never read, a read-only agent's attempt to write, and a claim of passing tests
with no tool call behind it.

With a real model, in a project of yours: depute run "Explain this project"
"""


def configure(parser: argparse.ArgumentParser) -> None:
    pass


async def main(args: argparse.Namespace) -> int:
    print("The model's replies are scripted. The tools, grants, journal and receipts are real.")
    print(f"\n> {TASK}\n", flush=True)
    progress = Progress(quiet=False, hints=False)
    with tempfile.TemporaryDirectory(prefix="depute-demo-") as folder, progress:
        workspace = shutil.copytree(HERE / "sample", Path(folder, "shop"))
        async with Session(
            workspace,
            model=f"script/{HERE / 'replies.toml'}",
            mode="edit",
            env={"PATH": os.environ.get("PATH", os.defpath)},
            home=Path(folder, "home"),
            notify=lambda text: None,  # the tour runs no command, so it needs no sandbox
        ) as session:
            session.subscribe(progress.hear)
            report = await session.run(TASK)
        with progress.aside(sys.stdout):
            print(f"\n{report.text}\n", flush=True)
    print(LESSONS, end="")
    return int(report.status != "completed")
