"""Remote workers, with a scripted model, on a PostgreSQL and a Temporal of their own."""

import argparse
import asyncio
import os
import signal
import time
from collections import defaultdict
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import product
from pathlib import Path
from statistics import median

import psutil

import depute
from benchmarks.support.measure import row, scratch, seconds, table
from depute.core import events as ev
from depute.core.config import Limits
from depute.journal.postgres import PostgresStore
from depute.journal.shared import SharedJournal
from depute.runtimes.remote.purse import SharedPurse
from tests.support.fleet import Fleet, said, stored, until
from tests.support.folders import commit
from tests.support.stack import new_stack, sql

PROCESSES = ("caller", "worker", "PostgreSQL", "Temporal")
READ = '[[conversation.reply]]\ncalls = [{ tool = "Read", file_path = "f1.py" }]\n'
SCRIPT = f"""
[[conversation]]
task = '^Read'
{READ}
[[conversation.reply]]
text = "Done"
[[conversation]]
task = '^Write (?P<name>\\w+)'
[[conversation.reply]]
calls = [{{ tool = "Write", file_path = "{{name}}.txt", content = "new" }}]
[[conversation.reply]]
text = "Done"
[[conversation]]
task = '^Long'
{READ * 21}
[[conversation.reply]]
text = "Done"
[[conversation]]
task = '^Slow'
{READ}delay = 2
[[conversation.reply]]
text = "Done"
delay = 2
[[conversation]]
task = '^Wait'
{READ}
[[conversation.reply]]
text = "Done"
delay = 3600
"""


class Bench:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.project = stack, folder, folder / "project"
        self.project.mkdir()
        (self.project / "replies.toml").write_text(SCRIPT)
        commit(self.project, "for n in $(seq 100); do seq 400 >f$n.py; done")

    def session(self, remote=True, **arguments):
        settings = {"remote": {"queue": os.environ["TEST_QUEUE"]}}
        env = {k: v for k, v in os.environ.items() if remote or k != "DEPUTE_DATABASE_URL"}
        return depute.Session(
            self.project,
            **{"model": "script/replies.toml", "mode": "edit", "max_agents": 10**6, **arguments},
            remote=remote,
            settings=settings,
            env=env,
            max_tokens=10**12,
            notify=lambda text: None,
        )

    @asynccontextmanager
    async def workers(self, number, slots):
        os.environ["TEST_QUEUE"] = queue = os.urandom(4).hex()
        (folder := self.folder / queue).mkdir()
        async with aclosing(Fleet(folder)) as fleet:
            for name in range(number):
                await fleet.start(f"w{name}", "--slots", str(slots))
            yield fleet.workers

    def processes(self, workers):
        """In the order of PROCESSES."""
        data = Path(self.stack.variables["STACK_DATA"])
        postgres, temporal = (
            psutil.Process(int((data / name).read_text().split()[0]))
            for name in ("postgres/db/postmaster.pid", "temporal.pid")
        )
        ours = [psutil.Process(worker.pid) for worker in workers]
        return [psutil.Process()], ours, [postgres, *postgres.children()], [temporal]

    def use(self, workers):
        """Milliseconds of CPU for each of PROCESSES, and what the database has done."""
        query = """SELECT pg_current_xact_id()::text::bigint, pg_current_wal_lsn() - '0/0',
            pg_database_size(current_database())"""
        ((writes, log, size),) = sql(os.environ["DEPUTE_DATABASE_URL"], query)
        cpu = [1000 * sum(map(cpu_seconds, each)) for each in self.processes(workers)]
        return [*cpu, writes, int(log) / 1000, size / 1000]

    def resident(self, workers):
        """KiB. PostgreSQL is left out, since its processes share their memory."""
        caller, ours, _, temporal = self.processes(workers)
        return [sum(p.memory_info().rss for p in each) / 1024 for each in (caller, ours, temporal)]


def cpu_seconds(process):
    """With the programs that it has run. The parent of one that has gone has its figure."""
    with suppress(psutil.NoSuchProcess):
        return sum(process.cpu_times()[:4])
    return 0


def each_of(number, before, after):
    return [(new - old) / number for old, new in zip(before, after, strict=True)]


def completed(report):
    assert report.status == "completed", report.error


async def run_map(session, agent, prompt, items):
    async for report in session.map(agent, f"{prompt} {{item}}", range(items)):
        completed(report)


async def overhead(bench):
    table(
        "A remote child beside a local one",
        """One child at a time, with one tool call, in a repository of 100 files. The model answers
        at once. Medians of 30, after a first. A remote writer is always isolated.""",
        *("Child", "Local ms", "Remote ms", "More ms", "A session's first remote one, ms"),
    )
    kinds = [
        ("reader", "explorer", "Read", None),
        ("writer, isolated in both", "editor", "Write", "worktree"),
        ("writer, in place when local", "editor", "Write", None),
    ]
    async with bench.workers(1, 4):
        for label, agent, verb, isolation in kinds:
            times = defaultdict(list)
            async with bench.session(False) as here, bench.session() as there:
                for _, session in product(range(31), (here, there)):
                    prompt, began = f"{verb} n{os.urandom(4).hex()}", time.perf_counter()
                    completed(await session.dispatch(agent, prompt, isolation=isolation))
                    times[session].append((time.perf_counter() - began) * 1000)
            local, far = median(times[here][1:]), median(times[there][1:])
            row(label, local, far, far - local, times[there][0])


async def scaling(bench):
    table(
        "More workers",
        "A map of 48 readers, each of two turns of 2 s, on new workers with 4 slots each.",
        *("Workers", "Seconds", "Times as fast"),
    )
    took = {}
    for number in (1, 4):
        async with bench.workers(number, 4), bench.session(max_parallel=48) as session:
            took[number] = await seconds(run_map(session, "explorer", "Slow", 48))
        row(number, took[number], f"{took[1] / took[number]:.2f}")


async def load(bench):
    table(
        "Load for each remote child",
        """Maps on one worker, with a model that answers at once. CPU is in ms, and includes the
        programs that a process runs. The last row is for each second, of 400 children.""",
        *("Child", "At once", *PROCESSES, "Write transactions", "WAL kB", "Stored kB"),
    )
    jobs = [
        ("reader of 2 turns", "explorer", "Read", 200),
        ("reader of 22 turns", "explorer", "Long", 100),
        ("writer of 2 turns", "editor", "Write", 50),
    ]
    async with bench.workers(1, 16) as workers, bench.session(max_parallel=16) as session:
        await run_map(session, "explorer", "Read", 5)
        for label, agent, prompt, items in jobs:
            before = bench.use(workers)
            await run_map(session, agent, prompt, items)
            await asyncio.sleep(1)  # Temporal closes the last workflows
            row(label, 16, *each_of(items, before, bench.use(workers)))

    async with bench.workers(1, 400) as workers, bench.session(max_parallel=400) as session:
        await run_map(session, "explorer", "Read", 5)
        calls = []
        session.subscribe(lambda event: isinstance(event, ev.CallFinished) and calls.append(None))
        empty = bench.resident(workers)
        for _ in range(400):
            await session.start("explorer", "Wait")
        await until(lambda: len(calls) == 400, 300)
        await asyncio.sleep(6)  # until the caller watches every workflow
        before = bench.use(workers)
        span = await seconds(asyncio.sleep(10))
        row("waiting for its model", 400, *each_of(400 * span, before, bench.use(workers)))
        table(
            "Memory for each remote child",
            "Growth of resident memory in KiB, with 400 readers that wait for their model.",
            *("caller", "worker", "Temporal"),
        )
        row(*each_of(400, empty, bench.resident(workers)))


async def locks(bench):
    table(
        "A session's two locks",
        "One transaction at a time, from one process, over loopback. Medians of 500.",
        *("Transaction", "ms"),
    )
    async with aclosing(SharedJournal(PostgresStore(os.environ["DEPUTE_DATABASE_URL"]))) as journal:
        purse = SharedPurse(journal.store, "locks", Limits(), None, None)
        async with journal.drive("locks", lambda event: None) as writer:

            async def commit_event():
                writer.append(ev.Notice(run="locks", text="x" * 1000))
                await writer.committed()

            for label, work in (("budget", purse.sync), ("journal", commit_event)):
                row(label, 1000 * median([await seconds(work()) for _ in range(500)]))


async def takeover(bench):
    table(
        "Takeover",
        """One of three workers gets the signal. Seconds until the others have claimed every run
        that it had. Where no slot is free, each child takes 4 s and 80 more wait.""",
        *("Free slots", "Signal", "Seconds"),
    )
    cases = ("yes", "Wait", 8, 8), ("no", "Slow", 92, 4)
    for (free, prompt, children, slots), number in product(cases, (signal.SIGKILL, signal.SIGSTOP)):
        async with bench.workers(3, slots) as workers, bench.session(max_parallel=99) as session:
            for _ in range(children):
                await session.start("explorer", prompt)
            while len(held := await holders(session)) < min(children, 3 * slots):
                await asyncio.sleep(0.2)
            victim = max(workers, key=lambda worker: [*held.values()].count(worker.name))
            victim.signal(number)
            began = time.perf_counter()
            while victim.name in (await holders(session)).values():
                await asyncio.sleep(0.2)
            row(free, number.name, time.perf_counter() - began)


async def holders(session):
    events = await stored(session.id)
    done = {event.run for event in said(events, "Returned")}
    return {e.run: e.note["worker"] for e in said(events, "Claimed") if e.run not in done}


def main():
    parts = {part.__name__: part for part in (overhead, scaling, load, locks, takeover)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    names = parser.parse_args().only or parts
    with new_stack() as stack, scratch() as folder:
        os.environ.update(stack.env, DEPUTE_HOME=f"{folder}/home")
        bench = Bench(stack, folder)
        for name in names:
            asyncio.run(parts[name](bench))


if __name__ == "__main__":
    main()
