import argparse
import asyncio

from benchmarks import repository
from benchmarks.repository import receipts, sandbox, search, worktrees
from benchmarks.support.measure import scratch
from benchmarks.support.projects import make_repository

parser = argparse.ArgumentParser(description=repository.__doc__)
parser.add_argument("--files", type=int, nargs="+", default=[5000, 50_000])
sizes = parser.parse_args().files
with scratch() as folder:
    roots = {files: make_repository(folder / str(files), files) for files in sizes}
    for part in (search, sandbox, receipts, worktrees):
        asyncio.run(part.measure(roots))
