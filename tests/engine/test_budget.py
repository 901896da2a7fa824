import asyncio

import pytest
from support.scripted import agent, call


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
