"""Generated projects: source files and agent files."""

import subprocess
import time
from pathlib import Path


def git(root: Path, *arguments) -> str:
    identity = "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout


def file_name(number: int) -> str:
    folder = f"package_{number // 1000}/part_{number // 25 % 40}"
    return f"{folder}/file_{number}.{'ts' if number % 10 == 9 else 'py'}"


def source(number: int) -> str:
    """2 KB in 32 lines."""
    name = "rare_name" if number % 1000 in (0, 9) else "usual_name"
    pair = f"def work_{number}(first, second):".ljust(63) + "\n" + f"    return {name}".ljust(63)
    return f"{pair}\n" * 16


def make_repository(root: Path, files: int) -> Path:
    """One commit of files of 2 KB, 25 to a folder."""
    for number in range(files):
        path = root / file_name(number)
        if number % 25 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(source(number))
    (root / ".gitignore").write_text("*.log\nbuild/\nnode_modules/\n.env\n")
    git(root, "init")
    git(root, "-c", "core.bigFileThreshold=1", "add", ".")  # straight into one pack
    git(root, "commit", "-qm", "Start")
    time.sleep(1.1)  # or git distrusts the files that are as new as its index
    git(root, "status")
    return root


def make_agents(folder: Path, count: int) -> None:
    """Agent files of 5 KB, with front matter as people write it."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        about = f"Use this agent for topic {number}. " + "It reviews, explains and fixes code. " * 6
        fields = f"name: expert-{number}\ndescription: {about}\ntools: Read, Grep, Glob, Bash"
        body = f"## Topic {number}\n" + "Read the code first, and say what you checked.\n" * 100
        (folder / f"expert-{number}.md").write_text(f"---\n{fields}\nmodel: inherit\n---\n{body}")
