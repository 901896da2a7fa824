"""What is left over when a run is interrupted, resumed or sent something new."""

import asyncio

import pytest
from aiohttp import web
from support.scripted import agent, call, finish, hang, start_depute

from depute import UsageError


def refuse(request):
    return web.json_response({"error": {"message": "No"}}, status=400)


async def until(session, wanted):
    async with asyncio.timeout(60):
        async for event in session.events():
            if wanted(event):
                return


def ends(suffix):
    return lambda event: type(event).__name__ == "RunFinished" and event.run.endswith(suffix)


@pytest.mark.parametrize("how", ["interrupt", "kill"])
async def test_a_wait_for_all_that_is_cut_short_loses_no_report(model, cli, project, how):
    waiting = asyncio.Event()

    async def quick(request):
        await waiting.wait()
        return "Quick news"

    both = agent("Quick", background=True) + agent("Slow", background=True)
    model.on("Top", both, call("AgentControl", action="wait"), "Done")
    model.on("Quick", quick)
    model.on("Slow", hang)
    process = await start_depute("run", "--events", "Top", cwd=project)
    while b'"summary":"wait"' not in await process.stdout.readline():
        pass
    waiting.set()
    while b"run_finished" not in await process.stdout.readline():
        pass
    process.kill() if how == "kill" else process.terminate()
    await finish(process)
    model.on("Slow", "Slow news")
    assert (await cli("resume")).status == 0
    heard = model.sent("Top")[-1].raw
    assert (heard.count(b"Quick news"), heard.count(b"Slow news")) == (1, 1)


async def test_a_message_that_comes_too_late_does_not_replace_the_report(model, session):
    async def steer(request):
        await until(s, ends(".1.0"))
        return call("AgentControl", action="send", id=f"{s.id}.1.0", message="One more thing")

    async def work(request):
        await model.until("Top", 2)
        return "The main news"

    model.on("Top", agent("Work", background=True), steer, "Done")
    model.on("Work", work, "The small thing")
    async with session() as s:
        await s.run("Top")
    heard = model.sent("Top")[-1].raw
    assert (heard.count(b"The main news"), heard.count(b"The small thing")) == (1, 1)


async def test_work_that_a_new_message_left_behind_is_reported_and_never_resumed(model, session):
    model.on("Top", agent("Unwanted", background=True), "Waiting", hang)
    model.on("Unwanted", hang)
    async with session() as s:
        top = await s.send("Top")
        await until(s, lambda event: getattr(event, "phase", "") == "waiting")
        await model.until("Unwanted")
        s.interrupt()
        await top.wait()
        await s.send("Never mind")
        await model.until("Top", 3)
    assert any('status="cancelled"' in said for said in model.sent("Top")[-1].said)
    assert model.sent("Top")[-1].last.endswith("Never mind")
    model.on("Top", "Done")
    model.on("Unwanted", "Did it anyway")
    async with session(session=s.id) as s:
        assert (await s.resume()).text == "Done"
    assert len(model.sent("Unwanted")) == 1


async def test_an_earlier_answer_is_not_the_answer_to_a_new_message(model, session):
    model.on("First", "Old answer", refuse)
    model.on("Child", "Old answer", "", "New answer")
    async with session() as s:
        await s.run("First")
        assert (await s.run("Second")).text == ""
        child = await s.start("default", "Child")
        await child.wait()
        await child.send("More")
        assert (await child.wait()).text == "New answer"


async def test_a_message_sent_while_a_run_winds_up_is_read(model, session, monkeypatch):
    model.on("Work", "First", "Second")
    async with session() as s:
        late = ["One more thing"]

        async def slow_release(run):
            if late:
                await s.message(run, late.pop())

        monkeypatch.setattr(s.outfitter.folder, "release", slow_release)
        assert (await s.dispatch("default", "Work")).text == "Second"


async def test_a_session_is_free_once_a_cancelled_call_returns(model, session):
    model.on("Top", hang)
    async with session() as s:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                model.on("Top", lambda request: limit.reschedule(0) or hang(request))
                await s.run("Top")
        assert not s.busy
        model.on("Top", "Done")
        assert (await s.resume()).text == "Done"


async def test_resuming_a_dispatch_after_a_conversation_gives_its_own_status(model, session):
    model.on("Top", "Hello")
    model.on("Work", hang)
    async with session() as s:
        await s.run("Top")
        await s.start("default", "Work")
        await model.until("Work")
    model.on("Work", refuse)
    async with session(session=s.id) as s:
        report = await s.resume()
    assert (report.status, [child.status for child in report.children]) == ("failed", ["failed"])


async def test_an_interruption_does_not_renew_the_turn_limit(model, session):
    look = call("Glob", pattern="*")
    model.on("Work", look, look, hang)
    async with session(max_turns=3) as s:
        await s.start("explorer", "Work")
        await model.until("Work", 3)
    model.on("Work", look)
    async with session(session=s.id) as s:
        (child,) = (await s.resume()).children
    assert (child.status, child.turns) == ("max_turns", 3)


async def test_a_listener_that_raises_harms_neither_the_run_nor_other_listeners(model, session):
    heard = []
    model.on("Top", "Done")
    async with session() as s:
        s.subscribe(lambda event: 1 / 0, deltas=True)
        s.subscribe(heard.append)
        assert (await s.run("Top")).status == "completed"
    assert type(heard[-1]).__name__ == "RunFinished"


async def test_a_handle_keeps_its_own_report_when_the_next_request_begins(model, session):
    model.on("Top", hang)
    async with asyncio.timeout(20), session() as s:
        first = await s.send("Top")
        await model.until("Top")
        s.interrupt()
        await s.send("Again")
        assert (await first.wait()).status == "cancelled"


async def test_the_total_counts_a_dispatch_that_outlasts_the_conversation(model, session):
    async def late(request):
        await top.wait()
        return "Done"

    model.on("Top", "Done")
    model.on("Work", late)
    async with session() as s:
        top = await s.send("Top")
        await s.dispatch("default", "Work")
        assert s.report.usage.output_tokens == 40


async def test_a_resumed_run_keeps_all_its_results_and_denials(model, session, project):
    (project / "a.py").write_text("THE_DETAIL\n")
    first = call("Read", file_path="a.py") + call("Write", file_path="b", content="")
    model.on("Work", first, *[call("Glob", pattern="*")] * 3, hang)
    async with session() as s:
        await s.start("explorer", "Work")
        await model.until("Work", 5)
    model.on("Work", "Done")
    async with session(session=s.id) as s:
        (child,) = (await s.resume()).children
    assert (child.status, child.receipt.tool_calls) == ("completed", 5)
    assert "Write" in child.receipt.denied[0].reason
    assert b"THE_DETAIL" in model.requests[-1].raw


@pytest.mark.parametrize("direct", [False, True])
async def test_a_resume_whose_model_is_gone_says_so_and_another_takes_over(
    session, project, monkeypatch, direct
):
    script = """
    [[conversation]]
    task = "^Top"
    reply = [
      { calls = [{ tool = "Agent", subagent_type = "plan", prompt = "Work" }] },
      { text = "Done" },
    ]
    [[conversation]]
    reply = [{ text = "Worked", delay = %d }]
    """
    (project / "old.toml").write_text(script % 600)
    (project / "new.toml").write_text(script % 0)
    monkeypatch.setenv("DEPUTE_MODEL", "script/old.toml")
    async with session() as s:
        await (s.start("plan", "Work") if direct else s.send("Top"))
        await until(s, lambda event: event.run != s.id)
    (project / "old.toml").unlink()
    monkeypatch.setenv("DEPUTE_MODEL", "script/new.toml")
    async with asyncio.timeout(10):
        with pytest.raises(UsageError, match=r"old\.toml"):
            async with session(session=s.id) as again:
                await again.resume()
        async with session(session=s.id, model="script/new.toml") as again:
            assert again.report.status == "cancelled"
            report = await again.resume()
    assert {(run.status, run.model) for run in report.walk()} == {("completed", "script/new.toml")}


async def test_limits_given_to_a_resume_bind_the_runs_that_it_carries_on(model, session):
    model.on("Top", agent("Work"), call("Glob", pattern="*"))
    model.on("Work", hang)
    async with session(max_turns=9) as s:
        await s.send("Top")
        await model.until("Work")
    model.on("Work", call("Glob", pattern="*"))
    async with session(session=s.id, max_turns=3) as again:
        report = await again.resume()
    assert [(run.status, run.turns) for run in report.walk()] == [("max_turns", 3)] * 2


async def test_a_reply_cut_off_before_any_text_adds_nothing_to_the_answer(session, project):
    (project / "s.toml").write_text("""
    [[conversation]]
    reply = [
      { text = "Let me look.", calls = [{ tool = "Glob", pattern = "*" }] },
      { thinking = "Hm", stop = "length" },
      { text = "The ", stop = "length" },
      { text = "answer" },
    ]
    """)
    async with session(model="script/s.toml") as s:
        assert (await s.run("Go")).text == "The answer"
