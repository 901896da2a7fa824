import asyncio
import re

import pytest
from support.console import start_server
from support.scripted import agent, call, finish, hang, start_depute
from support.stack import running_stack

from depute.core.errors import UsageError

WRITE = call("Write", file_path="a.txt", content="new\n")


async def test_dispatch_answers_with_the_report(server, model, project):
    (project / "a.py").write_text("x = 1\n")
    model.on("Find", call("Read", file_path="a.py"), "At a.py:1")
    model.on("Write", WRITE, '{"done": false}')
    ann = server.user("ann", "run")
    report = (await ann("POST /api/dispatch", subagent_type="explorer", prompt="Find")).json
    assert (report["status"], report["receipt"]["files_read"]) == ("completed", ["a.py"])
    assert (await ann(f"GET /api/runs/{report['id']}")).json == report
    task = {"subagent_type": "general", "prompt": "Write", "output": {"type": "object"}}
    unasked = (await ann("POST /api/dispatch", **task)).json
    assert unasked["receipt"]["denied"] and unasked["output"] == {"done": False}
    assert (await ann("POST /api/dispatch", subagent_type="nobody", prompt="Go")).status == 400
    assert (await ann(f"GET /api/runs/{report['id']}9")).status == 404
    page = (await ann("GET /api/sessions?limit=1")).json
    assert (len(page["sessions"]), page["next"]) == (1, 1)
    assert (await ann("GET /api/sessions?limit=1&offset=1")).json["next"] is None


async def test_chat_approve_and_keep(server, model, project):
    again = call("Write", file_path="a.txt", content="newer\n")
    model.on(
        "Go", agent("Write", "general"), "Done", call("Read", file_path="a.txt"), again, "Again"
    )
    model.on("Write", WRITE, "Written")
    ann = server.user("ann", "run")
    route = await ann.approval(session := await ann.start("Go"))
    assert (await ann("GET /api/sessions")).json["waiting"] == [session]
    assert (await ann(f"DELETE /api/sessions/{session}")).status == 409
    assert (await ann(route, answer="always")).status == 403
    assert [(await ann(route, answer="session")).status for _ in range(2)] == [204, 409]
    child = (await ann.finish(session))["children"][0]["id"]
    assert "+new" in (await ann(f"GET /api/runs/{child}/diff")).json["patch"]
    entries = (await ann(f"GET /api/runs/{child}/transcript")).json["entries"]
    assert entries[-1]["html"] == "<p>Written</p>\n"
    (entry,) = (await ann("GET /api/log")).json["entries"]
    assert (entry["kind"], entry["subject"], entry["by"]) == ("approved", "Write a.txt", "ann")

    await ann(f"POST /api/sessions/{session}/messages", text="More")
    assert (await ann.finish(session))["text"] == "Again"
    assert (project / "a.txt").read_text() == "newer\n"  # the approval lasted
    for action, shown in ("archive", 0), ("restore", 1):
        await ann(f"POST /api/sessions/{session}/{action}")
        assert len((await ann("GET /api/sessions")).json["sessions"]) == shown
    assert (await ann(f"DELETE /api/sessions/{session}")).status == 204
    assert (await ann(f"GET /api/runs/{child}")).status == 404
    assert not (await ann("GET /api/log")).json["entries"]


async def test_events_carry_on_from_an_id(server, model):
    model.on("Go", agent("Look") + agent("Look"), "Done")
    model.on("Look", "Seen")
    admin = server.admin
    session = await admin.start("Go")
    stream = await admin(f"GET /api/runs/{session}/events")
    events = stream.events
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[-1]["type"], events[-1]["run"]) == ("run_finished", session)
    assert "You find things" not in stream.text  # a definition takes view-agents
    rest = await admin(f"GET /api/runs/{session}/events", headers={"last-event-id": "5"})
    assert rest.events == events[5:]
    child = f"{session}.1.0"
    own = (await admin(f"GET /api/runs/{child}/events")).events
    assert own and own == [event for event in events if event["run"] == child]


async def test_viewers_that_come_in_turn_share_one_reading(server, model, monkeypatch):
    monkeypatch.setattr("depute.web.channel.LINGER", 600)
    model.on("", "Done")
    await server.admin.finish(session := await server.admin.start("Go"))
    journal, read = server.site.history.journal, []
    stored = journal.events

    async def counted(*run, **how):
        read.extend(events := await stored(*run, **how))
        return events

    monkeypatch.setattr(journal, "events", counted)
    again = await server.admin(f"GET /api/runs/{session}/events")
    assert again.events[-1]["type"] == "run_finished" and not read


async def test_a_crowd_that_falls_behind_misses_nothing(server, model, monkeypatch):
    monkeypatch.setattr("depute.web.channel.MAX_SENT", 6)
    model.on("", hang)
    url = f"{server.address}/api/runs/{await server.admin.start('Go')}/events?follow=true"
    await model.until("Go")

    async def watch():
        async with server.http.get(url, headers=server.admin.headers) as stream:
            return re.findall(rb"id: (\d+)", await stream.content.readuntil(b'"state"'))

    assert await asyncio.gather(watch(), watch(), watch()) == [[b"1", b"2", b"3", b"4", b"5"]] * 3


async def test_a_crowd_sees_the_same_on_postgres(model, project, monkeypatch):
    model.on("Go", WRITE, "Done")
    with running_stack().database() as database:
        monkeypatch.setenv("DEPUTE_DATABASE_URL", database.url)
        async with start_server(project) as server:
            ann = server.user("ann", "run")
            route = await ann.approval(session := await ann.start("Go"))
            crowd = asyncio.gather(*(ann(f"GET /api/runs/{session}/events") for _ in range(5)))
            await ann(route, answer="no", message="Not now")
            first, *others = [each.events for each in await crowd]
            assert first[-1]["type"] == "run_finished" and others == [first] * 4
            log = (await ann("GET /api/log")).json["entries"]
            assert [each["kind"] for each in log] == ["denied", "refused"]
            assert (await ann("GET /api/dashboard")).json["figures"][0]["calls"] == 1


async def test_a_dispatch_counts_once_on_the_dashboard(server, model):
    model.on("Go", "Done")
    await server.admin("POST /api/dispatch", subagent_type="explorer", prompt="Go")
    figures = (await server.admin("GET /api/dashboard")).json["figures"]
    assert [(each["agent"], each["calls"]) for each in figures] == [("explorer", 1)]


async def test_a_revoked_users_stream_ends(server, model):
    model.on("", hang)
    ann = server.user("ann", "run")
    url = f"{server.address}/api/runs/{(session := await ann.start('Go'))}/events?follow=true"
    async with ann.http.get(url, headers=ann.headers) as stream:
        while b'"state"' not in await stream.content.readline():
            pass
        server.site.accounts.revoke("ann")
        await server.admin(f"POST /api/runs/{session}/cancel")
        assert b"run_finished" not in await stream.read()


async def test_cancel_a_child_then_the_session_and_resume(server, model):
    model.on("Go", agent("Hang"), hang)
    model.on("Hang", hang)
    admin = server.admin
    session = await admin.start("Go")
    await model.until("Hang")
    assert (await admin(f"POST /api/runs/{session}.1.0/cancel")).status == 204
    await model.until("Go", 2)
    await admin(f"POST /api/runs/{session}/cancel")
    report = await admin.finish(session)
    assert report["status"] == report["children"][0]["status"] == "cancelled"
    model.on("Go", "Done")
    assert (await admin(f"POST /api/sessions/{session}/resume")).status == 202
    assert (await admin.finish(session))["text"] == "Done"


async def test_a_run_of_the_command_line_shows_up_live(server, model, project):
    release = asyncio.Event()

    async def later(request):
        await release.wait()
        return "Done"

    model.on("Go", later)
    process = await start_depute("run", "Go", cwd=project)
    await model.until("Go")
    (row,) = (await server.admin("GET /api/sessions")).json["sessions"]
    assert row["status"] == "running"
    assert (await server.admin(f"POST /api/sessions/{row['id']}/messages", text="Hi")).status == 409
    watching = asyncio.create_task(server.admin.finish(row["id"]))
    release.set()
    assert (await watching)["text"] == "Done"
    assert (await finish(process)).status == 0


async def test_a_start_that_cannot_resume_leaves_that_to_the_next(model, project):
    model.on("", hang)
    async with start_server(project) as server:
        session = await server.admin.start("Go")
    async with start_server(project, model="nowhere/model") as server:
        assert [text.partition(" ")[0] for text in server.warnings] == ["No", "Session"]
    with pytest.raises(UsageError, match="no source named"):
        async with start_server(project, source="absent"):
            pass
    model.on("", "Done")
    async with start_server(project) as server:
        assert (await server.admin.finish(session))["status"] == "completed"


async def test_a_restart_resumes_its_runs(model, project):
    model.on("", hang)
    async with start_server(project) as server:
        ann = server.user("ann", "run")
        working, cancelled = await ann.start("Go"), await ann.start("Stop")
        task = {"subagent_type": "explorer", "prompt": "Look", "wait": False}
        dispatched = (await ann("POST /api/dispatch", **task)).json["id"]
        await ann(f"POST /api/runs/{cancelled}/cancel")
        await ann.finish(cancelled)
    before = len(model.sent("Go"))
    crashing = await start_depute("serve", "--port", 0, cwd=project)
    await model.until("Go", before + 1)
    crashing.kill()
    await finish(crashing)
    model.on("", "Done")
    async with start_server(project) as server:
        ann = server.client(ann.token)
        reports = [await ann.finish(run) for run in (working, dispatched, cancelled)]
    assert [report["status"] for report in reports] == ["completed", "completed", "cancelled"]
