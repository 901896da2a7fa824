"""Remote workers on servers of their own, with a scripted model. Linux only.

python -m benchmarks.remote [overhead] [scaling] [load] [takeover]
"""

import asyncio
import os
import signal
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import depute
from depute.core import events as ev
from tests.support.fleet import Fleet, said, stored, until
from tests.support.folders import commit
from tests.support.stack import new_stack, sql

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

    def pids(self, workers):
        data = Path(self.stack.variables["STACK_DATA"])
        postgres = (data / "postgres/db/postmaster.pid").read_text().split()[0]
        backends = Path(f"/proc/{postgres}/task/{postgres}/children").read_text().split()
        return {
            "caller": [os.getpid()],
            "worker": [worker.pid for worker in workers],
            "PostgreSQL": [postgres, *backends],
            "Temporal": [(data / "temporal.pid").read_text().strip()],
        }

    def use(self, workers):
        """Seconds of CPU, with the programs that each has run, and MiB of memory."""
        found = {}
        for name, pids in self.pids(workers).items():
            stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in pids]
            fields = [stat.split() for stat in stats]
            found[name] = sum(int(tick) for each in fields for tick in each[11:15]) / 100
            if name != "PostgreSQL":  # whose processes share theirs
                found[f"{name} MiB"] = sum(int(each[21]) for each in fields) / 256
        return found

    def rows(self):
        query = """SELECT pg_current_xact_id()::text::bigint, pg_current_wal_lsn() - '0/0',
            pg_database_size(current_database())"""
        (row,) = sql(os.environ["DEPUTE_DATABASE_URL"], query)
        return {"write transactions": row[0], "WAL kB": int(row[1]) / 1000, "kB": row[2] / 1000}


async def timed_map(session, agent, prompt, items):
    began = time.perf_counter()
    async for report in session.map(agent, f"{prompt} {{item}}", range(items)):
        assert report.status == "completed", report.error
    return time.perf_counter() - began


async def overhead(bench):
    """One child at a time, with one tool call, after a first that warms the caches."""
    kinds = [
        ("reader", "explorer", "Read", None),
        ("writer in place", "editor", "Write", None),
        ("isolated writer", "editor", "Write", "worktree"),
    ]
    async with bench.workers(1, 4):
        for label, agent, verb, isolation in kinds:
            times = {False: [], True: []}
            async with bench.session(False) as here, bench.session() as there:
                for _ in range(31):
                    for remote, session in enumerate((here, there)):
                        prompt, began = f"{verb} n{os.urandom(4).hex()}", time.perf_counter()
                        report = await session.dispatch(agent, prompt, isolation=isolation)
                        times[remote].append((time.perf_counter() - began) * 1000)
                        assert report.status == "completed", report.error
            local, far = (statistics.median(each[1:]) for each in times.values())
            print(
                f"{label}: median {local:.0f} ms local, {far:.0f} ms remote, {far - local:+.0f} ms;"
                f" the session's first remote one {times[True][0]:.0f} ms"
            )


async def scaling(bench):
    """48 children of two 2 s turns, on workers with 4 slots."""
    seconds = {}
    for number in (1, 4):
        async with bench.workers(number, 4), bench.session(max_parallel=48) as session:
            seconds[number] = await timed_map(session, "explorer", "Slow", 48)
    print(f"1 worker {seconds[1]:.1f} s, 4 {seconds[4]:.1f} s: {seconds[1] / seconds[4]:.2f} times")


async def load(bench):
    def show(label, before, after, units, memory=False):
        def figure(name):
            change = (after[name] - before[name]) / units
            if name.endswith("MiB"):
                return f"{name[:-4]} {change * 1024:.0f} KiB"
            return f"{name} {change * 1000:.2f} ms" if name in cpu else f"{change:.1f} {name}"

        cpu = bench.pids(())
        print(f"{label}: " + ", ".join(figure(n) for n in after if n.endswith("MiB") == memory))

    async with bench.workers(1, 400) as workers, bench.session(max_parallel=400) as session:
        await timed_map(session, "explorer", "Read", 5)
        jobs = [
            ("a reader of 2 turns", "explorer", "Read", 200),
            ("a reader of 22 turns", "explorer", "Long", 100),
            ("a writer of 2 turns", "editor", "Write", 50),
        ]
        for label, agent, prompt, items in jobs:
            before = bench.use(workers) | bench.rows()
            seconds = await timed_map(session, agent, prompt, items)
            await asyncio.sleep(1)
            show(
                f"{label} ({items / seconds:.1f} a second)",
                before,
                bench.use(workers) | bench.rows(),
                items,
            )

    async with bench.workers(1, 400) as workers, bench.session(max_parallel=400) as session:
        await timed_map(session, "explorer", "Read", 5)
        calls = []
        session.subscribe(lambda event: isinstance(event, ev.CallFinished) and calls.append(None))
        empty = bench.use(workers)
        for _ in range(400):
            await session.start("explorer", "Wait")
        await until(lambda: len(calls) == 400, 300)
        await asyncio.sleep(6)
        before = bench.use(workers)
        await asyncio.sleep(10)
        show("a child that waits for its model, each second", before, bench.use(workers), 4000)
        show("and its memory", empty, before, 400, memory=True)


async def takeover(bench):
    """From the signal until other workers have claimed every run that one had."""
    # With free slots and nothing else to do; then with none, and 80 children in the queue.
    for prompt, children, slots in (("Wait", 8, 8), ("Slow", 92, 4)):
        for number in (signal.SIGKILL, signal.SIGSTOP):
            async with bench.workers(3, slots) as workers, bench.session(max_parallel=99) as s:
                for _ in range(children):
                    await s.start("explorer", prompt)
                while len(held := await holders(s)) < min(children, 3 * slots):
                    await asyncio.sleep(0.2)
                victim = max(workers, key=lambda worker: [*held.values()].count(worker.name))
                victim.signal(number)
                began = time.time()
                while victim.name in (await holders(s)).values():
                    await asyncio.sleep(0.2)
                print(f"{children} children, {number.name}: {time.time() - began:.1f} s")


async def holders(session):
    events = await stored(session.id)
    done = {event.run for event in said(events, "Returned")}
    return {e.run: e.note["worker"] for e in said(events, "Claimed") if e.run not in done}


def main():
    parts = {part.__name__: part for part in (overhead, scaling, load, takeover)}
    with new_stack() as stack, tempfile.TemporaryDirectory() as folder:
        os.environ.update(stack.env, DEPUTE_HOME=f"{folder}/home")
        bench = Bench(stack, Path(folder))
        for name in sys.argv[1:] or parts:
            print(f"{name}, at a load average of {os.getloadavg()[0]:.1f}")
            asyncio.run(parts[name](bench))


if __name__ == "__main__":
    main()
