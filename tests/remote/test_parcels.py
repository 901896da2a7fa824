"""Snapshots on their way through the database."""

import asyncio
import random

import pytest
from support.folders import VIEW, commit, files_in, folder_at

from depute.core.errors import WorkspaceError
from depute.core.workspace import Work
from depute.journal.postgres import PostgresStore
from depute.runtimes.remote.parcels import Parcels, Snapshots


@pytest.fixture
async def store(database):
    database.emptied()
    yield (store := PostgresStore(database.url))
    await store.aclose()


async def test_a_late_worker_catches_up_without_a_git_for_each_snapshot(store, project, tmp_path):
    (far := tmp_path / "far").mkdir()
    commit(project)
    commit(far)
    here, there, commands = folder_at(project), folder_at(far, "worker"), []
    sender = Parcels(store, "s", here.git)
    for number in range(40):
        # Contents come back, so that packs repeat each other's objects. One pack is large.
        (project / "turns.txt").write_text("line\n" * 100 + str(number % 2))
        content = random.Random(number).randbytes(1_100_000 if number == 20 else 10)
        (project / f"{number}.bin").write_bytes(content)
        await sender.send_snapshot(tree := await here.snapshot(VIEW))

    def git(*command, feed):
        commands.append(command[0])
        return there.git.in_repository(*command, feed=feed)

    await Parcels(store, "s", there.git, git).receive(tree)
    assert files_in((await there.branch("run", Work(tree, tree), VIEW)).root) == files_in(project)
    assert sorted(commands) == ["index-pack", "unpack-objects", "unpack-objects"]
    with pytest.raises(WorkspaceError, match="lacks"):
        await Parcels(store, "another", there.git).receive(tree)


async def test_readers_share_a_snapshot_but_never_one_that_began_before_they_asked(
    project, monkeypatch
):
    folder, snapshots, taken = folder_at(project), Snapshots(), []
    snapshot, later = folder.changes.snapshot, []

    async def overtaken(view):
        taken.append(await snapshot(view))
        if len(taken) == 1:
            (project / "new.txt").write_text("new")
            later.extend(asyncio.create_task(snapshots.take(folder, VIEW)) for _ in range(5))
            await asyncio.sleep(0)
        return taken[-1]

    monkeypatch.setattr(folder.changes, "snapshot", overtaken)
    first = await snapshots.take(folder, VIEW)
    (second,) = set(await asyncio.gather(*later))
    assert taken == [first, second] and first != second
