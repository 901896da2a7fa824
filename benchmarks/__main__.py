"""Runs benchmarks one after another, and prints Markdown tables.

Each is also a program, whose options `python -m benchmarks.NAME --help` lists if it has any.
"""

import argparse
import os
import platform
import subprocess
import sys
import time

import psutil

USUAL = {
    "features": "each feature through the CLI, SDK, HTTP API and MCP, at two sizes",
    "models": "token-by-token streams on three protocols, and the rate gate",
    "scale": "big catalogues, journals, resumes and maps",
    "gate": "the permission gate",
    "repository": "search, the sandbox, receipts and worktrees at 5,000 and 50,000 files",
    "runtimes": "an external CLI as a child",
    "mcp_dispatch": "a dispatch over MCP beside one through the SDK",
    "tui": "the terminal UI",
    "web": "the console (needs chromium)",
    "savings": "what delegating saves and costs, by scripted replay",
}
ON_REQUEST = {
    "remote": "remote workers (starts its own PostgreSQL and Temporal)",
    "soak": "20,000 children with provider faults",
}


def main() -> None:
    listing = [
        f"{heading}:\n" + "".join(f"  {name:14}{about}\n" for name, about in names.items())
        for heading, names in (("by default", USUAL), ("only by name", ON_REQUEST))
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--repository", metavar="DIR", help="the Python code that savings reads")
    args = parser.parse_args()
    if unknown := set(args.names) - {*USUAL, *ON_REQUEST}:
        parser.error(f"there is no benchmark {min(unknown)}")

    print(
        f"{time.strftime('%Y-%m-%d')}; {os.cpu_count()} CPUs, "
        f"{psutil.virtual_memory().total >> 30} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; load {os.getloadavg()[0]:.1f} at the start.",
        flush=True,
    )
    failed = []
    for name in args.names or USUAL:
        options = ["--repository", args.repository] if name == "savings" and args.repository else []
        start = time.perf_counter()
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
            failed.append(name)
        print(f"({name}: {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
