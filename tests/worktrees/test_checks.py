"""Checks, the merge queue and attempts, end to end with a scripted model."""

import asyncio
import sys

import pytest
from support.folders import commit, files_in, sh, shelf
from support.scripted import agent, call, hang

from depute.engine.delivery.checks import with_item


def write(path, content="x"):
    return call("Write", file_path=path, content=content)


def together(count, reply="Done"):
    barrier = asyncio.Barrier(count)

    async def wait(request):
        await barrier.wait()
        return reply

    return wait


@pytest.fixture
def log(tmp_path):
    """A file that checks can write, and the settings that let them."""
    (folder := tmp_path / "log").mkdir()
    return folder / "checks", {"sandbox": {"writable": [str(folder)]}}


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_a_failure_goes_back_with_its_output(model, session, project, isolation):
    commit(project)
    model.on("Work", write("a"), "Done", write("b"), "Now done")
    async with session(mode="edit") as s:
        check = "echo $((6*7)); cat b || { touch litter; false; }"
        report = await s.dispatch("general", "Work", check=check, isolation=isolation)
    assert (report.status, report.text) == ("completed", "Now done")
    assert [check.exit_code for check in report.receipt.checks] == [1, 0]
    assert "42\n" in model.requests[2].last
    assert sorted(files_in(project)) == ["a", "b"] + ["litter"] * (not isolation)


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_after_two_retries_it_has_failed(model, session, project, isolation):
    commit(project)
    model.on("Work", write("a"), "Done")
    async with session(mode="edit") as s:
        report = await s.dispatch("general", "Work", check="exit 3", isolation=isolation)
    assert report.status == "check_failed"
    assert [check.exit_code for check in report.receipt.checks] == [3, 3, 3]
    assert (project / "a").exists() == (not isolation) == (not shelf(project))


async def test_a_check_needs_the_dispatchers_grant_and_not_the_childs(model, session, project):
    model.on("Work", write("a"), "Done")
    async with session(mode="edit") as s:
        assert (await s.dispatch("editor", "Work", check="test -e a")).status == "completed"
    for terms in ({"mode": "edit", "deny": ["Bash(git:*)"]}, {"mode": "ask"}):
        async with session(**terms) as s:
            report = await s.dispatch("general", "Never", check="git gc")
        assert (report.status, report.receipt.denied[0].tool) == ("failed", "Bash")
    assert not model.sent("Never")


@pytest.mark.parametrize(
    ("check", "reason"),
    [("no-such-tester -q", "not installed"), ("echo 'a", "EOF"), (" ", "empty")],
)
async def test_a_check_that_could_never_run_is_refused_first(model, session, check, reason):
    async with session(mode="edit") as s:
        report = await s.dispatch("general", "Never", check=check)
    assert report.status == "failed"
    assert reason in report.error
    assert not model.requests


async def test_the_child_may_write_its_checks_program(model, session):
    model.on("Work", call("Bash", command="echo true > t; chmod +x t"), "Done")
    async with session(mode="edit") as s:
        assert (await s.dispatch("general", "Work", check="./t")).status == "completed"


async def test_one_approval_covers_every_run_of_a_check(model, session):
    model.on("Work", "Done")
    asked = []

    async def approve(request):
        asked.append((request.preview, len(model.requests)))
        return True

    async with session(mode="ask", approve=approve) as s:
        await s.dispatch("general", "Work", check="touch a; false")
    assert asked == [("touch a; false", 0)]


async def test_changes_that_pass_alone_cannot_land_broken_together(model, session, project):
    commit(project)
    model.on("", lambda request: write(request.task), together(2), "Nothing to fix")
    async with session(mode="edit") as s:
        how = {"isolation": "worktree", "check": "! test -e a -a -e b"}
        reports = await asyncio.gather(*(s.dispatch("general", name, **how) for name in "ab"))
    assert sorted(report.status for report in reports) == ["check_failed", "completed"]
    assert len(files_in(project)) == len(shelf(project)) == 1


async def test_a_batch_is_checked_once_and_bisected_on_failure(model, session, project, log):
    commit(project)
    model.on("", lambda request: write(request.task), together(12), "No idea")
    items = [f"good{n}" for n in range(11)]
    items.insert(5, "bad")
    async with session(mode="edit", settings=log[1] | {"limits": {"check_retries": 0}}) as s:
        how = {"isolation": "worktree", "check": f"echo >> {log[0]}; sleep 0.1; test ! -e bad"}
        reports = [report async for report in s.map("general", "{item}", items, **how)]
    assert [report.item for report in reports if report.status != "completed"] == ["bad"]
    assert set(files_in(project)) == set(items) - {"bad"}
    assert all(len(report.receipt.checks) == 1 for report in reports)
    assert len(log[0].read_text()) < len(items)


@pytest.mark.parametrize("obstacle", ["refusal", "edit"])
@pytest.mark.parametrize(
    ("check", "landed"), [("test ! -e a || grep -v mine b", []), ("true", ["a"])]
)
async def test_what_is_left_of_a_batch_is_checked_again(
    model, session, project, check, landed, obstacle
):
    commit(project)
    asked = []

    async def in_turn(request):
        while len(waiting) < ["first", "a", "b"].index(request.task):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        waiting.append(request.task)
        return "Done"

    async def approve(request):
        if "+++ b/first" in request.preview:  # hold the queue until the others are in it
            await model.until("b", 2)
            while len(waiting) < 3:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
        asked.append(request.preview)
        if "+++ b/b" in request.preview:
            (project / "b").write_text("mine\n")
            return obstacle != "refusal"
        return True

    waiting = []
    model.on("", lambda request: write(request.task), in_turn)
    limits = {"limits": {"check_retries": 0}}
    async with session(mode="ask", approve=approve, settings=limits) as s:
        how = {"isolation": "worktree", "check": check}
        await asyncio.gather(*(s.dispatch("general", name, **how) for name in ("first", "a", "b")))
    assert sorted(files_in(project)) == [*landed, "b", "first"]
    assert sum("+++ b/a" in preview for preview in asked) <= 1


async def test_an_items_own_check_sees_what_siblings_merged_since(model, session, project):
    commit(project)

    async def after_b_began(request):
        await model.until("b")
        return "Done"

    async def after_a(request):
        while not (project / "a").exists():
            await asyncio.sleep(0.01)
        return "Done"

    model.on("a", write("a"), after_b_began)
    model.on("b", write("b"), after_a)
    async with session(mode="edit") as s:
        how = {"isolation": "worktree", "check": "test {item} = a -o ! -e a"}
        reports = [report async for report in s.map("general", "{item}", ["a", "b"], **how)]
    assert [report.status for report in reports] == ["completed", "check_failed"]


async def test_each_items_own_check_runs_once(model, session, project, log):
    commit(project)
    model.on("", lambda request: write(request.task), "Done")
    items = [f"it's {n}" for n in range(12)]
    async with session(mode="edit", max_parallel=4, settings=log[1]) as s:
        how = {"isolation": "worktree", "check": f"ls {{item}} >> {log[0]}"}
        reports = [report async for report in s.map("general", "{item}", items, **how)]
    assert {report.status for report in reports} == {"completed"}
    assert sorted(log[0].read_text().splitlines()) == sorted(items) == sorted(files_in(project))


async def test_a_quick_fix_is_not_judged_by_stale_bytecode(model, session, project):
    commit(project)
    model.on("Work", write("m.py", "OK = 0"), "Done", write("m.py", "OK = 1"), "Fixed")
    async with session(mode="edit") as s:
        check = f"{sys._base_executable} -S -c 'import m; assert m.OK'"
        report = await s.dispatch("general", "Work", check=check, isolation="worktree")
    assert [check.exit_code for check in report.receipt.checks] == [1, 0]


async def test_checks_have_their_own_limit(model, session):
    model.on("", together(4))
    async with session(mode="edit", settings={"limits": {"max_checks": 1}}) as s:
        check = "mkdir lock && sleep 0.05 && rmdir lock"
        reports = [report async for report in s.map("general", "{item}", range(4), check=check)]
    assert [[check.exit_code for check in r.receipt.checks] for r in reports] == [[0]] * 4


async def test_cancelling_one_in_the_queue_ends_its_check_and_spares_the_rest(
    model, session, project, log
):
    commit(project)
    model.on("", lambda request: write(request.task), "Done")
    async with session(mode="edit", settings=log[1]) as s:
        how = {"isolation": "worktree"}
        slow = await s.start("general", "slow", check=f"touch {log[0]}; sleep 600", **how)
        while not log[0].exists():
            await asyncio.sleep(0.01)
        quick = await s.start("general", "quick", check="test ! -e slow", **how)
        assert (await slow.cancel()).receipt.merge.status == "kept"
        assert (await quick.wait()).status == "completed"
    assert list(files_in(project)) == ["quick"]


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {item}",
        "printf %s '{item}'",
        'printf %s "{item}"',
        'printf %s "$(printf %s {item})"',
    ],
)
def test_an_item_stays_text_in_a_check(project, command):
    item = "a b'c\"d $(touch x) `touch y`; \\ {item} *"
    assert sh(project, with_item(command, item)) == item
    assert not files_in(project)


@pytest.mark.parametrize(("final", "status"), [("test -e a -a -e b", 0), ("echo broken; false", 1)])
async def test_a_final_check_decides_the_exit_status(model, cli, project, final, status):
    commit(project)
    model.on("", lambda request: write(request.task), "Done")
    done = await cli(
        *("map", "--agent", "general", "--prompt", "{item}", "--items", "-", "--mode", "edit"),
        *("--isolation", "worktree", "--check", "test -e {item}", "--final-check", final, "--json"),
        stdin=b"a\nb\n",
    )
    assert [report["status"] for report in done.lines] == ["completed"] * 2
    assert (done.status, "broken" in done.err) == (status, bool(status))


async def test_the_first_attempt_to_pass_is_merged_and_the_rest_end(model, session, project):
    commit(project)
    replies = iter([write("wrong"), write("right"), write("slow")])

    async def answer(request):
        if "slow" in request.results[0]:
            await hang(request)
        await model.until("Try", 6)
        return request.results[0]

    model.on("Main", agent("Try", "general", attempts=3, check="test -e right"), lambda r: r.last)
    model.on("Try", lambda request: next(replies), answer)
    async with session(mode="edit") as s:
        top = await s.run("Main")
    best = top.children[0]
    assert (best.status, best.receipt.files_changed) == ("completed", ["right"])
    assert best.receipt.merge.status == "merged"
    assert "right" in best.text
    assert [attempt.status for attempt in best.children].count("completed") == 1
    assert list(files_in(project)) == ["right"]
    assert len(shelf(project)) == 2


async def test_only_one_of_the_attempts_that_pass_lands(model, session, project):
    commit(project)
    names = iter("abc")
    model.on("Try", lambda request: write(next(names)), together(3), write("more"), "Done")
    async with session(mode="edit") as s:
        report = await s.dispatch("general", "Try", attempts=3, check="true")
        assert len(files_in(project)) == 1
        await (await s.message(report.id, "One more thing")).wait()
    assert len(files_in(project)) == 2


async def test_attempts_that_all_fail_change_nothing(model, session, project):
    commit(project)
    model.on("Try", write("a"), "Done")
    async with session(mode="edit", max_agents=2) as s:
        assert (
            await s.dispatch("general", "Try", attempts=2, check="false")
        ).status == "check_failed"
        assert (await s.dispatch("general", "Try", attempts=3)).status == "over_budget"
    assert not files_in(project)
