"""Many requests at once: the rate gate, and one sibling going ahead."""

import asyncio
import subprocess
import sys

import pytest
from support.provider import begin, events, hang, refuse, sse

from depute.core.errors import ModelError
from depute.models import gate


class Crowded:
    """Serves `capacity` requests at once and refuses the rest."""

    def __init__(self, provider, capacity):
        self.provider, self.capacity = provider, capacity
        self.active = self.refused = 0
        self.loads = []
        provider.otherwise = self.answer

    async def answer(self, request):
        if self.active >= self.capacity:
            self.refused += 1
            return refuse(429, "Too many at once")
        self.active += 1
        self.loads.append(self.active)
        await asyncio.sleep(0.02)
        self.active -= 1
        return await self.provider.ok(request)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


async def test_sessions_share_a_gate_that_finds_the_limit_and_recovers(provider, connect, ask):
    server = Crowded(provider, 5)
    models = [connect("chat"), connect("chat")]
    replies = await asyncio.gather(*(ask(models[i % 2]) for i in range(200)))
    assert {reply.text for reply in replies} == {"fine"}
    assert server.refused < 230  # the first rush, and a few trials of a higher limit
    server.refused = 0
    await asyncio.gather(
        *(ask(models[0]) for _ in range(30)), *(ask(connect("chat")) for _ in range(30))
    )
    assert server.refused < 15
    server.capacity = 1000
    await asyncio.gather(*(ask(models[0]) for _ in range(400)))
    assert max(server.loads) > 10


async def test_a_server_that_refuses_everyone_is_not_hammered(provider, connect, ask):
    Crowded(provider, 0)
    model = connect("chat")
    results = await asyncio.gather(*(ask(model) for _ in range(10)), return_exceptions=True)
    assert all(isinstance(result, ModelError) for result in results)
    assert len(provider.raw) <= 110


async def test_cancelled_waiters_leave_the_gate_whole():
    narrow = gate.RateGate(1)
    await narrow.enter()
    queued, admitted, last = (asyncio.create_task(narrow.enter()) for _ in range(3))
    await asyncio.sleep(0)
    queued.cancel()
    narrow.leave(served=True)
    admitted.cancel()
    await last
    assert narrow.active == 1


async def test_siblings_wait_for_the_first_token_and_no_longer(
    api, provider, connect, ask, monkeypatch
):
    monkeypatch.setattr(gate, "LEAD_SECONDS", 600)
    alone = []

    async def leader(request):
        response, whole = await begin(request), events(api, "first")
        await asyncio.sleep(0.1)
        alone.append(len(provider.raw) == 1)
        await response.write(sse(whole[:3]))
        await until(lambda: len(provider.raw) == 5)
        await response.write(sse(whole[3:]))
        return response

    provider.plan = [leader]
    model = connect(api)
    await asyncio.gather(*(ask(model) for _ in range(5)))
    assert alone == [True]

    async def together(request):  # the prefix is warm now, so nobody waits
        await until(lambda: len(provider.raw) == 10)
        return await provider.ok(request)

    provider.otherwise = together
    await asyncio.gather(*(ask(model) for _ in range(5)))


@pytest.mark.parametrize("fate", ["hangs", "fails", "is cancelled"])
async def test_a_bad_leader_does_not_hold_the_rest(fate, provider, connect, ask, monkeypatch):
    monkeypatch.setattr(gate, "LEAD_SECONDS", 0.1 if fate == "hangs" else 600)
    provider.plan = [refuse(400, "No") if fate == "fails" else hang]
    await (model := connect("chat")).ready()
    leader, *rest = (asyncio.create_task(ask(model)) for _ in range(4))
    await until(lambda: provider.raw)
    if fate == "is cancelled":
        leader.cancel()
    assert [reply.text for reply in await asyncio.gather(*rest)] == ["fine"] * 3
    leader.cancel()
    await asyncio.gather(leader, return_exceptions=True)


CROWD = """
import asyncio, pathlib, resource, sys, types
from depute.core.config import Config
from depute.core.messages import UserMessage
from depute.models.registry import Models

async def main():
    here = pathlib.Path()
    env = {"OPENAI_BASE_URL": sys.argv[1]}
    models = Models(Config(), env=env, home=here, workspace=here, notify=print)
    threads = [models.get("openai/m").open("", []) for _ in range(300)]
    listener = types.SimpleNamespace(delta=len, retrying=print)
    for thread in threads:
        thread.add(UserMessage("Hi"))
    print(len(await asyncio.gather(*(thread.reply(9, listener) for thread in threads))))
    print("genai_prices" in sys.modules)
    await models.aclose()

resource.setrlimit(resource.RLIMIT_NOFILE, (32, 100))
asyncio.run(main())
"""


async def test_more_requests_than_open_files(provider, project):
    server = Crowded(provider, 1000)
    command = [sys.executable, "-c", CROWD, provider.url]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=project, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("300\nFalse\n", "")
    assert max(server.loads) <= 50
