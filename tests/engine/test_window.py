import itertools
import re

import pytest
from aiohttp import web
from support.scripted import agent, call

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
    turns = itertools.count()

    def talk(request):
        return call("Glob", pattern="x" * 3000) if next(turns) < 30 else "Done"

    model.on("Go", talk)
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
            error = {"message": "Too long", "code": "context_length_exceeded"}
            return web.json_response({"error": error}, status=400)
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
