import asyncio
import json

import pytest
from aiohttp import web
from support.scripted import agent, call, hang

from depute import UsageError


def spendthrift(request):
    return len(request.raw) // 4, min(request.max_tokens, 4000)


@pytest.mark.parametrize("limit", [{"max_usd": 0.25}, {"max_tokens": 80_000}])
async def test_forty_children_cannot_overshoot_and_the_parent_answers(model, session, limit):
    model.usage = lambda r: spendthrift(r) if r.task == "Spend" else (len(r.raw) // 4, 50)
    model.on("Top", agent("Spend") * 40, "What I have so far")
    model.on("Spend", call("Glob", pattern="*"))
    async with session(max_parallel=40, **limit) as s:
        report = await s.run("Top")
    spent = report.usage.usd if "max_usd" in limit else report.usage.tokens
    (most,) = limit.values()
    assert 0.7 * most < spent <= most
    assert (report.status, report.text) == ("over_budget", "What I have so far")
    assert {child.status for child in report.children} == {"over_budget"}


async def test_reservations_alone_end_nobody(model, session):
    model.on("Cheap", "Done")
    async with session(max_usd=0.08, max_parallel=40) as s:
        reports = await asyncio.gather(*(s.dispatch("explorer", "Cheap") for _ in range(40)))
    assert {report.status for report in reports} == {"completed"}
    assert max(request.max_tokens for request in model.requests) < 16_000


async def test_a_model_that_always_delegates_stays_within_the_cap(model, session):
    model.on("Top", agent("Work") * 2)
    model.on("Work", "Done")
    async with session(max_agents=5) as s:
        report = await s.run("Top")
    assert len(report.children) == len(model.sent("Work")) == 5
    assert "limit of 5 agents (--max-agents)" in model.sent("Top")[-1].last


async def test_each_request_has_a_budget_within_the_lifetime_one(model, session):
    model.usage = lambda _: (1000, 1000)
    model.on("Go", "Done")
    async with session(max_tokens=3000, budget={"max_tokens": 5000}) as s:
        statuses = [(await s.dispatch("default", "Go")).status for _ in range(6)]
    assert statuses[:2] == ["completed"] * 2 and statuses[-1] == "over_budget"


async def test_the_user_may_go_on_at_a_limit(model, session):
    asked = []

    async def go_on(reason):
        asked.append(reason)
        return len(asked) == 1

    model.usage = spendthrift
    model.on("Spend", call("Glob", pattern="*"))
    async with session(max_tokens=20_000, on_limit=go_on) as s:
        report = await s.dispatch("explorer", "Spend")
    assert report.status == "over_budget"
    assert 20_000 < report.usage.tokens <= 40_000
    assert "20,000 tokens" in asked[0] and len(asked) == 2


async def test_resume_with_a_raised_budget_finishes_the_children(model, session):
    model.usage = lambda r: spendthrift(r) if r.task == "Spend" else (len(r.raw) // 4, 50)
    model.on("Top", agent("Spend") * 2, "Partial", "Whole")
    model.on("Spend", *[call("Glob", pattern="*")] * 5, "Finished")
    async with session(max_tokens=30_000) as s:
        assert (await s.run("Top")).status == "over_budget"
    async with session(session=s.id) as s:
        assert (await s.resume()).usage.tokens <= 30_000
    async with session(session=s.id, max_tokens=500_000) as s:
        report = await s.resume()
    assert [run.status for run in report.walk()] == ["completed"] * 3
    assert len(model.sent("Spend")) == 12
    assert model.sent("Top")[-1].raw.count(b"Finished") == 2


async def test_resumed_children_leave_the_parent_its_answer(model, session):
    model.usage = lambda r: (len(r.raw) // 4, 50)
    model.on("Top", agent("Spend") * 3, "What I have so far")
    model.on("Spend", hang)
    async with session(max_tokens=60_000) as s:
        await s.send("Top")
        await model.until("Spend")
    model.on("Spend", call("Glob", pattern="*"))
    async with session(session=s.id) as s:
        report = await s.resume()
    assert (report.status, report.text) == ("over_budget", "What I have so far")


async def test_the_parent_can_afford_to_read_what_its_children_wrote(model, session):
    model.usage = lambda r: (len(r.raw) // 4, 50 if r.task == "Top" else min(r.max_tokens, 3000))
    model.on("Top", agent("Write") * 40, "What I have so far")
    model.on("Write", "word " * 2400)
    async with session(max_tokens=100_000) as s:
        report = await s.run("Top")
    assert (report.status, report.text) == ("over_budget", "What I have so far")
    assert report.usage.tokens <= 100_000


async def test_nothing_is_kept_back_when_no_parent_has_to_answer(model, session):
    model.usage = lambda request: (len(request.raw) // 4, min(request.max_tokens, 200))
    model.on("", "Done")
    async with session(budget={"max_tokens": 20_000}) as s:
        await s.run("Top")
        while (await s.dispatch("default", "Go")).status == "completed":
            pass
        assert s.report.usage.tokens > 18_000


async def test_a_server_that_bills_more_than_it_was_sent_is_learnt_from(model, session):
    async def slowly(request):
        await asyncio.sleep(0.02)
        return "Done"

    model.usage = lambda _: (200_000, 100)
    model.on("Top", agent("Work") * 20, "Answer")
    model.on("Work", slowly)
    async with session(max_usd=1) as s:
        report = await s.run("Top")
    assert report.status == "over_budget"
    assert report.usage.usd < 1 + 0.21
    assert not model.sent("<user>")  # such counts do not pass for a full window


@pytest.mark.parametrize("ending", ["retried", "cancelled"])
async def test_a_reply_that_breaks_off_is_in_the_report_as_in_the_budget(model, session, ending):
    async def broken(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request.http)
        delta = {"choices": [{"index": 0, "delta": {"content": "word " * 600}}]}
        await response.write(f"data: {json.dumps(delta)}\n\n".encode())
        if ending == "cancelled":
            await hang(request)
        model.on("Go", "Done")
        return response

    model.on("Go", broken)
    async with session() as s:
        if ending == "cancelled":
            s.subscribe(lambda e: type(e).__name__ == "Delta" and s.cancel(e.run), deltas=True)
        report = await s.dispatch("explorer", "Go")
        assert report.usage.output_tokens >= 1000
        assert (report.usage.tokens, report.usage.usd) == (
            s.budget.tokens.spent,
            s.budget.usd.spent,
        )


@pytest.mark.parametrize("value", ["5", float("nan"), -1, None])
def test_a_lifetime_budget_that_is_no_amount_is_refused(session, value):
    with pytest.raises(UsageError, match="max_usd"):
        session(budget={"max_usd": value})


async def test_one_yes_makes_room_for_a_whole_map(model, session):
    asked = []

    async def go_on(reason):
        asked.append(reason)
        return True

    items = list(range(9))
    model.on("Top", call("AgentMap", subagent_type="plan", prompt="Do {item}", items=items), "OK")
    model.on("Do", "Done")
    async with session(max_agents=2, on_limit=go_on) as s:
        assert len((await s.run("Top")).children) == 9
        assert s.budget.agents.limit == 9
    assert asked == ["Reached the limit of 2 agents (--max-agents). Going on raises it to 9."]
