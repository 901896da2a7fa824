import pytest
from aiohttp import web
from support.scripted import call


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
    assert (await cli("resume")).status == 1
    assert len(model.requests) == 3
    done = await cli("resume", "--retry-failed", "--json")
    assert done.status == 0
    assert {line["item"]: line["status"] for line in done.lines} == dict.fromkeys(
        "abc", "completed"
    )
    assert len(model.requests) == 4
