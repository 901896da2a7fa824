import asyncio

import pytest
from aiohttp import web
from support.scripted import call, hang


def refuse(request):
    return web.json_response({"error": {"message": "No"}}, status=400)


async def test_a_map_gives_one_report_for_each_item(model, session):
    model.on("Item", lambda request: request.task.upper())
    async with session(max_parallel=4) as s:
        reports = [report async for report in s.map("default", "Item {item} {x}", range(120))]
    assert {r.item: r.text for r in reports} == {str(n): f"ITEM {n} {{X}}" for n in range(120)}
    assert model.peak <= 4


async def test_a_map_stops_when_the_first_ten_fail(model, session):
    model.on("Item", refuse)
    async with session(max_parallel=2) as s:
        reports = [report async for report in s.map("default", "Item {item}", range(100))]
    assert len(reports) == 100
    assert 10 <= len(model.requests) <= 12
    assert "first 10 items all failed" in reports[50].error


async def test_the_parent_gets_a_bounded_digest_with_failures_first(model, session, project):
    for n in range(300):
        (project / f"{n:03}.py").touch()
    model.on(
        "Top", call("AgentMap", subagent_type="default", prompt="See {item}", glob="*.py"), "OK"
    )
    model.on("See", "word " * 1000)
    model.on("See 250", refuse)
    async with session(max_agents=300) as s:
        report = await s.run("Top")
    digest = model.sent("Top")[-1].last
    assert len(report.children) == 300
    assert digest.startswith("300 items: 299 completed, 1 failed.")
    assert digest.index("250.py") < digest.index("000.py")
    assert len(digest) < 100_000


async def test_a_map_past_the_agent_limit_starts_nobody(model, session):
    model.on("Top", call("AgentMap", subagent_type="default", prompt="{item}", items=[1, 2]), "OK")
    async with session(max_agents=1) as s:
        assert not (await s.run("Top")).children
    assert "--max-agents" in model.requests[-1].last


@pytest.mark.parametrize(
    ("name", "content", "items"),
    [
        ("items.txt", "\ufeffa b\r\n\r\n  c  \r\n", ["a b", "c"]),
        ("items.JSON", '["a", 2, {"k": 1}]', ["2", "a", '{"k":1}']),
        ("items.jsonl", '"a"\n\n{"k": 1}\n', ["a", '{"k":1}']),
        ("items.csv", '"a, b"\nc\n', ["a, b", "c"]),
        ("items.csv", '"a, b, c";d\n1;2\n', ['{"a, b, c":"1","d":"2"}']),
        ("items.tsv", "a, b\nc, d\n", ["a, b", "c, d"]),
        ("items.csv", "id;name\r\n1;Zoë\r\n;\r\n", ['{"id":"1","name":"Zoë"}']),
    ],
)
async def test_item_files(model, cli, project, name, content, items):
    (project / name).write_bytes(content.encode())
    model.on("Item", "Done")
    done = await cli(
        "map", "--agent", "default", "--prompt", "Item {item}", "--items", name, "--json"
    )
    assert (done.status, sorted(line["item"] for line in done.lines)) == (0, items)


async def test_resume_reruns_only_what_is_asked_for(model, cli):
    model.on("Item", "Done")
    model.on("Item b", refuse)
    command = "map", "--agent", "default", "--prompt", "Item {item}", "--items", "-", "--json"
    assert (await cli(*command, "--limit", 3, stdin=b"a\nb\nc\nd\n")).status == 1
    model.on("Item b", "Done")
    again = await cli("resume")
    assert (again.status, "--retry-failed" in again.err) == (1, True)
    assert len(model.requests) == 3
    done = await cli("resume", "--retry-failed", "--json")
    assert done.status == 0
    assert {line["item"]: line["status"] for line in done.lines} == dict.fromkeys(
        "abc", "completed"
    )
    assert len(model.requests) == 4


async def test_a_session_closes_while_its_map_is_only_partly_read(model, session):
    model.on("Item", hang)
    model.on("Item 0", "Done")
    async with asyncio.timeout(20), session() as s:
        reports = s.map("default", "Item {item}", range(5))
        assert (await anext(reports)).item == "0"
    assert s.id


async def test_an_interruption_withdraws_the_question_at_a_limit(model, session):
    async def ask(reason):
        s.interrupt()
        await asyncio.Event().wait()

    model.on("Item", "Done")
    async with asyncio.timeout(20), session(max_agents=1, on_limit=ask) as s:
        reports = [report async for report in s.map("default", "Item {item}", range(3))]
    assert len(reports) == 3


async def test_a_retry_takes_the_model_and_limits_that_are_given_now(model, cli):
    model.on("Item", lambda r: refuse(r) if r.body["model"] == "wrong" else "Done")
    command = "map", "--agent", "default", "--prompt", "Item {item}", "--items", "-"
    items = "\n".join(map(str, range(40))).encode()
    first = await cli(*command, "--model", "openai/wrong", stdin=items)
    assert "--retry-failed" in first.err
    done = await cli("resume", "--retry-failed", "--model", "openai/scripted", "--json")
    assert (done.status, len(done.lines)) == (0, 40)


async def test_resume_finishes_a_models_map_that_ran_out_of_budget(model, session):
    items = list(range(30))
    ask = call("AgentMap", subagent_type="default", prompt="See {item}", items=items)
    model.usage = lambda r: (len(r.raw) // 4, 50 if r.task == "Top" else min(r.max_tokens, 4000))
    model.on("Top", ask, "Partial", "Whole")
    model.on("See", lambda request: f"Saw {request.task[4:]}.")
    async with session(max_tokens=60_000, max_parallel=2) as s:
        assert (await s.run("Top")).status == "over_budget"
    assert "Saw 0." in model.sent("Top")[-1].last
    async with session(session=s.id, max_tokens=900_000) as s:
        report = await s.resume()
    assert [run.status for run in report.walk()] == ["completed"] * 31
    assert (len(model.sent("See")), len(model.sent("Top"))) == (30, 3)
    assert all(f"Saw {item}.".encode() in model.requests[-1].raw for item in items)


async def test_items_that_never_started_do_not_crowd_out_results(model, session):
    ask = call("AgentMap", subagent_type="default", prompt="See {item}", items=list(range(1000)))
    model.usage = lambda r: (len(r.raw) // 4, 50 if r.task == "Top" else min(r.max_tokens, 4000))
    model.on("Top", ask, "Partial")
    model.on("See", "Paid for")
    async with session(max_tokens=100_000, max_agents=1000) as s:
        report = await s.run("Top")
    paid = sum(child.status == "completed" for child in report.children)
    assert report.text == "Partial"
    assert model.sent("Top")[-1].last.count("Paid for") == paid > 0


@pytest.mark.parametrize(("tokens", "items", "whole"), [(200_000, 100, True), (12_000, 20, False)])
async def test_a_digest_follows_the_parents_window(model, session, tokens, items, whole):
    ask = call("AgentMap", subagent_type="default", prompt="See {item}", items=list(range(items)))
    model.on("Top", ask, "OK")
    model.on("See", "Start " + "word " * 240 + "End")
    window = {"model_info": {"openai/scripted": {"context_window": tokens}}}
    async with session(settings=window) as s:
        await s.run("Top")
    digest = model.sent("Top")[-1].last
    assert (digest.count("Start"), digest.count("End")) == (items, items * whole)


async def test_a_map_that_was_left_behind_gets_a_bounded_digest(model, session):
    items = list(range(60))
    model.on(
        "Top", call("AgentMap", subagent_type="default", prompt="Item {item}", items=items), "OK"
    )
    model.on("Item", "word " * 2000)
    model.on("Item 50", hang)
    async with session(max_parallel=1) as s:
        top = await s.send("Top")
        await model.until("Item 50")
        s.interrupt()
        await top.wait()
        await s.run("What now?")
    (result,) = model.requests[-1].results
    assert result.startswith("Cancelled with 9 items not started.\n51 items: 50 completed")
    assert (result.count("<report "), len(result) < 100_000) == (50, True)


async def test_a_retry_asks_again_after_a_refusal(model, session):
    model.on("Item", lambda request: model.stream("No", request, "content_filter"), "Done")
    async with session() as s:
        assert [r.status async for r in s.map("default", "Item {item}", ["a"])] == ["failed"]
        assert (await s.resume(retry_failed=True)).status == "completed"
