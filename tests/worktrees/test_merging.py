"""Snapshots, worktrees and merges, below the engine."""

import os
import sys

import pytest
from support.folders import VIEW, commit, files_in, folder_at, git_state, sh, shelf

from depute.core.config import Sandbox
from depute.core.errors import Outdated, WorkspaceError
from depute.core.tool import Change
from depute.core.workspace import Work

FILES = "seq 20 > text; printf '\\0\\1' > binary; mkdir d; seq 30 50 > d/f; ln -s text link"


async def isolate(folder, name="child"):
    base = await folder.snapshot(VIEW)
    return await folder.branch(name, Work(base, base), VIEW)


async def work_of(worktree):
    return Work(worktree.base, await worktree.snapshot(VIEW))


async def merge(folder, worktree):
    now = await folder.snapshot(VIEW)
    combined = await folder.trees.merge(now, await work_of(worktree))
    if not combined.conflicts:
        await folder.apply(await folder.trees.difference(now, combined.tree))
    return combined.conflicts


async def run(worktree, command):
    ran = await worktree.check(command, owner="test", view=VIEW, read_only=False, timeout=30)
    assert ran.exit_code == 0, ran.output
    return ran.output.strip()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("sed -i.bak s/^2$/two/ text; rm text.bak", "echo 21 >> text"),
        ("sed -i.bak s/^2$/7/ text; rm text.bak", "true"),
        ("mv text renamed", "true"),
        ("rm -r d binary", "echo 21 >> text"),
        ("printf '\\0\\2' > binary; printf 'a\\r\\n' > crlf; : > empty", "true"),
        ("chmod +x text", "echo 21 >> text"),
        ("ln -sf binary link; ln -s /nowhere dangling; ln -s d to-folder", "true"),
        ("rm link binary; echo file > link; ln -s text binary", "true"),
        ("rm -r d text; echo file > d; mkdir -p text/in; echo deep > text/in/f", "true"),
        ("echo x > $'odd \\xff\\n\"name'; echo y > ./-dash; echo z > ':(glob)*'", "true"),
    ],
)
async def test_a_merge_gives_what_both_sides_would_have_in_turn(project, tmp_path, theirs, ours):
    commit(project, FILES)
    sh(tmp_path, f"mkdir expected; cd expected; {FILES}; {ours}; {theirs}")
    state, folder = git_state(project), folder_at(project)
    worktree = await isolate(folder)
    sh(worktree.root, theirs)
    sh(project, ours)
    assert await merge(folder, worktree) == ()
    assert files_in(project) == files_in(tmp_path / "expected")
    assert git_state(project) == state


async def test_an_edit_follows_a_rename(project):
    commit(project, FILES)
    worktree = await isolate(folder := folder_at(project))
    sh(worktree.root, "mv text renamed")
    sh(project, "echo 21 >> text")
    assert await merge(folder, worktree) == ()
    assert (project / "renamed").read_text().endswith("20\n21\n")


@pytest.mark.parametrize(
    ("theirs", "ours", "path"),
    [
        ("echo a >> text", "echo b >> text", "text"),
        ("rm text", "echo b >> text", "text"),
        ("printf '\\0a' > binary", "printf '\\0b' > binary", "binary"),
        ("echo a > new", "echo b > new", "new"),
        ("mkdir new; echo a > new/f", "echo b > new", "new"),
        ("echo a > new", "mkdir new; echo b > new/f", "new"),
        ("ln -s a new", "echo b > new", "new"),
        ("mv text one", "mv text other", "one"),
    ],
)
async def test_a_conflict_leaves_our_side_and_keeps_the_rest(project, theirs, ours, path):
    commit(project, FILES)
    worktree = await isolate(folder := folder_at(project))
    sh(worktree.root, f"{theirs}; echo clean > clean")
    sh(project, ours)
    now = await folder.snapshot(VIEW)
    combined = await folder.trees.merge(now, await work_of(worktree))
    assert path in combined.conflicts
    assert [c.path for c in await folder.trees.difference(now, combined.tree)] == ["clean"]


async def test_a_worktree_is_the_tree_as_it_is_now(project):
    commit(project, f"{FILES}; echo '*.log' > .gitignore; echo 1 > kept.log; git add -f kept.log")
    folder = folder_at(project)
    await (await isolate(folder)).remove()
    sh(project, "git checkout -qb feature; git rm -q binary; git commit -qm unpushed")
    sh(project, "echo 1 > staged; git add staged; echo 2 >> text; echo 3 > untracked; rm d/f")
    sh(project, "echo 4 > forced.log; git add -f forced.log")
    expected = files_in(project)
    sh(project, "echo TOKEN=1 > .env; echo noise > debug.log")
    worktree = await isolate(folder)
    assert files_in(worktree.root) == expected
    assert (
        await run(worktree, "git log -1 --format=%s; git branch --show-current")
        == "unpushed\nfeature"
    )
    assert await run(worktree, "git diff --name-only") == "d/f\ntext"


@pytest.mark.parametrize(
    ("start", "inner"),
    [
        (f"git init -q; {FILES}", "."),
        ("git init -q", "."),
        (f"git init -q; mkdir in; cd in; {FILES}; git add .; git commit -qm one", "in"),
        ("git init -q; mkdir in", "in"),
        (f"git init -q; {FILES}; git add .; git commit -qm one; git worktree add -q in", "in"),
    ],
)
async def test_other_kinds_of_repository(project, start, inner):
    sh(project, start)
    worktree = await isolate(folder := folder_at(project / inner))
    await run(worktree, "git status && echo new > new")
    ref = await folder.trees.shelve("a.1.0", work := await work_of(worktree))
    assert await folder.trees.shelved("a.1.0") == work
    assert sh(project / inner, f"git fsck >&2; git show {ref}:./new") == "new\n"
    assert await merge(folder, worktree) == ()
    assert (project / inner / "new").read_text() == "new\n"


@pytest.mark.parametrize(
    ("change", "inner"),
    [
        ("git checkout -q --detach", "."),
        ("git config core.autocrlf true; rm text; git checkout -q .", "."),
        ("git config core.fileMode false; chmod +x text", "."),
        ("git sparse-checkout set --sparse-index other", "."),
        ("echo A=1 > .env; git add .env; git commit -qm secret", "."),
        ("git worktree add -q ../linked", "../linked/d"),
        ("git clone -q --shared . ../borrower", "../borrower"),
    ],
)
async def test_git_in_a_worktree_shows_only_real_changes(project, change, inner):
    commit(project, FILES)
    sh(project, f"{change}; cd {inner}; touch gone; git add gone; git commit -qm more; rm gone")
    worktree = await isolate(folder_at(project / inner))
    assert await run(worktree, "git status -s && git log -1 --format=%s") == "D gone\nmore"


async def test_a_filter_that_keeps_a_files_size_does_not_change_its_content(project):
    filtering = "git config filter.x.clean 'tr 0-9 a-j'; echo 'text filter=x' > .gitattributes"
    commit(project, f"{FILES}; {filtering}; touch -t 202001010000 text")
    assert files_in((await isolate(folder_at(project))).root) == files_in(project)


async def test_a_submodules_files_are_there_and_merge_back(project, tmp_path):
    sh(tmp_path, "mkdir library")
    commit(tmp_path / "library", "echo one > code; echo two > other")
    commit(project, "git -c protocol.file.allow=always submodule -q add ../library")
    sh(project, "echo dirty >> library/other")
    state = git_state(project)
    worktree = await isolate(folder := folder_at(project))
    assert files_in(worktree.root) == files_in(project)
    sh(worktree.root, "echo more >> library/code; echo new > library/new")
    assert await merge(folder, worktree) == ()
    assert sh(project / "library", "git status -s") == " M code\n M other\n?? new\n"
    assert git_state(project) == state


async def test_no_program_that_the_repository_configures_is_run(project, tmp_path):
    commit(project, f"{FILES}; echo '* filter=x merge=x diff=x' > .gitattributes")
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    for hook in ("post-checkout", "reference-transaction", "post-index-change", "pre-auto-gc"):
        os.symlink(program, project / ".git/hooks" / hook)
    for key in (
        "core.fsmonitor",
        "filter.x.clean",
        "filter.x.smudge",
        "merge.x.driver",
        "diff.x.textconv",
    ):
        sh(project, f"git config {key} {program}")
    worktree = await isolate(folder := folder_at(project))
    sh(worktree.root, "echo 0 | cat - text > t; mv t text")
    sh(project, "echo 21 >> text")
    await folder.trees.shelve("child", work := await work_of(worktree))
    assert "+0" in folder.trees.patch(await folder.trees.difference(work.base, work.tree))
    assert await merge(folder, worktree) == ()
    await folder.trees.unshelve("child")
    assert not (tmp_path / "ran").exists()


async def test_shelved_work_can_be_cherry_picked_without_the_session(project):
    commit(project, FILES)
    worktree = await isolate(folder := folder_at(project))
    sh(worktree.root, "echo 21 >> text")
    await folder.trees.shelve("child", await work_of(worktree))
    sh(project, f"rm -r {folder.store}; git gc -q --prune=now; git cherry-pick {shelf(project)[0]}")
    assert (project / "text").read_text().endswith("21\n")


async def test_nothing_is_written_if_one_path_is_outdated_or_cannot_be_written(project):
    sh(project, "echo a > a; echo b > b")
    before, folder = files_in(project), folder_at(project)
    a, b = (folder.changes.keep(str(project / name)) for name in "ab")
    with pytest.raises(Outdated, match="b changed"):
        await folder.apply([Change("a", a, b), Change("b", a, None)])
    with pytest.raises(Outdated):
        await folder.apply([Change("../escape", None, a)])
    with pytest.raises(WorkspaceError, match="cannot write"):
        await folder.apply(
            [Change("a", a, b), Change("b", b, None), Change(f"new/{'x' * 300}", None, a)]
        )
    assert files_in(project) == before


async def test_a_worktree_survives_its_process(project):
    commit(project, FILES)
    worktree = await isolate(folder_at(project))
    sh(worktree.root, "sed -i.bak s/^2$/7/ text; rm text.bak")
    again = await (folder := folder_at(project)).reopen("child", VIEW)
    assert await merge(folder, again) == ()
    assert (project / "text").read_text().startswith("1\n7\n")


@pytest.mark.parametrize("kind", ["auto", "external"])
async def test_dependencies_are_usable_and_lead_to_the_worktrees_code(project, kind):
    commit(
        project,
        "printf '.venv/\\nnode_modules/\\nvendor/\\n_version.py\\n' > .gitignore;"
        "mkdir -p src packages/ui node_modules/@app node_modules/left vendor;"
        "echo 'from _version import *; WHOSE = 1' > src/app.py; echo 'V = 7' > src/_version.py;"
        "echo parent > packages/ui/index; ln -s ../../packages/ui node_modules/@app/ui;"
        "echo pad > node_modules/left/index; echo lib > vendor/lib; mkdir node_modules/.bin;"
        "ln -s ../@app/ui/index node_modules/.bin/ui; echo mine > node_modules/.bin/launcher;"
        f"{sys._base_executable} -m venv --without-pip .venv;"
        "echo $PWD/src > $(echo .venv/lib/*/site-packages)/app.pth",
    )
    worktree = await isolate(folder_at(project, sandbox=Sandbox(kind=kind)))
    sh(worktree.root, "echo 'WHOSE = 2' >> src/app.py; echo child > packages/ui/index")
    python = ".venv/bin/python -c 'import app; print(app.WHOSE, app.V)'"
    output = await run(worktree, f"{python}; cat node_modules/{{@app/ui,left}}/index vendor/lib")
    # Or `uv run` would rewrite the user's environment to lead to the worktree.
    assert await run(worktree, "echo $UV_NO_SYNC") == "1"
    assert output == "2 7\nchild\npad\nlib"
    bins = "cd node_modules/.bin; echo other > launcher; cat ui"
    assert (await run(worktree, bins)).endswith("child")
    assert (project / "node_modules/.bin/launcher").read_text() == "mine\n"
    work = await work_of(worktree)
    changes = await worktree.trees.difference(work.base, work.tree)
    assert [change.path for change in changes] == ["packages/ui/index", "src/app.py"]
    await worktree.remove()
    assert (project / "node_modules/left/index").exists()
