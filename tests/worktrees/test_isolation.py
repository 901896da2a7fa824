"""Isolated runs, end to end with a scripted model."""

import asyncio
import threading

import pytest
from support.folders import commit, files_in, git_state, sh, shelf
from support.scripted import agent, call, hang

from depute.workspace.versions import apply

FILES = "seq 20 > text; echo other > other"


def write(path, content):
    return call("Write", file_path=path, content=content)


def bash(command):
    return call("Bash", command=command)


def isolated(session, prompt, **how):
    return session.dispatch("general", prompt, isolation="worktree", **how)


def meanwhile(project, script, reply="Done"):
    """A reply before which the user, or a sibling, changes the workspace."""
    return lambda request: sh(project, script) or reply


def worktrees(home):
    return list(home.glob(".depute/sessions/*/worktrees/*"))


async def test_work_is_hidden_until_it_merges_and_nothing_is_left(model, session, project, home):
    commit(project, FILES)
    sh(project, "echo staged > staged; git add staged; echo mine >> other; git stash -q -- other")
    state = git_state(project)
    model.on(
        "Work",
        write(f"{project}/new", "new\n") + bash("cat staged >> text; rm other"),
        meanwhile(project, "test ! -e new; test -e other"),
    )
    async with session(mode="edit") as s:
        report = await isolated(s, "Work")
    assert (report.status, report.receipt.merge.status) == ("completed", "merged")
    assert sorted(report.receipt.files_changed) == ["new", "other", "text"]
    assert sorted(files_in(project)) == ["new", "staged", "text"]
    assert (project / "text").read_text().endswith("20\nstaged\n")
    assert (git_state(project), shelf(project), worktrees(home)) == (state, [], [])


async def test_each_child_starts_from_the_repository_as_it_is_then(model, session, project):
    commit(project, FILES)
    model.on("Look", bash("git log -1 --format=%s; ls"), lambda request: request.last)
    async with session(mode="edit") as s:
        await isolated(s, "Look")
        sh(project, "git checkout -qb feature; git rm -q other; git commit -qm unpushed")
        report = await isolated(s, "Look")
    assert report.text == "unpushed\ntext"
    assert (report.receipt.merge.status, shelf(project)) == ("unchanged", [])


async def test_it_never_falls_back_to_working_in_place(model, session, project):
    async with session(mode="edit") as s:
        report = await isolated(s, "Work")
        assert report.status == "failed"
        assert "not in a git repository" in report.error
        assert not model.requests
        sh(project, "git init -q")
        model.on("Work", write("new", "x"), "Done")
        assert (await isolated(s, "Work")).receipt.merge.status == "merged"


async def test_four_at_once_each_see_only_their_own_edits(model, session, project):
    commit(project)
    barrier = asyncio.Barrier(4)

    async def look(request):
        await barrier.wait()
        return bash("ls")

    async def answer(request):
        await barrier.wait()
        return request.last

    model.on("", lambda request: bash(f"touch {request.task}"), look, answer)
    async with session(mode="edit") as s:
        reports = await asyncio.gather(*(isolated(s, name) for name in "abcd"))
    assert [report.text for report in reports] == sorted(files_in(project)) == list("abcd")


@pytest.mark.parametrize("answer", [True, False])
async def test_ask_mode_asks_once_with_the_whole_diff(model, session, project, answer):
    commit(project, FILES)
    model.on("Work", write("a", "first\n"), write("b", "second\n"), "Done")
    asked = []

    async def approve(request):
        asked.append(request.preview)
        return answer

    async with session(mode="ask", approve=approve) as s:
        report = await isolated(s, "Work")
    assert len(asked) == 1
    assert "+first" in asked[0]
    assert "+second" in asked[0]
    assert (project / "a").exists() == (report.status == "completed") == answer
    if not answer:
        assert sh(project, f"git show {report.receipt.merge.ref}:b") == "second\n"
        assert report.receipt.denied


async def test_a_conflict_is_kept_and_redone_on_the_new_tree(model, session, project):
    commit(project, FILES)
    model.on("Main", agent("Work", "general", isolation="worktree"), lambda r: r.last)
    model.on(
        "Work",
        bash("echo child >> text; echo clean > clean"),
        meanwhile(project, "echo user >> text"),
        "I would rather not",
        bash("echo child >> text"),
        "Redone",
    )
    async with session(mode="edit") as s:
        top = await s.run("Main")
        first = top.children[0]
        assert (first.status, first.receipt.merge.conflicts) == ("conflict", ("text",))
        assert first.receipt.merge.ref in top.text
        assert sh(project, f"git show {first.receipt.merge.ref}:text").endswith("20\nchild\n")
        assert (await (await s.message(first.id, "Why?")).wait()).status == "conflict"
        assert not (project / "clean").exists()
        assert "+child" in "".join(model.sent("Work")[-1].said)
        assert (await (await s.message(first.id, "Redo it")).wait()).status == "completed"
    assert (project / "text").read_text().endswith("20\nuser\nchild\n")
    assert (project / "clean").exists()
    assert shelf(project) == []


async def test_a_map_redoes_a_conflict_once_by_itself(model, session, project):
    commit(project, "touch list")
    barrier = asyncio.Barrier(3)

    async def add(request):
        await barrier.wait() if request.turn == 0 else await again.wait()
        return bash(f"echo {request.task} >> list")

    again = asyncio.Barrier(2)
    model.on("", add, "Done", add, "Done")
    async with session(mode="edit") as s:
        reports = [r async for r in s.map("general", "{item}", list("abc"), isolation="worktree")]
    assert [report.status for report in reports].count("conflict") == len(shelf(project)) == 1
    merged = [report.item for report in reports if report.status == "completed"]
    assert (project / "list").read_text().split() == merged


async def test_a_follow_up_is_isolated_again(model, session, project):
    commit(project, FILES)
    model.on("Ask", "Which?", write("new", "x"), meanwhile(project, "test ! -e new"))
    async with session(mode="edit") as s:
        first = await isolated(s, "Ask")
        second = await (await s.message(first.id, "That one")).wait()
    assert (second.status, second.receipt.merge.status) == ("completed", "merged")


@pytest.mark.parametrize("ending", ["cancelled", "max_turns", "interrupted"])
async def test_unfinished_work_is_kept_and_taken_up_again(model, session, project, cli, ending):
    commit(project, FILES)
    model.on("Work", write("new", "draft"), hang)
    async with session(mode="edit", max_turns=1 if ending == "max_turns" else 9) as s:
        child = await s.start("general", "Work", isolation="worktree")
        if ending != "max_turns":
            await model.until("Work", 2)
            await child.cancel() if ending == "cancelled" else s.interrupt()
        report = await child.wait()
        assert sh(project, f"git show {report.receipt.merge.ref}:new") == "draft"
        assert not (project / "new").exists()
        model.on("Work", "Done")
        await (s.resume() if ending == "interrupted" else (await s.message(child.id, "Go")).wait())
    assert (project / "new").read_text() == "draft"
    assert shelf(project) == []


async def test_a_worktree_lasts_while_a_descendant_uses_it(model, session, project):
    commit(project, FILES)
    lead = {"name": "lead", "description": "Leads", "prompt": "Lead", "can_spawn": True}

    async def late(request):
        await model.until("Lead", 2)
        return bash("sleep 0.1; cat own > shared")

    model.on(
        "Lead",
        write("own", "x")
        + agent("Shared", "general", background=True)
        + agent("Nested", "general", isolation="worktree"),
        "Done",
    )
    model.on("Shared", late, "Done")
    model.on("Nested", bash("cp own nested"), meanwhile(project, "test ! -e own"))
    async with session(mode="edit", agents=[lead]) as s:
        report = await s.dispatch("lead", "Lead", isolation="worktree")
    assert [run.status for run in report.walk()] == ["completed"] * 3
    assert [(project / name).read_text() for name in ("own", "shared", "nested")] == ["x"] * 3


async def test_a_coordinator_that_may_not_edit_still_merges(model, session, project):
    commit(project)
    lead = {"name": "lead", "can_spawn": True, "delegate_only": ["Edit", "Write", "Bash"]}
    model.on("Lead", agent("Work", "general", isolation="worktree", check="test -e new"), "Done")
    model.on("Work", write("new", "x"), "Done")
    async with session(mode="edit", agents=[lead]) as s:
        await s.dispatch("lead", "Lead")
    assert (project / "new").exists()


async def test_an_ignored_file_written_on_purpose_merges_but_overwrites_none(
    model, session, project
):
    commit(project, "echo '*.out' > .gitignore; echo mine > old.out")
    model.on("New", write("new.out", "x") + bash("touch junk.out"), "Done")
    model.on("Old", write("old.out", "x"), "Done")
    async with session(mode="edit") as s:
        assert (await isolated(s, "New")).status == "completed"
        assert (await isolated(s, "Old")).status == "conflict"
    assert sorted(files_in(project)) == [".gitignore", "new.out", "old.out"]
    assert (project / "old.out").read_text() == "mine\n"


async def test_denied_files_stay_out_of_the_worktree_and_the_ref(model, session, project):
    commit(project, "mkdir private; echo hush > private/plan; echo A=1 > .env; touch open")
    model.on("Work", write("new", "x"), "Done")
    async with session(mode="ask", deny=["Read(private/**)"]) as s:
        report = await isolated(s, "Work")
    assert sh(project, f"git ls-tree -r --name-only {report.receipt.merge.ref}") == "new\nopen\n"
    assert "--allow" in report.error


async def test_ignored_files_that_commands_make_are_named_and_set_aside(model, session, project):
    commit(project, "printf 'data/\\n_v.py\\n' > .gitignore; touch _v.py")
    make = "mkdir -p data __pycache__; echo 1 > data/out; touch __pycache__/m.pyc"
    model.on("Main", agent("Work", "general", isolation="worktree"), lambda r: r.last)
    model.on("Work", bash(make), write("data/by-hand", "x"), "Done")
    async with session(mode="edit") as s:
        top = await s.run("Main")
    merge = top.children[0].receipt.merge
    assert merge.ignored == ("data/out",)
    assert files_in(merge.ignored_at) == {"data/out": (b"1\n", False)}
    assert list(files_in(project / "data")) == ["by-hand"]
    assert "data/out" in top.text


@pytest.mark.parametrize("kind", ["auto", "external"])
async def test_file_tools_read_dependencies_but_never_write_them(model, session, project, kind):
    commit(
        project,
        "echo node_modules > .gitignore; mkdir -p ui node_modules/{@app,.pnpm/left};"
        "echo pad > node_modules/.pnpm/left/index; ln -s .pnpm/left node_modules/left;"
        "echo parent > ui/index; ln -s ../../ui node_modules/@app/ui;"
        "echo hush > ../outside; ln -s ../../outside node_modules/away",
    )
    before = files_in(project / "node_modules")
    steps = [
        (call("Read", file_path="node_modules/left/index"), "pad"),
        (call("Grep", pattern="pad", path="node_modules"), "node_modules/.pnpm/left/index"),
        (call("Glob", pattern="*", path=f"{project}/node_modules/left"), "left/index"),
        (call("Read", file_path="node_modules/away"), "outside"),
        (write("node_modules/left/index", "x"), "can only read"),
        (call("Delete", file_path="node_modules/left"), "can only read"),
        (call("Edit", file_path="ui/index", old_string="parent", new_string="child"), "ui/index"),
        (call("Read", file_path="node_modules/@app/ui/index"), "child"),
    ]
    model.on("Work", *(reply for reply, _ in steps), "See node_modules/left/index:1")
    async with session(mode="edit", settings={"sandbox": {"kind": kind}}) as s:
        report = await isolated(s, "Work")
    for (_, expected), result in zip(steps, model.requests[-1].results, strict=True):
        assert expected in result
        assert "hush" not in result
        assert "worktrees" not in result
    assert [citation.status for citation in report.receipt.citations] == ["seen"]
    assert report.receipt.files_changed == ["ui/index"]
    assert files_in(project / "node_modules") == before


async def test_an_edit_during_a_merge_loses_neither_change(model, session, project, monkeypatch):
    commit(project, FILES)
    reached, edited, write_atomic = threading.Event(), threading.Event(), apply.write_atomic

    def slowly(*arguments, **options):
        reached.set()
        edited.wait(0.5)
        write_atomic(*arguments, **options)

    async def edit(request):
        await asyncio.to_thread(reached.wait, 30)
        return call("Edit", file_path="text", old_string="10", new_string="ten")

    monkeypatch.setattr(apply, "write_atomic", slowly)
    model.on("Work", bash("echo 21 >> text"), "Done")
    model.on("Shared", edit, lambda request: edited.set() or "Done")
    async with session(mode="edit") as s:
        await asyncio.gather(isolated(s, "Work"), s.dispatch("editor", "Shared"))
    assert {"ten", "21"} <= set((project / "text").read_text().split())
