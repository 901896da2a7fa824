import asyncio
import itertools
import re

import pytest
from aiohttp import web
from support.scripted import agent, call, hang

from depute import UsageError

SUMMARY = "<user>"  # how the request for a summary starts


def window(tokens):
    return {"model_info": {"openai/scripted": {"context_window": tokens}}}


@pytest.mark.parametrize("filler", ["word ", "字字字字字", '"\\\n\t"'])
@pytest.mark.parametrize("background", [False, True])
async def test_long_reports_fit_and_short_ones_stay_whole(model, session, filler, background):
    short = "Short and whole. " * 20
    jobs = agent("Long", background=background) * 7 + agent("Short")
    model.on("Top", jobs, "Done")
    model.on("Long", filler * 8000)
    model.on("Short", short)
    model.on(SUMMARY, "So far")
    async with session(settings=window(12_000)) as s:
        report = await s.run("Top")
    assert report.status == "completed"
    assert max(len(request.raw) for request in model.sent("Top")) < 12_000 * 4
    assert short in model.sent("Top")[1].results[-1]
    assert sorted(len(child.text) for child in report.children)[1:] == [40_000] * 7
    assert len(set(re.findall(rb"\w+\.1\.\d", model.sent("Top")[-1].raw))) == 8


async def test_old_output_is_masked_in_rare_steps(model, session, project):
    (project / "a.txt").write_text("0123456789 abcdefghijklmnopqrstuvwxyz\n" * 80)
    model.on("Go", *[call("Read", file_path="a.txt")] * 40, "Done")
    async with session(settings=window(20_000)) as s:
        report = await s.dispatch("explorer", "Go")
    assert (report.status, len(model.requests)) == ("completed", 41)
    assert max(len(request.raw) for request in model.requests) < 20_000 * 4
    breaks = sum(
        later.messages[: len(earlier.messages)] != earlier.messages
        for earlier, later in itertools.pairwise(model.requests)
    )
    assert 1 <= breaks <= 5
    assert "80" in model.requests[-1].last


async def test_a_summary_follows_when_masking_is_not_enough(model, session):
    model.on("Go", rambling(30))
    model.on(SUMMARY, "THE SUMMARY")
    async with session(settings=window(10_000)) as s:
        report = await s.dispatch("explorer", "Go and keep these words")
    assert report.status == "completed"
    assert re.match(r"(?s)Go and keep these words.*THE SUMMARY", model.requests[-1].task)
    assert max(len(request.raw) for request in model.requests) < 10_000 * 4
    assert report.usage.output_tokens == 20 * len(model.requests)


async def test_a_providers_overflow_error_is_recovered_from(model, session, project):
    (project / "a.txt").write_text("0123456789 abcdefghijklmnopqrstuvwxyz\n" * 200)

    def strict(request):
        if len(request.raw) > 40_000:
            return too_long(request)
        return call("Read", file_path="a.txt") if request.turn < 12 else "Done"

    model.on("Go", strict)
    async with session() as s:
        assert (await s.dispatch("explorer", "Go")).status == "completed"
    assert 1 <= sum(len(request.raw) > 40_000 for request in model.requests) <= 2


@pytest.mark.parametrize("filler", ["word ", "字字字字字"])
@pytest.mark.parametrize("tokens", [8192, 30_000])
async def test_no_request_passes_a_strict_window(model, session, filler, tokens):
    turns, words = itertools.count(), filler * (tokens // 60)

    def size(request):
        text = request.raw.decode()
        wide = text.count("字")
        return wide + (len(text) - wide) // 4

    def talk(request):
        return call("Glob", pattern="*") + agent("Long") if next(turns) < 4 else words

    model.usage = lambda request: (size(request), 20)
    model.on("Top", talk)
    model.on("Long", filler * 2000)
    model.on(SUMMARY, "So far")
    async with session(settings=window(tokens)) as s:
        for _ in range(16):
            assert (await s.run(f"Top {words}")).status == "completed"
    assert max(size(request) + request.max_tokens for request in model.requests) <= tokens


def rambling(turns):
    """Replies that no masking can shorten, and then an answer."""
    count = itertools.count()
    return lambda request: call("Glob", pattern="x" * 3000) if next(count) < turns else "Done"


async def test_the_latest_task_and_a_folders_instructions_outlive_summaries(
    model, session, project
):
    (project / "sub").mkdir()
    (project / "sub/AGENTS.md").write_text("Use tabs here.")
    (project / "sub/a.py").write_text("pass\n")
    model.on("First", "One")
    model.on(SUMMARY, "So far")
    async with session(settings=window(12_000)) as s:
        await s.run("First")
        read, ramble = call("Read", file_path="sub/a.py"), rambling(30)
        replies = iter([read, *(ramble(None) for _ in range(30)), read, "Done"])
        model.on("First", lambda request: next(replies))
        assert (await s.run("Now this, word for word")).status == "completed"
    assert len(model.sent(SUMMARY)) > 1
    assert model.requests[-1].task.endswith("</earlier_work>\nNow this, word for word")
    assert "Use tabs here." in model.requests[-1].last


def too_long(request):
    error = {"message": "Too long", "code": "context_length_exceeded"}
    return web.json_response({"error": error}, status=400)


@pytest.mark.parametrize("summary", [" ", too_long])
async def test_without_a_summary_the_latest_work_stays_as_it_was(model, session, summary):
    model.on("Go", rambling(20))
    model.on(SUMMARY, summary)
    async with session(settings=window(10_000)) as s:
        assert (await s.dispatch("explorer", "Go")).status == "completed"
    assert "xxxx" in model.requests[-1].task
    assert max(len(request.raw) for request in model.requests) < 10_000 * 4


async def test_reports_that_one_call_returns_are_cut_to_equal_shares(model, session):
    waiting = asyncio.Event()

    async def long(request):
        await waiting.wait()
        return "word " * 3000

    async def short(request):
        await ended.wait()
        return "Short and whole."

    def hear(event):
        kind = type(event).__name__
        waiting.set() if kind == "CallStarted" and event.summary == "wait" else None
        ended.set() if kind == "RunFinished" and next(endings) == 6 else None

    ended, endings = asyncio.Event(), itertools.count(1)
    jobs = agent("Long", background=True) * 6 + agent("Short", background=True)
    model.on("Top", jobs, call("AgentControl", action="wait"), "Done")
    model.on("Long", long)
    model.on("Short", short)
    async with session(settings=window(12_000)) as s:
        s.subscribe(hear)
        assert (await s.run("Top")).status == "completed"
    last = model.sent("Top")[-1]
    assert (last.last.count("<report "), "Short and whole." in last.last) == (7, True)
    assert len(last.raw) < 12_000 * 4


async def test_an_interruption_stops_a_compaction_and_the_status_stays(model, session):
    model.on("Go", call("Glob", pattern="*"))
    model.on(SUMMARY, hang)
    async with asyncio.timeout(60), session(max_turns=2) as s:
        await s.run("Go")
        compaction = asyncio.create_task(s.compact())
        await model.until(SUMMARY)
        s.interrupt()
        with pytest.raises(UsageError, match="nterrupted"):
            await compaction
        assert (s.busy, s.report.status) == (False, "max_turns")


async def test_a_message_waits_for_a_compaction(model, session):
    go_on = asyncio.Event()

    async def summary(request):
        await go_on.wait()
        return "THE SUMMARY"

    model.on("Go", "Done")
    model.on(SUMMARY, summary)
    async with session() as s:
        await s.run("Go")
        compaction = asyncio.create_task(s.compact())
        await model.until(SUMMARY)
        asyncio.get_running_loop().call_soon(go_on.set)
        assert (await s.run("More")).status == "completed"
        await compaction
    assert "THE SUMMARY" in model.requests[-1].task
