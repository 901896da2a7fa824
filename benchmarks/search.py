"""Times Read, and Grep and Glob beside ripgrep, on a generated tree or on a folder that you name.

python benchmarks/search.py [--files 50000] [--folder DIR]
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from depute.core.config import Config
from depute.core.grant import Grant
from depute.core.tool import Permit
from depute.policy.judge import Policy
from depute.tools.files import file_tools
from depute.workspace.folder import Folder

CASES = [
    ("Grep", {"pattern": "rare_name"}, ["-n", "rare_name"]),
    ("Grep", {"pattern": r"def \w+_4242\("}, ["-n", r"def \w+_4242\("]),
    ("Grep", {"pattern": "rare.*name"}, ["-n", "rare.*name"]),
    ("Grep", {"pattern": "return"}, ["-n", "return"]),
    ("Grep", {"pattern": "rare_name", "glob": "*.ts"}, ["-n", "-g", "*.ts", "rare_name"]),
    ("Glob", {"pattern": "**/*.py"}, ["--files", "-g", "*.py"]),
    ("Glob", {"pattern": "**/file_4242.*"}, ["--files", "-g", "file_4242.*"]),
    ("Glob", {"pattern": "**/part_7/**"}, ["--files", "-g", "**/part_7/**"]),
]


def source(number: int) -> str:
    """2 KB in 32 lines."""
    name = "rare_name" if number % 1000 == 0 else "usual_name"
    pair = f"def work_{number}(first, second):".ljust(63) + "\n" + f"    return {name}".ljust(63)
    return f"{pair}\n" * 16


def generate(root: Path, files: int) -> None:
    root.mkdir()
    (root / ".gitignore").write_text("*.log\nbuild/\nnode_modules/\n")
    for number in range(files):
        folder = root / f"package_{number // 1000}" / f"part_{number // 25 % 40}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file_{number}.{'py' if number % 10 else 'ts'}").write_text(source(number))


def caller_in(root: Path, scratch: Path, path: str):
    folder = Folder(
        root,
        config=Config(),
        env={"PATH": path},
        home=scratch,
        user_home=None,
        store=scratch,
        hidden_variables=frozenset(),
    )
    tools = {tool.name: tool for tool in file_tools(folder)}
    policy = Policy("ask", (), root=str(root), user_home=None, sandboxed=lambda: True)
    run = SimpleNamespace(grant=Grant(), view=policy.view(Grant()), versions={})

    def call(name: str, arguments: str):
        tool = tools[name]
        return tool.prepare(tool.parse(arguments), run).run(Permit())

    return call


async def milliseconds(work) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def ripgrep(root: Path, arguments: list[str]) -> None:
    argv = ["rg", "--hidden", "--no-require-git", "-g", "!.git", *arguments, "."]
    subprocess.run(argv, cwd=root, stdout=subprocess.PIPE, check=False)


async def main(options: argparse.Namespace, scratch: Path) -> None:
    (scratch / "src").mkdir()
    (scratch / "src/a.py").write_text(source(1))
    call, samples = caller_in(scratch, scratch, ""), []
    for _ in range(20):
        start = time.process_time()
        for _ in range(500):
            await call("Read", '{"file_path": "src/a.py"}')
        samples.append((time.process_time() - start) / 500 * 1e6)
    print(f"Read, 2 KB: {statistics.median(samples):.1f} µs of CPU\n")

    root = (options.folder or scratch / "tree").resolve()
    if not options.folder:
        generate(root, options.files)
    call, alone = caller_in(root, scratch, os.environ["PATH"]), caller_in(root, scratch, "")
    print("| Call | ripgrep, ms | depute, ms | Ratio | With no ripgrep, ms |\n" + "|---" * 5 + "|")
    for name, fields, flags in CASES:
        arguments = json.dumps(fields)
        pairs = [
            (await milliseconds(ripgrep(root, flags)), await milliseconds(call(name, arguments)))
            for _ in range(options.rounds)
        ]
        theirs, ours = map(statistics.median, zip(*pairs, strict=True))
        slow = await milliseconds(alone(name, arguments))
        label = " ".join([name, *(f"`{value}`" for value in fields.values())])
        print(f"| {label} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.2f} | {slow:.0f} |")
        assert (await call(name, arguments)).text == (await alone(name, arguments)).text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args(), Path(scratch).resolve()))
