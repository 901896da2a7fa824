"""`depute diff` and `depute undo`."""

import pytest
from support.command import command
from support.folders import commit, files_in, sh
from support.scripted import agent, call

from depute.core.errors import UsageError, WorkspaceError

FILES = "seq 20 > text; echo old > old; echo run > script"


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project)


@pytest.mark.parametrize("in_git", [True, False])
async def test_the_diff_applies_and_undo_restores(model, session, project, capsys, in_git):
    commit(project, FILES) if in_git else sh(project, FILES)
    sh(project, "echo uncommitted >> text")
    before = files_in(project)
    model.on(
        "Main",
        call("Edit", file_path="text", old_string="19", new_string="nineteen"),
        agent("Work", "general", isolation="worktree" if in_git else None),
        "Done",
    )
    script = r"echo end >> text; mv old new; chmod +x script; printf '\0\1' > b; ln -s new link"
    model.on("Work", call("Bash", command=script), "Done")
    async with session(mode="edit") as s:
        top = await s.run("Main")
    after = files_in(project)
    (project.parent / "patch").write_text((await command(capsys, "diff", top.id[:6]))[1])
    assert "nineteen" not in (await command(capsys, "diff", top.children[0].id))[1].replace(
        " nineteen", ""
    )

    await command(capsys, "undo", top.children[0].id)
    assert sorted(files_in(project)) == sorted(before)
    assert "nineteen" in (project / "text").read_text()
    await command(capsys, "undo", top.id)
    assert files_in(project) == before
    assert "Nothing to undo" in (await command(capsys, "undo", top.id))[1]
    sh(project, "git apply ../patch")
    assert files_in(project) == after


async def test_undo_refuses_whole_rather_than_overwrite_later_work(model, session, project, cli):
    model.on("Main", call("Bash", command="echo 1 > a; echo 1 > b"), "Done")
    async with session(mode="edit") as s:
        top = await s.run("Main")
    sh(project, "echo mine >> b")
    before, done = files_in(project), await cli("undo", top.id)
    assert (done.status, files_in(project)) == (1, before)
    assert "b: it has changed since" in done.err


async def test_undo_refuses_a_file_that_another_wrote_in_between(model, session, project, capsys):
    def user_writes(request):
        sh(project, "echo mine >> a")
        return call("Bash", command="echo 2 >> a")

    model.on("Main", call("Bash", command="echo 1 > a"), user_writes, "Done")
    async with session(mode="edit") as s:
        top = await s.run("Main")
    assert "+mine" not in (await command(capsys, "diff", top.id))[1]
    with pytest.raises(WorkspaceError, match="somebody else"):
        await command(capsys, "undo", top.id)


async def test_unmerged_work_has_a_diff_and_nothing_to_undo(model, session, project, capsys):
    commit(project)
    model.on("Main", call("Write", file_path="a", content="draft\n"), "Done")
    async with session(mode="edit") as s:
        top = await s.run("Main", isolation="worktree", check="false")
    assert "+draft" in (await command(capsys, "diff", top.id))[1]
    assert "Nothing to undo" in (await command(capsys, "undo", top.id))[1]
    with pytest.raises(UsageError, match="no run"):
        await command(capsys, "diff", f"{top.id}.9.9")
