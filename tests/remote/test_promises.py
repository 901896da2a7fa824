"""What holds for a local child holds for one on a worker. The model is scripted."""

import asyncio
import random
import signal
import ssl
import sys
from contextlib import closing, suppress

import msgspec
import pytest
from aiohttp import web
from support.fleet import said, stored, until
from support.folders import commit, sh, shelf
from support.scripted import agent, call, hang
from support.stack import sql

from depute.core import events as ev
from depute.core.errors import DeputeError
from depute.runtimes.remote.temporal import Scheduler

LEAD = {"name": "lead", "description": "Leads", "prompt": "Lead.", "can_spawn": True}


def remote(session, **arguments):
    return session(remote=True, **arguments)


async def test_a_child_reads_the_callers_files_and_is_seen_like_a_local_one(
    fleet, model, project, cli, database, stack
):
    await fleet.start("w", env={"OPENAI_API_KEY": "sk-of-the-worker-0123"})
    (project / "a.py").write_text("x = 'not committed'\n")
    model.on("Ask", agent("Find x"), "It is found")
    reads = call("Read", file_path=str(project / "a.py")) + call("Grep", pattern="hidden")
    model.on("Find", reads, "See a.py:1")
    done = await cli("run", "Ask where x is", "--remote", "--events")
    assert done.status == 0, done.err
    read, searched = model.sent("Find")[-1].results
    assert "not committed" in read and ".env" not in searched

    events = await stored()
    assert [line["seq"] for line in done.lines if line.get("seq")] == [e.seq for e in events]
    (claim,) = said(events, "Claimed")
    assert claim.note["worker"] == "w"
    shown = (await cli("sessions", "show", events[0].run, "--json")).json
    (child,) = shown["children"]
    assert (child["status"], child["turns"]) == ("completed", 2)
    assert child["receipt"]["citations"] == [{"path": "a.py", "line": 1, "status": "seen"}]
    assert shown["usage"]["output_tokens"] == 80
    for table in ("events", "parcels"):
        assert not any(b"sk-" in row[0] for row in sql(database.url, f"SELECT body FROM {table}"))

    from temporalio.client import Client

    client = await Client.connect(stack.env["TEMPORAL_ADDRESS"])
    handoff = said(events, "Sent")[0].note["id"]
    history = await client.get_workflow_handle(f"{claim.run}/{handoff}").fetch_history()
    payloads = history.events[0].workflow_execution_started_event_attributes.input.payloads
    assert [msgspec.json.decode(each.data) for each in payloads] == [claim.run, handoff]


async def test_changes_come_back_through_the_check_and_the_merge(
    fleet, model, project, session, cli
):
    await fleet.start("w")
    look = call("Bash", command=f"cat {project}/a.py .env; echo bad >b.txt; git status --short")
    model.on("Make", look, "Done", call("Bash", command="echo good >b.txt; rm a.py"), "Fixed")
    async with remote(session, mode="edit") as s:
        report = await s.dispatch("general", "Make b", check="grep -q good b.txt")
        assert report.status == "completed", report.error
        seen = model.sent("Make")[1].results[0]
        assert "x = 1" not in seen and "KEY" not in seen and "?? b.txt" in seen
        assert [check.exit_code for check in report.receipt.checks] == [1, 0]
        assert sorted(report.receipt.files_changed) == ["a.py", "b.txt"]
    assert sh(project, "git status --short; cat b.txt") == " D a.py\n?? b.txt\ngood\n"
    assert (await cli("undo", report.id)).status == 0
    assert sh(project, "git status --short") == ""


async def test_ignore_rules_from_outside_the_workspace_hold_on_a_worker(
    fleet, model, project, home, cli
):
    await fleet.start("w")
    commit(project, "mkdir -p app/web; echo 1 >app/web/b.py; echo /app/web/top >.gitignore")
    sh(project, "echo web/near >app/.gitignore; echo own >.git/info/exclude; echo old >app/web/top")
    sh(home, "mkdir -p .config/git; printf global >.config/git/ignore")
    model.on("Build", call("Bash", command="echo new | tee top near own global b.py"), "Done")
    options = "--agent", "general", "--mode", "edit", "-C", project / "app/web", "--json"
    report = (await cli("run", "Build", "--remote", *options)).json
    assert (report["status"], report["receipt"]["files_changed"]) == ("completed", ["b.py"])
    assert sh(project / "app/web", "ls; cat *") == "b.py\ntop\nnew\nold\n"


async def test_a_grant_holds_inside_the_workers_own_ceiling(fleet, model, project, session):
    await fleet.start("w", "--deny", "Bash", "--deny", "Read(theirs.txt)")
    sh(project, "echo 1 >ours.txt; echo 2 >theirs.txt")
    calls = [
        *call("Bash", command="ls"),
        *call("Read", file_path="theirs.txt"),
        *call("Write", file_path="locked.txt", content="no"),
        *call("Write", file_path="free.txt", content="yes"),
    ]
    model.on("Try", calls, "Done")
    model.on("Look", call("Write", file_path="a.py", content=""), "Done")
    async with remote(session, mode="bypass", deny=f"Edit({project}/locked.txt)") as s:
        report = await s.dispatch("general", "Try everything")
        reader = await s.dispatch("explorer", "Look")
    reasons = [denial.reason for denial in report.receipt.denied]
    assert ["worker w" in reason for reason in reasons] == [True, True, False]
    assert [denial.tool for denial in reader.receipt.denied] == ["Write"]
    assert sh(project, "git status --short").split()[1::2] == ["free.txt", "ours.txt", "theirs.txt"]


async def test_approvals_reach_the_caller_and_a_lasting_yes_reaches_the_worker(
    fleet, model, project, session
):
    await fleet.start("w")
    commands = ("touch one", "touch one", "mkdir two")
    model.on("Touch", *(call("Bash", command=command) for command in commands), "Done")
    asked, answers = [], iter(["session", "Not that", True])

    async def approve(request):
        asked.append(request.summary)
        return next(answers)

    async with remote(session, approve=approve, max_parallel=1) as s:
        report = await s.dispatch("general", "Touch them")
    assert asked == ["touch one", "mkdir two", "merge 1 file: one"]
    assert "Not that" in model.requests[-1].results[2]
    assert report.status == "completed" and (project / "one").exists()
    async with remote(session) as s:
        assert "--allow" in (await s.dispatch("general", "Touch them")).receipt.denied[0].reason


async def test_steering_follow_ups_and_cancel_reach_the_child(fleet, model, project, session):
    await fleet.start("w")
    go = asyncio.Event()

    async def when_told(request):
        await go.wait()
        return "First"

    model.on("Wait", when_told, lambda request: f"Heard {request.last}")
    model.on("Write", call("Write", file_path="half.txt", content="half"), hang)
    async with remote(session, mode="edit") as s:
        child = await s.start("explorer", "Wait")
        await model.until("Wait")
        await child.send("left")
        go.set()
        assert (await child.wait()).text == "Heard left"
        await child.send("right")
        assert (await child.wait()).text == "Heard right"
        assert model.requests[-1].said == ["Wait", "left", "right"]

        writer = await s.start("editor", "Write half")
        await model.until("Write", 2)
        report = await writer.cancel()
        await until(lambda: not model.active)
    assert report.status == "cancelled" and not (project / "half.txt").exists()
    assert sh(project, f"git show {report.receipt.merge.ref}:half.txt") == "half"


async def test_a_childs_own_children_can_be_watched_asked_about_and_cancelled(
    fleet, model, project, session
):
    await fleet.start("w")
    both = agent("Add", "general", isolation="worktree") + agent(
        "Stall", "editor", isolation="worktree"
    )
    model.on("Lead", both, "Led")
    model.on("Add", call("Bash", command="echo new >new.txt"), "Added")
    model.on("Stall", call("Write", file_path="kept.txt", content="kept"), hang)
    asked = []

    async def approve(request):
        asked.append((request.agent, request.ancestors))
        return True

    async with remote(session, agents=[LEAD], approve=approve) as s:
        child = await s.start("lead", "Lead them")
        await model.until("Stall", 2)
        await until(lambda: s.cancel(f"{child.id}.1.1"))
        report = await child.wait()
    assert {each.agent: each.status for each in report.children} == {
        "general": "completed",
        "editor": "cancelled",
    }
    assert asked == [("general", ("main", "lead")), ("lead", ("main",))]
    assert (project / "new.txt").read_text() == "new\n"
    assert shelf(project) == [f"refs/depute/{child.id}.1.1"]
    assert report.usage.output_tokens == 100


async def test_two_workers_share_one_budget_which_only_the_caller_can_raise(fleet, model, session):
    await asyncio.gather(fleet.start("a", "--slots", "3"), fleet.start("b", "--slots", "3"))
    model.usage = lambda request: (1000, min(request.max_tokens, 8000))
    model.on("Spend", "Spent")
    model.on(
        "Lead",
        call("AgentMap", subagent_type="explorer", prompt="Spend {item}", items=[1, 2]),
        "Led",
    )
    answers = [True, False]

    async def on_limit(text):
        return answers.pop(0)

    async with remote(session, max_usd=0.2, on_limit=on_limit) as s:
        reports = [report async for report in s.map("explorer", "Spend {item}", range(20))]
        spent = s.report.usage.usd
    assert not answers and 0.35 < spent <= 0.4
    assert {report.status for report in reports} == {"completed", "over_budget"}
    assert {each.note["worker"] for each in said(await stored(), "Claimed")} == {"a", "b"}
    async with session(session=s.id, max_usd=1.0) as s:
        assert (await s.resume()).status == "completed"
    async with remote(session, agents=[LEAD], max_agents=5) as s:
        leads = await asyncio.gather(*(s.dispatch("lead", "Lead") for _ in range(3)))
    assert sum(len(list(lead.walk())) for lead in leads) == 5


async def test_what_a_worker_lacks_is_reported_with_its_name(fleet, model, session, monkeypatch):
    await fleet.start("w", settings='[mcp.broken]\ncommand = "/no/such/program"')
    model.on("Look", "Looked")
    servers = {
        name: {"command": sys.executable, "env": {"A": "b"}} for name in ("broken", "absent")
    }
    async with remote(session, settings={"mcp": servers}) as s:
        notes = (await s.dispatch("general", "Look")).receipt.notes
    assert [note.split()[:6] for note in notes] == [
        ["On", "worker", "w:", "The", "MCP", "server"]
    ] * 2
    assert "broken" in notes[0] and "absent" in notes[1]
    async with remote(session, model="anthropic/claude") as s:
        report = await s.dispatch("general", "Look")
    assert "Worker w" in report.error and "ANTHROPIC_API_KEY" in report.error


async def test_forks_typed_answers_and_an_agent_at_the_top(fleet, model, project, cli, monkeypatch):
    await fleet.start("w")

    def second(request):
        return "Forked" if "Go on" in request.last else "Done"

    model.on("Fork", agent("Go on", fork=True), second)
    assert (await cli("run", "Fork it", "--remote")).status == 0
    parent, fork, _ = model.sent("Fork")
    assert (fork.system, fork.body["tools"]) == (parent.system, parent.body["tools"])

    sh(project, "rm -rf .git .env a.py")  # a reader needs no repository, nor any file
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    model.on("Count", '{"n": 3}')
    options = "--agent", "plan", "--output-schema", '{"type": "object"}', "--remote", "--json"
    assert (await cli("run", "Count", *options)).json["output"] == {"n": 3}


async def test_with_no_worker_the_caller_is_told_and_can_resume(fleet, model, session):
    model.on("Look", "Looked")
    told = []
    async with remote(session, settings={"remote": {"patience": 1}}, notify=told.append) as s:
        report = await s.dispatch("explorer", "Look")
    assert "No worker is listening" in told[0]
    assert report.status == "failed" and "depute worker" in report.error
    await fleet.start("w")
    async with session(session=s.id, settings={"remote": {"patience": 60}}) as s:
        assert (await s.resume()).children[0].text == "Looked"


async def test_a_worker_that_has_stopped_listening_may_finish_its_run(
    fleet, model, session, monkeypatch
):
    await fleet.start("w")
    told, looks, claims = [], [], []

    async def unheard(scheduler):
        await until(lambda: claims)
        looks.append(DeputeError("No worker is listening."))
        return looks[-1]

    async def after_three_looks(request):
        await until(lambda: len(looks) >= 3)
        return "Looked"

    monkeypatch.setattr(Scheduler, "problem", unheard)
    model.on("Look", after_three_looks)
    async with remote(session, settings={"remote": {"patience": 0.5}}, notify=told.append) as s:
        s.subscribe(lambda event: claims.extend(said([event], "Claimed")))
        assert (await s.dispatch("explorer", "Look")).text == "Looked"
    assert "No worker is listening." in told


async def test_sigterm_lets_a_run_end_and_moves_a_slow_one_on(fleet, model, database, session):
    old = await fleet.start("old", "--grace", "3")
    draining = asyncio.Event()

    async def once_draining(request):
        await draining.wait()
        return "In time"

    async def slow(request):
        return call("Bash", command="cat b") if draining.is_set() else await hang(request)

    model.on("Quick", once_draining)
    model.on("Slow", call("Bash", command="echo saved >b"), slow, lambda request: request.last)
    async with remote(session, mode="edit") as s:
        quick, late = await s.start("explorer", "Quick"), await s.start("general", "Slow")
        await asyncio.gather(model.until("Quick"), model.until("Slow", 2))
        await fleet.start("new")
        old.signal(signal.SIGTERM)
        await until(lambda: "Draining" in old.log)
        draining.set()
        assert "saved" in (await late.wait()).text
        assert (await quick.wait()).text == "In time"
    assert await old.process.wait() == 0
    assert not list(old.home.glob("sessions/*"))
    events = await stored()
    claims = [(event.run, event.note["worker"]) for event in said(events, "Claimed")]
    assert sorted(claims) == [(quick.id, "old"), (late.id, "new"), (late.id, "old")]
    assert len(model.sent("Quick")) == 1
    rows = sql(database.url, "SELECT xmin, body FROM events")  # xmin names the transaction
    (wrote,) = (xmin for xmin, body in rows if b'"changes":[' in body and b"call_finished" in body)
    assert [xmin for xmin, body in rows if b'"Checkpoint"' in body] == [wrote]


@pytest.mark.parametrize(
    ("unset", "command", "message"),
    [
        ("DEPUTE_DATABASE_URL", ("run", "Hi", "--remote"), "set DEPUTE_DATABASE_URL"),
        ("DEPUTE_DATABASE_URL", ("worker",), "needs DEPUTE_DATABASE_URL"),
        ("", ("worker", "--slots", "0"), "at least one slot"),
    ],
)
async def test_a_wrong_set_up_is_named(fleet, cli, monkeypatch, unset, command, message):
    monkeypatch.delenv(unset or "UNUSED", raising=False)
    done = await cli(*command)
    assert done.status == 2 and message in done.err


async def test_a_reply_streams_to_the_callers_listeners(fleet, model, session):
    await fleet.start("w")
    heard, text = [], "字" * 3000

    async def slowly(request):
        async def body():
            chunk = {"choices": [{"index": 0, "delta": {"content": text}}]}
            yield b"data: %b\n\n" % msgspec.json.encode(chunk)
            await until(lambda: "".join(heard) == text)
            yield model.stream("!", request).body

        return web.Response(body=body(), content_type="text/event-stream")

    model.on("Talk", call("Read", file_path="a.py"), slowly)
    async with remote(session) as s:
        s.subscribe(lambda e: isinstance(e, ev.Delta) and heard.append(e.text), deltas=True)
        assert (await s.dispatch("explorer", "Talk")).text == f"{text}!"


async def test_an_interrupted_map_resumes_and_a_conflict_is_redone(
    fleet, model, project, session, database
):
    await fleet.start("w")
    (project / "large.bin").write_bytes(random.Random(0).randbytes(2_000_000))
    resumed = asyncio.Event()

    def append(request):
        return call("Bash", command=f"echo {request.task[-1]} >>a.py")

    async def answer(request):
        await resumed.wait()
        return "Done"

    async def run_map():
        return [report.status async for report in s.map("general", "Append {item}", ["a", "b"])]

    model.on("Append", append, answer, append, "Redone")
    async with remote(session, mode="edit") as s:
        mapping = asyncio.create_task(run_map())
        await model.until("Append", 4)
        s.interrupt()
        assert await mapping == ["cancelled"] * 2
    assert len(shelf(project)) == 2
    resumed.set()
    async with session(session=s.id) as s:
        assert (await s.resume()).status == "completed"
    assert sorted((project / "a.py").read_text().splitlines()) == ["a", "b", "x = 1"]
    ((sent,),) = sql(database.url, "SELECT SUM(length(body)) FROM parcels")
    assert 2_000_000 < sent < 4_200_000  # once by each of the two callers, at most


async def test_a_grandchild_whose_worker_dies_keeps_just_the_files_of_its_finished_calls(
    fleet, model, project, session
):
    doomed = await fleet.start("doomed")
    commands = "echo kept >b.txt", "echo lost >>b.txt; touch half; sleep 600", "echo last >>b.txt"
    model.on("Lead", agent("Add", "general", isolation="worktree"), "Led")
    model.on("Add", *(call("Bash", command=command) for command in commands), "Added")
    async with remote(session, agents=[LEAD], mode="edit") as s:
        child = await s.start("lead", "Lead")
        await until(lambda: any(doomed.home.glob("sessions/*/*/store/worktrees/*/tree/half")))
        doomed.signal(signal.SIGKILL)
        await fleet.start("heir", env={"DEPUTE_HOME": str(doomed.home)})
        assert (await child.wait()).status == "completed"
    assert "Outcome unknown" in model.sent("Add")[-1].results[1]
    assert sh(project, "git status --short; cat b.txt") == "?? b.txt\nkept\nlast\n"
    assert len(list(doomed.home.glob("sessions/*"))) == 1  # what the dead one left is gone


async def test_temporal_is_reached_through_mutual_tls(
    fleet, model, session, stack, tmp_path, monkeypatch, need
):
    need("openssl", "apt install openssl")
    sh(
        tmp_path,
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1';"
        "$new -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign;"
        "$new -subj /CN=leaf -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:temporal.test",
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def forward(reader, writer):
        inner = await asyncio.open_connection(*stack.env["TEMPORAL_ADDRESS"].split(":"))
        await asyncio.gather(pipe(reader, inner[1]), pipe(inner[0], writer))

    await fleet.start("w")
    model.on("Look", "Looked")
    files = {f"tls_{name}": str(tmp_path / f"{name}.pem") for name in ("ca", "cert", "key")}
    with closing(await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)) as proxy:
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("TEMPORAL_API_KEY", "a-key-for-temporal")
        secure = {"remote": files | {"tls_server_name": "temporal.test"}}
        async with remote(session, settings=secure) as s:
            assert (await s.dispatch("explorer", "Look")).text == "Looked"
        with pytest.raises(DeputeError, match=r"Temporal at .* cannot be used"):
            async with remote(session, settings={"remote": files}):  # for another name
                pass


async def test_hooks_modes_time_limits_and_attempts_hold_on_a_worker(
    fleet, model, project, session
):
    await fleet.start("w")
    hook = {"event": "PreToolUse", "matcher": "Write", "command": "echo Not now >&2; exit 2"}
    model.on("Hooked", call("Write", file_path="b.txt", content="b"), "Done")
    model.on("Try", call("Bash", command="echo won >>c.txt"), "Done")
    model.on("Stall", hang)

    async def after_the_switch(request):
        s.mode = "plan"
        while not said(await stored(), "Rules"):
            await asyncio.sleep(0.02)
        return call("Read", file_path="a.py")  # whose commit brings the worker the news

    model.on("Late", after_the_switch, call("Bash", command="touch d.txt"), "Done")
    async with remote(session, mode="edit", settings={"hooks": [hook]}) as s:
        assert "Not now" in (await s.dispatch("editor", "Hooked")).receipt.denied[0].reason
        assert (await s.dispatch("general", "Try", attempts=2)).status == "completed"
        assert "plan mode" in (await s.dispatch("general", "Late")).receipt.denied[0].reason
    assert sh(project, "git status --short; cat c.txt") == "?? c.txt\nwon\n"
    async with remote(session, timeout=0.5) as s:
        assert (await s.dispatch("explorer", "Stall")).status == "timed_out"
