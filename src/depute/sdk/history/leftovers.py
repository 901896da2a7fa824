"""A past session's files, reached without opening the session."""

import os
from collections.abc import Mapping
from pathlib import Path

from depute.core.config import Config
from depute.core.grant import Grant
from depute.core.workspace import Work
from depute.policy.paths import Roots
from depute.policy.view import PathView
from depute.workspace.folder import Folder


def session_folder(home: Path, env: Mapping[str, str], session: str, workspace: str) -> Folder:
    return Folder(
        Path(workspace),
        config=Config(),
        env=env,
        home=home,
        user_home=Path(env["HOME"]) if "HOME" in env else None,
        store=home / "sessions" / session,
        hidden_variables=frozenset(),
    )


async def salvage(home: Path, env: Mapping[str, str], session: str, workspace: str) -> None:
    """Before a session's store goes, put the work that a crash left in it under refs."""
    if not os.path.isdir(workspace):
        return
    folder = session_folder(home, env, session, workspace)
    await folder.recover()
    view = PathView(Grant(), Roots(workspace, None))
    for place in (folder.store / "worktrees").glob(f"{session}*"):
        if folder.git.repository and (worktree := await folder.reopen(place.name, view)):
            work = Work(worktree.base, await worktree.snapshot(view))
            if work.tree != work.base:
                await folder.trees.shelve(place.name, work)
