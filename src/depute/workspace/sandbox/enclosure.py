"""Puts any program in the sandbox.

async with enclosure.wrap(argv, owner=run_id, view=view, network=True) as launch:
    process = await spawn(launch.argv, cwd=launch.cwd, env=launch.env)
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from depute.core.files import remove_tree
from depute.core.tool import View
from depute.workspace.programs.process import if_killed
from depute.workspace.sandbox import bubblewrap, placeholders, seatbelt
from depute.workspace.sandbox.layout import Layout
from depute.workspace.sandbox.plan import MOUNTS, Planner, Site
from depute.workspace.sandbox.repository import SparedIndexes
from depute.workspace.threads import offload
from depute.workspace.versions.git import Repository


class Launch(Struct, frozen=True):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    layout: Layout | None = None  # None: there is no sandbox


class Enclosure:
    def __init__(self, site: Site, store: Path) -> None:
        self.planner = Planner(site)
        self._scratch = f"{os.path.realpath(store)}/shell/{os.urandom(4).hex()}"
        self._loopbacks: dict[str, bubblewrap.Loopback] = {}
        self._owners: set[str] = set()
        self._indexes = SparedIndexes(self._scratch)
        self._preparing = asyncio.Lock()

    @asynccontextmanager
    async def wrap(
        self,
        argv: Sequence[str],
        *,
        owner: str,
        view: View,
        read_only: bool = False,
        network: bool = False,
        serves: bool = False,
        adjust: Callable[[Layout], None] | None = None,
    ) -> AsyncIterator[Launch]:
        """`serves`: the owner's later programs must be able to reach this one on loopback."""
        planner = self.planner
        self._owners.add(owner)
        os.makedirs(temp := self._temp(owner), 0o700, exist_ok=True)
        with ExitStack() as held:
            if not read_only:
                held.enter_context(if_killed(placeholders.__file__, planner.root))
                held.enter_context(placeholders.placeholders(planner.root))
            planning = offload(planner.plan, view, temp, read_only=read_only, network=network)
            layout = await asyncio.shield(planning)  # a cancel need not wait for a long first walk
            if adjust:
                adjust(layout)
            async with self._preparing:
                await self._spare_hidden_files_from_git(layout)
                if serves and MOUNTS and not network and owner not in self._loopbacks:
                    self._loopbacks[owner] = await bubblewrap.Loopback.open(layout)
            loopback = self._loopbacks.get(owner)
            words = bubblewrap.wrap(layout, loopback) if MOUNTS else seatbelt.wrap(layout)
            yield Launch([*words, *argv], planner.root, layout.env, layout)

    async def release(self, owner: str) -> None:
        if loopback := self._loopbacks.pop(owner, None):
            await loopback.holder.stop()
        if owner in self._owners:
            self._owners.remove(owner)
            doomed = self._temp(owner)
            if not self._owners:
                doomed, self._indexes = self._scratch, SparedIndexes(self._scratch)
            # Out of the way first, since another run may start while it is being removed.
            with suppress(FileNotFoundError):
                os.rename(doomed, doomed := f"{doomed}.{os.urandom(4).hex()}")
            await offload(remove_tree, doomed)

    def _temp(self, owner: str) -> str:
        return f"{self._scratch}/{sha256(owner.encode()).hexdigest()[:16]}"

    async def _spare_hidden_files_from_git(self, layout: Layout) -> None:
        names = [name for name in layout.hidden if not name.startswith("/")]
        if not (MOUNTS and names and (repository := Repository.around(self.planner.root))):
            return
        paths = [os.path.relpath(f"{self.planner.root}/{name}", repository.top) for name in names]
        copy = await self._indexes.get(repository, paths, layout.env, self.planner.workspace)
        if copy:
            layout.substitute(f"{repository.git_dir}/index", copy)
