"""The caller's worktree for a remote writer. Nothing needs it until the work comes back."""

import asyncio
from collections.abc import Collection

from depute.core.tasks import to_the_end
from depute.core.tool import View
from depute.core.workspace import Work
from depute.workspace.folder import Folder
from depute.workspace.threads import offload
from depute.workspace.versions.worktree import GitWorktree


class Landing(GitWorktree):
    """It is checked out while the worker checks out its own, so a writer waits for only one."""

    def __init__(self, workspace: Folder, name: str, work: Work, view: View) -> None:
        super().__init__(workspace, name)
        self.base = work.base
        self._checkout = asyncio.ensure_future(offload(self.check_out, work, view.hides))

    async def whole(self) -> None:
        await to_the_end(self._checkout)

    async def snapshot(self, view: View, also: Collection[str] = ()) -> str:
        await self.whole()
        return await super().snapshot(view, also)
