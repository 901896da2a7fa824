"""What a command changed, and who is blamed for it."""

import os
import shutil

import pytest
from support.folders import VIEW, commit, files_in, folder_at, git_state, sh

from depute.core.errors import WorkspaceError
from depute.core.tool import Change
from depute.workspace.versions.undo import reversal

FILES = "echo a > a; echo b > b; mkdir d; echo c > d/c; ln -s a link"


async def watch(folder, script):
    async with folder.changes.watch(VIEW) as watching:
        sh(folder.root, script)
    return watching.changes


def paths(changes):
    return sorted(change.path for change in changes)


async def undo(folder, changes):
    await folder.apply(reversal(str(folder.root), folder.contents, changes))


@pytest.mark.parametrize(
    "start",
    [
        "true",
        "git init -q",
        "git init -q --object-format=sha256; git add .",
        "git init -q; git add .; git commit -qm one; git gc -q",
        "git init -q; git add .; git update-index --split-index",
        "git init -q; git add -N .",
        "git init -q; git add .; git update-index --assume-unchanged a --skip-worktree b",
        "git init -q ..; git add .",
        "git init -q ..; echo '*' > ../.gitignore",
        "git init -q; git add .; echo nonsense > .git/index",
        "git init -q d; git -C d add .; git -C d commit -qm one; git init -q; git add . 2>&1",
        r"git init -q; printf 'a\r\n' > a; touch -t 202001010000 a; git -c core.autocrlf=1 add .",
    ],
)
async def test_every_change_is_found_and_can_be_taken_back(project, start):
    sh(project, f"{FILES}; {start}")
    before, folder = files_in(project), folder_at(project)
    script = "echo A > a; rm b; chmod +x d/c; ln -sf b link; echo n > $'d/new \\xff\\n'; touch d"
    changes = await watch(folder, script)
    assert paths(changes) == ["a", "b", "d/c", "d/new \udcff\n", "link"]
    assert not any(change.uncertain for change in changes)
    assert await watch(folder, "touch a d/c") == ()
    await undo(folder, changes)
    assert files_in(project) == before


async def test_it_works_without_git(project):
    sh(project, FILES)
    folder = folder_at(project, env={"PATH": "/nowhere"})
    assert paths(await watch(folder, "echo A > a; rm b")) == ["a", "b"]


async def test_many_files_outside_a_repository(project):
    sh(project, "for n in $(seq 400); do echo $n > f$n; done")
    before, folder = files_in(project), folder_at(project)
    changes = await watch(folder, "for n in $(seq 350); do echo x >> f$n; done; rm f400")
    assert len(changes) == 351
    later = await watch(folder, "echo y >> f1")
    assert paths(later) == ["f1"]
    await undo(folder, changes + later)
    assert files_in(project) == before


async def test_what_the_user_did_between_commands_is_not_blamed_on_them(project):
    commit(project, FILES)
    folder = folder_at(project)
    await watch(folder, "true")
    sh(project, "echo mine > a; echo mine > b; git commit -qam mine; echo more >> a")
    changes = await watch(folder, "echo theirs > a")
    await undo(folder, changes)
    assert paths(changes) == ["a"]
    assert (project / "a").read_text() == "mine\nmore\n"


async def test_only_changes_made_while_commands_overlap_are_uncertain(project):
    folder = folder_at(project)
    async with folder.changes.watch(VIEW) as long:
        sh(project, "echo 1 > alone")
        short = await watch(folder, "echo 1 > overlap")
    assert {c.path: c.uncertain for c in long.changes} == {"alone": False, "overlap": True}
    assert [(c.path, c.uncertain) for c in short] == [("overlap", True)]
    with pytest.raises(WorkspaceError, match=r"overlap: .* uncertain"):
        await undo(folder, long.changes)
    assert (project / "alone").exists()


async def test_a_command_is_not_blamed_for_a_file_tools_write(project):
    folder = folder_at(project)

    def write(name):
        before = folder.changes.keep(str(project / name))
        (project / name).write_text("tool")
        folder.changes.wrote(Change(name, before, folder.changes.keep(str(project / name))))

    async with folder.changes.watch(VIEW) as watching:
        write("tool")
        sh(project, "echo 1 > own; echo 1 > both")
        write("both")
        sh(project, "echo 2 >> both")
    assert {c.path: c.uncertain for c in watching.changes} == {"own": False, "both": True}


async def test_files_that_stop_being_ignored_are_never_deleted_by_undo(project):
    commit(project, "echo data > .gitignore; echo precious > data; sleep 0.02")
    folder = folder_at(project)
    changes = await watch(folder, "rm .gitignore")
    with pytest.raises(WorkspaceError, match="data"):
        await undo(folder, changes)


async def test_a_folder_swapped_for_a_link_does_not_lead_outside(project, tmp_path):
    commit(project, f"{FILES}; mkdir ../outside; echo private > ../outside/c")
    folder = folder_at(project)
    changes = await watch(folder, "rm -r d; ln -s ../outside d")
    assert [c.after for c in changes if c.path == "d/c"] == [None]
    assert b"private" not in sh(
        folder.contents.git_dir, "git cat-file --batch-all-objects --batch"
    ).encode(errors="replace")


async def test_secrets_are_named_but_not_stored(project):
    commit(project, "echo tracked > server.key")
    sh(project, "echo TOKEN=one > .env")
    folder = folder_at(project)
    assert paths(changes := await watch(folder, "echo TOKEN=two > .env")) == [".env"]
    assert not any(map(folder.contents.has, (changes[0].before, changes[0].after)))
    assert (
        await folder.trees.difference(
            await folder.snapshot(VIEW), sh(project, "git mktree </dev/null").strip()
        )
        == ()
    )


async def test_a_private_file_comes_back_private(project):
    sh(project, "echo mine > notes; chmod 600 notes")
    folder = folder_at(project)
    await undo(folder, await watch(folder, "rm notes"))
    assert os.stat(project / "notes").st_mode & 0o777 == 0o600


async def test_contents_outlast_the_users_repository_and_go_with_the_store(project, home):
    commit(project, FILES)
    state, folder = git_state(project), folder_at(project)
    objects = files_in(project / ".git/objects")
    changes = await watch(folder, "echo new > a")
    assert (git_state(project), files_in(project / ".git/objects")) == (state, objects)
    shutil.rmtree(project / ".git")
    await undo(folder, changes)
    assert (project / "a").read_text() == "a\n"
    shutil.rmtree(folder.store)
    assert files_in(home) == {}
