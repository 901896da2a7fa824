"""What the sandbox adds to a command: python benchmarks/sandbox.py [--files N] [--runs N]

Before each command a secret file is created in another folder, and the command checks that it
cannot read it. The comparison is the same command through the same shell with no sandbox.
"""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from depute.core.config import Config, Sandbox
from depute.core.grant import Grant
from depute.policy.paths import Roots
from depute.policy.view import PathView
from depute.workspace.sandbox import sandbox_problem
from depute.workspace.shell import Shell


def make_repository(root: Path, files: int) -> list[Path]:
    folders = [root / f"package{n // 50}" / f"module{n}" for n in range(max(files // 10, 1))]
    for folder in folders:
        folder.mkdir(parents=True)
        for n in range(10):
            (folder / f"file{n}.py").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)
    return folders


async def measure(scratch: Path, files: int, runs: int) -> None:
    root, home = scratch / "project", scratch / "depute"
    folders = make_repository(root, files)
    (root / ".env").write_text("KEY=1\n")
    view = PathView(Grant(), Roots(str(root), str(Path.home())))
    bare, boxed = (
        Shell(
            root,
            config=Config(sandbox=Sandbox(kind=kind)),
            env=os.environ,
            home=home,
            user_home=Path.home(),
            store=home / "session",
            hidden_variables=frozenset(),
        )
        for kind in ("external", "auto")
    )

    async def timed(shell: Shell, secret: Path, read_only: bool = False) -> float:
        command = f": < {secret}"
        start = time.perf_counter()
        done = await shell.run(command, owner="a", view=view, read_only=read_only, timeout=60)
        took = (time.perf_counter() - start) * 1000
        assert ("Permission denied" in done.output) == (shell is boxed), done
        return took

    print(f"{files:,} files; first command {await timed(boxed, root / '.env'):.0f} ms")
    times: dict[str, list[float]] = {}
    for run in range(runs):
        secret = folders[run * 97 % len(folders)] / "new.key"
        secret.write_text("new\n")
        times.setdefault("after a new secret", []).append(await timed(boxed, secret))
        times.setdefault("writing", []).append(await timed(boxed, secret))
        times.setdefault("observing", []).append(await timed(boxed, secret, read_only=True))
        times.setdefault("none", []).append(await timed(bare, secret))
        secret.unlink()
    await boxed.release("a")
    base = median(times.pop("none"))
    print(f"no sandbox: {base:.1f} ms (medians of {runs})")
    for name, samples in times.items():
        print(f"{name}: +{median(samples) - base:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=40)
    args = parser.parse_args()
    if problem := sandbox_problem(Sandbox(), os.environ):
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch).resolve(), args.files, args.runs))
