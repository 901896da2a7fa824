import asyncio

from support.scripted import agent, call

from depute import AgentSpec, Decision

LEAD = AgentSpec("lead", "Leads", "Lead.", can_spawn=True)


def write(name):
    return call("Write", file_path=name, content="new text\n")


async def test_a_grandchilds_request_names_it_and_a_refusal_reaches_it(model, session, project):
    asked = []

    async def approve(request):
        asked.append(request)
        return Decision("no", "Use b.txt")

    model.on("Top", agent("Lead", "lead"), "Done")
    model.on("Lead", agent("Write", "editor"), "Done")
    model.on("Write", write("a.txt"), "Refused")
    async with session(approve=approve, agents=[LEAD]) as s:
        await s.run("Top")
    (request,) = asked
    assert (request.ancestors, request.agent) == (("main", "lead"), "editor")
    assert "+new text" in request.preview
    assert "Use b.txt" in model.sent("Write")[-1].last
    assert not (project / "a.txt").exists()
    kinds = [type(event).__name__ async for event in s.events()]
    assert kinds.count("ApprovalAsked") == kinds.count("ApprovalAnswered") == 1


async def test_with_nobody_to_ask_the_refusal_names_the_flag(model, session, project):
    model.on("Write", write("a.txt"), "Refused")
    async with session() as s:
        (denial,) = (await s.dispatch("editor", "Write")).receipt.denied
    assert "--allow" in denial.reason
    assert not (project / "a.txt").exists()


async def test_one_answer_settles_identical_requests(model, session):
    asked = []

    async def approve(request):
        asked.append(request)
        while len(s.pending_approvals) < 5:
            await asyncio.sleep(0.01)
        return True

    model.on("Run", call("Bash", command="touch made"), "Done")
    async with session(approve=approve) as s:
        reports = await asyncio.gather(*(s.dispatch("general", "Run") for _ in range(5)))
    assert len(asked) == 1
    assert [report.receipt.commands[0].exit_code for report in reports] == [0] * 5


async def test_waiting_takes_neither_time_nor_a_slot(model, session, project):
    async def approve(request):
        assert (await s.dispatch("default", "Other")).status == "completed"
        await asyncio.sleep(2.1)
        return "once"

    model.on("Write", write("a.txt"), "Done")
    model.on("Other", "Done")
    async with session(approve=approve, timeout=2, max_parallel=1) as s:
        assert (await s.dispatch("editor", "Write")).status == "completed"
    assert (project / "a.txt").exists()


async def test_how_long_each_answer_lasts(model, session):
    async def times_asked(answer):
        asked = []

        async def approve(request):
            asked.append(request)
            return answer

        async with session(approve=approve) as s:
            for _ in range(2):
                assert not (await s.dispatch("general", "Run")).receipt.denied
        return len(asked)

    model.on("Run", call("Bash", command="touch made"), "Done")
    assert [await times_asked(a) for a in ("once", "session", "always", "once")] == [2, 1, 1, 0]


async def test_a_callback_that_breaks_means_no(model, session, project):
    async def approve(request):
        raise RuntimeError("Broken")

    model.on("Write", write("a.txt"), "Refused")
    async with session(approve=approve) as s:
        assert (await s.dispatch("editor", "Write")).receipt.denied
    assert not (project / "a.txt").exists()


async def test_a_looser_mode_settles_what_waits(model, session, project):
    async def approve(request):
        s.mode = "edit"
        await asyncio.Event().wait()

    model.on("Write", write("a.txt"), "Done")
    async with session(approve=approve) as s:
        await s.dispatch("editor", "Write")
    assert (project / "a.txt").exists()
