"""Seeded storms of steering, cancels and interruptions. CHAOS_SEEDS=300 runs many more."""

import asyncio
import os
import random
import re

import pytest
from aiohttp import web
from support.scripted import agent, call

from depute import AgentSpec, UsageError
from depute.engine.record import replay

LEAD = AgentSpec("lead", "L", "L", can_spawn=True)


def erratic(chance):
    async def reply(request):
        await asyncio.sleep(chance.random() / 100)
        if chance.random() < 0.03:
            return web.json_response({"error": {"message": "No"}}, status=400)
        if chance.random() < 0.45:
            return f"News {chance.getrandbits(40)}."
        if "Agent" not in request.tools:
            return call("Glob", pattern="*")
        ids = re.findall(r"[0-9a-f]{10}(?:\.\d+\.[\d-]+)+", request.raw.decode()) or [""]
        choices = [
            agent("Work", chance.choice(["lead", "explorer"]), background=chance.random() < 0.6),
            agent("Work", background=True),
            call("AgentMap", subagent_type="explorer", prompt="Work {item}", items=[1, 2, 3]),
            call("AgentControl", action="wait"),
            *(
                call("AgentControl", action=action, id=chance.choice(ids), message="More")
                for action in ("wait", "send", "cancel")
            ),
        ]
        return [each for (each,) in chance.choices(choices, k=chance.randint(1, 3))]

    return reply


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAOS_SEEDS", "6"))))
async def test_nothing_hangs_or_leaks_and_the_journal_tells_the_same_story(model, session, seed):
    chance, live, calls, errors = random.Random(seed), set(), [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    model.on("", erratic(chance))
    slots = chance.choice([1, 2, 16])
    limits = {"max_parallel": slots, "max_tokens": chance.choice([40_000, 10**7]), "max_turns": 8}

    def watch(event):
        kind = type(event).__name__
        live.add(event.run) if kind == "RunStarted" else None
        live.discard(event.run) if kind == "RunFinished" else None

    async def mapped():
        return [report async for report in s.map("explorer", "Work {item}", range(4))]

    async with asyncio.timeout(60), session(agents=[LEAD], **limits) as s:
        s.subscribe(watch)
        for _ in range(30):
            target = chance.choice([*sorted(live), s.id])
            act = chance.choice(
                [
                    lambda: s.run("Top"),
                    lambda: s.run("Top"),
                    lambda: s.dispatch("lead", "Work"),
                    lambda: s.resume(retry_failed=True),
                    lambda target=target: s.message(target, "More"),
                    lambda target=target: s.cancel(target),
                    lambda target=target: s.background(target),
                    lambda: calls and chance.choice(calls).cancel(),
                    s.interrupt,
                    mapped,
                ]
            )
            if asyncio.iscoroutine(started := act()):
                calls.append(asyncio.create_task(started))
            await asyncio.sleep(chance.choice([0, 0, 0.002, 0.02, 0.06]))
        for result in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(result, UsageError) or not isinstance(result, Exception), result
        while s.busy:
            await asyncio.sleep(0.01)
        tree, record = s._desk.tree, s._desk.record
        assert (tree.runs, tree.slots._value, tree.purse.budget.tokens.reserved) == ({}, slots, 0)
    events = [event async for event in s.events()]
    faults = {e.report.error for e in events if type(e).__name__ == "RunFinished"}
    assert not [fault for fault in faults if re.search("Error|unscripted", fault or "")]
    assert not errors and not live
    again = replay(events)
    assert (again.usage.tokens, again.inbox) == (record.usage.tokens, record.inbox)
    assert (again.unfinished.keys(), again.reports.keys()) == (
        record.unfinished.keys(),
        record.reports.keys(),
    )
