"""A map of writers on two workers, while something dies. The model is scripted.

TEST_CHILDREN sets the number of children.
"""

import asyncio
import os
import signal
import time
from collections import Counter

import pytest
from support.fleet import said, stored, until
from support.folders import sh, shelf
from support.scripted import call, finish, start_depute
from support.stack import new_stack, running_stack

from depute.core import events as ev
from depute.engine.calls import UNKNOWN

CHILDREN = int(os.environ.get("TEST_CHILDREN", "12"))
SLOTS = 4
COST = 0.006  # of each request
# For three requests each, and the worst case of each that a death can leave reserved.
BUDGET = round(CHILDREN * 3 * COST + 2 * SLOTS * 0.1, 2)

pytestmark = pytest.mark.timeout(120 + 3 * CHILDREN)


@pytest.fixture(scope="module")
def stack():
    running_stack()  # which shows that the servers are installed
    with new_stack() as stack:
        yield stack


class Job:
    """Each child appends its item to a file of its own, so a repeated write or merge shows."""

    def __init__(self, model, project):
        self._model, self._project = model, project
        self._open = asyncio.Event()
        self._open.set()
        self._held = 0
        model.usage = lambda request: (1000, 1000)
        model.on("Append", self._reply)

    async def _reply(self, request):
        """A call that a takeover cut short has left nothing behind, so it is made again."""
        done = sum(UNKNOWN not in result for result in request.results)
        if done == 1:
            self._held += 1
            try:
                await self._open.wait()
            finally:
                self._held -= 1
        if done == 2:
            return "Done"
        word, item = ("first", "second")[done], request.task.split()[1]
        return call("Bash", command=f"echo {word} >>{item}.txt")

    async def start(self, budget=BUDGET):
        """Returns with every slot taken by a child that has written once, and waits."""
        items = self._project.parent / "items"
        items.write_text("".join(f"item{number}\n" for number in range(CHILDREN)))
        self.budget = budget
        self.caller = await start_depute(
            *("map", "--remote", "--agent", "general", "--prompt", "Append {item}"),
            *("--items", items, "--mode", "edit", "--max-usd", budget, "--json"),
            cwd=self._project,
        )
        self.result = asyncio.create_task(finish(self.caller))
        await until(lambda: len(self._model.requests) >= CHILDREN // 2 or self.result.done(), 600)
        self._open.clear()
        await until(lambda: self._held == 2 * SLOTS or self.result.done())
        assert not self.result.done(), self.result.result().err

    def go_on(self):
        self._open.set()

    async def verify(self, done):
        assert done.status == 0, done.err
        items = {f"item{number}" for number in range(CHILDREN)}
        assert Counter(line["item"] for line in done.lines) == Counter(items)
        events = await stored()
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        for kind in (ev.RunFinished, ev.Merged):
            ends = Counter(e.run for e in events if isinstance(e, kind) and "." in e.run)
            assert (len(ends), set(ends.values())) == (CHILDREN, {1})
        turns = Counter(e.run for e in events if isinstance(e, ev.Replied))
        turns.subtract(
            e.run for e in events if isinstance(e, ev.CallFinished) and UNKNOWN in e.outcome.text
        )
        assert turns == dict.fromkeys(ends, 3)
        written = {path.stem: path.read_text() for path in self._project.glob("*.txt")}
        assert written == dict.fromkeys(items, "first\nsecond\n")
        assert not shelf(self._project) and not sh(self._project, "git diff")
        billed = len(self._model.requests) * COST
        assert billed <= self.budget
        print(f"{CHILDREN} children, {len(self._model.requests)} requests, ${billed:.2f}")
        return events


@pytest.fixture
async def job(fleet, model, project):
    await asyncio.gather(*(fleet.start(name, "--slots", str(SLOTS)) for name in "ab"))
    yield (job := Job(model, project))
    if job.caller.returncode is None:
        job.caller.kill()
    await job.result


def takeovers(events, since):
    """When each run that worker a had at that time was taken up by another."""
    holder, delays = {}, []
    for event in said(events, "Claimed"):
        if holder.get(event.run) == "a":
            delays.append(event.at - since)
        holder[event.run] = event.note["worker"]
    print(f"takeovers after {min(delays):.1f} to {max(delays):.1f} s")
    return delays


async def test_a_worker_is_killed(job, fleet):
    await job.start()
    next(each for each in fleet.workers if each.name == "a").signal(signal.SIGKILL)
    killed = time.time()
    job.go_on()
    assert len(takeovers(await job.verify(await job.result), killed)) == SLOTS


async def test_a_worker_freezes_and_comes_back(job, fleet):
    await job.start()
    (frozen := next(each for each in fleet.workers if each.name == "a")).signal(signal.SIGSTOP)
    froze = time.time()
    job.go_on()  # so its replies are waiting for it when it comes back
    while True:
        claims = Counter(event.run for event in said(await stored(), "Claimed"))
        if sum(count > 1 for count in claims.values()) >= SLOTS:
            break
        await asyncio.sleep(0.5)
    frozen.signal(signal.SIGCONT)
    assert len(takeovers(await job.verify(await job.result), froze)) >= SLOTS
    assert frozen.process.returncode is None


@pytest.mark.parametrize("server", ["postgres", "temporal"])
async def test_a_server_crashes_and_restarts(job, stack, server):
    await job.start()
    job.go_on()
    await asyncio.to_thread(stack.do, "kill", server)
    await asyncio.sleep(2)
    await asyncio.to_thread(stack.do, "start", server)
    await job.verify(await job.result)


async def test_the_caller_is_killed_and_attaches_again(job, model, cli):
    await job.start()
    job.caller.kill()
    await job.result
    before = len(model.requests)
    job.go_on()
    await until(lambda: len(model.requests) >= before + 2 * SLOTS)  # the workers carry on alone
    await job.verify(await cli("resume", "--json"))
    assert len(model.requests) == 3 * CHILDREN


async def test_a_budget_that_runs_out_holds_when_a_worker_dies(fleet, model, session):
    doomed, _ = await asyncio.gather(*(fleet.start(name, "--slots", "2") for name in "ab"))
    billed = []

    async def spend_all(request):
        billed.append(0.001 + request.max_tokens * 5e-6)
        if len(billed) == 4:
            doomed.signal(signal.SIGKILL)
        await until(lambda: len(billed) >= 4)
        return "Spent"

    model.usage = lambda request: (1000, request.max_tokens)
    model.on("Spend", spend_all)
    async with session(remote=True, max_usd=0.6) as s:
        reports = [report async for report in s.map("explorer", "Spend {item}", range(CHILDREN))]
    assert 0.5 < sum(billed) <= 0.6
    assert len(reports) == CHILDREN
    assert {report.status for report in reports} == {"completed", "over_budget"}
