"""Grep and Glob beside ripgrep."""

import asyncio
import json
import subprocess
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from benchmarks.repository import open_folder, view_of
from benchmarks.support.measure import row, seconds, seconds_of, table
from depute.core.grant import Grant
from depute.core.tool import Permit
from depute.tools.files import file_tools

ROUNDS = 3
CASES = [
    ("Grep", {"pattern": "rare_name"}, ["-n", "rare_name"]),
    ("Grep", {"pattern": r"def \w+_4242\("}, ["-n", r"def \w+_4242\("]),
    ("Grep", {"pattern": "return"}, ["-n", "return"]),
    ("Grep", {"pattern": "rare_name", "glob": "*.ts"}, ["-n", "-g", "*.ts", "rare_name"]),
    ("Glob", {"pattern": "**/*.py"}, ["--files", "-g", "*.py"]),
    ("Glob", {"pattern": "**/file_4242.*"}, ["--files", "-g", "file_4242.*"]),
    ("Glob", {"pattern": "**/part_7/**"}, ["--files", "-g", "**/part_7/**"]),
]


def caller_in(root: Path, **env: str):
    tools = {tool.name: tool for tool in file_tools(open_folder(root, "search", **env))}
    run = SimpleNamespace(grant=Grant(), view=view_of(root), versions={})

    def call(name: str, fields: dict):
        tool = tools[name]
        return tool.prepare(tool.parse(json.dumps(fields)), run).run(Permit())

    return call


def ripgrep(root: Path, flags: list[str]) -> None:
    command = ["rg", "--hidden", "--no-require-git", "-g", "!.git", *flags, "."]
    subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=False)


async def measure(roots: dict[int, Path]) -> None:
    table(
        "Grep and Glob",
        f"Wall time on files of 2 KB, in turns with ripgrep; medians of {ROUNDS}. Target ratio: 2.",
        *("Files", "Call", "ripgrep, ms", "depute, ms", "Ratio", "With no ripgrep, ms"),
    )
    for files, root in roots.items():
        call, alone = caller_in(root), caller_in(root, PATH="")
        for name, fields, flags in CASES:
            expected = await call(name, fields)
            pairs = [
                (seconds_of(ripgrep, root, flags), await seconds(call(name, fields)))
                for _ in range(ROUNDS)
            ]
            theirs, ours = map(median, zip(*pairs, strict=True))
            slow = await seconds(found := asyncio.ensure_future(alone(name, fields)))
            assert found.result().text == expected.text and not expected.is_error
            label = " ".join([name, *(f"`{value}`" for value in fields.values())])
            row(files, label, theirs * 1000, ours * 1000, ours / theirs, slow * 1000)
