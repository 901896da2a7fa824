"""Timing, and the tables that the figures go in."""

import os
import tempfile
import threading
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from subprocess import Popen

import psutil
from msgspec import Struct

MIB = 1 << 20


class Cost(Struct):
    wall: float = 0  # seconds
    cpu: float = 0  # seconds, with those of the programs that it ran
    peak: float = 0  # MiB resident


def typical(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*((c.wall, c.cpu, c.peak) for c in costs), strict=True)))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="depute-bench-") as folder:
        yield Path(folder).resolve()


async def seconds(work: Awaitable) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


def seconds_of(function, *arguments, **options) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


@contextmanager
def _sampling(pid: int) -> Iterator[Cost]:
    """The kernel's own peak is no use: a new process starts with that of its parent."""
    cost, done, process = Cost(), threading.Event(), psutil.Process(pid)

    def sample() -> None:
        with suppress(psutil.Error):
            cost.peak = max(cost.peak, process.memory_info().rss / MIB)

    def keep_sampling() -> None:
        while not done.wait(0.02):
            sample()

    threading.Thread(target=keep_sampling, daemon=True).start()
    start = time.perf_counter()
    try:
        yield cost
    finally:
        cost.wall = time.perf_counter() - start
        done.set()
        sample()


@contextmanager
def watching(pid: int) -> Iterator[Cost]:
    """What a running process spends meanwhile."""
    process = psutil.Process(pid)
    before = sum(process.cpu_times()[:4])
    with _sampling(pid) as cost:
        yield cost
    cost.cpu = sum(process.cpu_times()[:4]) - before


def run_program(command: list, *, status: int = 0, **options) -> tuple[Cost, str]:
    """What a program costs from start to exit, and what it printed."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = Popen(command, stdout=out, stderr=err, **options)
        with _sampling(process.pid) as cost:
            _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
        cost.cpu = usage.ru_utime + usage.ru_stime
        out.seek(0)
        err.seek(0)
        assert process.returncode == status, err.read()[-800:] or out.read()[:800]
        return cost, out.read()


def table(title: str, method: str, *columns: str) -> None:
    print(f"\n### {title}\n\n{' '.join(method.split())}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(_figure, cells)) + " |", flush=True)


def _figure(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.{0 if abs(cell) >= 30 else 1 if abs(cell) >= 3 else 2}f}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
