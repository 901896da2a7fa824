"""A worker: it does the work of remote runs, inside its own settings."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from depute.core.errors import UsageError
from depute.core.events import session_of
from depute.core.files import remove_tree
from depute.core.grant import Layer, Mode
from depute.core.text import one_line
from depute.journal import locks
from depute.journal.shared import SharedJournal
from depute.runtimes.remote import notes, temporal
from depute.runtimes.remote.parcels import read_terms
from depute.runtimes.remote.site import Site
from depute.runtimes.remote.visit import more_budget, visit
from depute.sdk import options
from depute.sdk.history.sessions import open_journal
from depute.sdk.remote.outfitter import WorkerOutfitter
from depute.sdk.settings.levels import find_homes, load_settings
from depute.workspace.sandbox import sandbox_problem
from depute.workspace.threads import offload

IDLE = 300.0  # seconds for which a session's files are kept after its last run here


class _Kept(Struct):
    site: Site
    users: int = 0
    expiry: asyncio.Task[None] | None = None


class Worker:
    """`await Worker().serve(stop)` takes runs until the event `stop` is set, and then drains."""

    def __init__(
        self,
        *,
        name: str | None = None,
        slots: int = 16,
        grace: float = 25.0,
        mode: Mode | None = None,
        deny: Iterable[str] = (),
        settings: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        home: Path | None = None,
        notify: Callable[[str], None] = options.log_warning,
    ) -> None:
        if slots < 1 or not 0 <= grace <= 10**6:
            raise UsageError("A worker needs at least one slot, and 0 to 1,000,000 s of grace.")
        self.name = one_line(name or f"{socket.gethostname()}-{os.getpid()}")
        self._slots, self._grace, self._mode, self._notify = slots, grace, mode, notify
        self._options = options.as_table(settings, permissions={"deny": options.as_list(deny)})
        self._env, self._home = env, find_homes(env, home)[0]
        self._place = self._home / "sessions" / f"worker-{os.urandom(4).hex()}"
        self._sites: dict[tuple[str, str], _Kept] = {}

    async def serve(self, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(self._own_place())
            self._load_settings()
            settings, remote = self._settings, self._settings.config.remote
            journal = open_journal(self._home, settings.env)
            await exits.enter_async_context(aclosing(journal))
            if not isinstance(journal, SharedJournal):
                raise UsageError("A worker needs DEPUTE_DATABASE_URL, the same as its callers'.")
            self._journal = journal
            await journal.session_ids("-")  # fails now if the database does
            client = await temporal.connect(remote, settings.env, self.name)
            exits.push_async_callback(self._close_sites)
            self._notify(
                f"Worker {self.name} takes up to {self._slots} runs at once from the queue "
                f"{remote.queue!r} at {remote.temporal}."
            )
            await temporal.serve(client, remote, self._slots, self._grace, self._do, stop)

    def _load_settings(self) -> None:
        """Only its own: a project's files, which come from callers, can set nothing."""
        settings = load_settings(
            self._place, overrides=self._options, env=self._env, home=self._home
        )
        if settings.refusal:
            raise UsageError(settings.refusal)
        for warning in settings.warnings:
            self._notify(warning)
        if problem := sandbox_problem(settings.config.sandbox, settings.env, settings.workspace):
            raise UsageError(f"A worker needs a sandbox, or --sandbox external. {problem}")
        layers = (*settings.ceilings, *([Layer("--mode", mode=self._mode)] if self._mode else ()))
        named = tuple(replace(each, origin=f"the ceiling of worker {self.name}") for each in layers)
        self._settings = replace(settings, ceilings=named)

    @asynccontextmanager
    async def _own_place(self) -> AsyncIterator[None]:
        """A folder for callers' files. Those of workers that were killed are removed."""
        try:
            os.makedirs(self._home, 0o700, exist_ok=True)
            os.makedirs(held := self._home / "locks", 0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(f"A worker needs a DEPUTE_HOME that it can write: {error}") from None
        async with locks.hold(f"{held}/{self._place.name}", patience=1):
            os.makedirs(self._place, 0o700)
            for other in self._place.parent.glob("worker-*"):
                if not locks.is_held(f"{held}/{other.name}"):
                    await offload(remove_tree, other)
            try:
                yield
            finally:
                await offload(remove_tree, self._place)

    async def _do(self, run: str, handoff: str) -> None:
        try:
            await visit(self._journal, self.name, run, handoff, self._site)
        except Exception as error:
            self._notify(f"Left {run}: {error}")
            raise

    @asynccontextmanager
    async def _site(self, run: str, setup_name: str) -> AsyncIterator[Site]:
        key = (session := session_of(run)), setup_name
        if key not in self._sites:
            setup = await read_terms(self._journal.store, session, setup_name, notes.Setup)
            if key not in self._sites:
                self._sites[key] = _Kept(self._new_site(session, setup))
        kept = self._sites[key]
        if kept.expiry:
            kept.expiry.cancel()
        kept.users += 1
        try:
            yield kept.site
        finally:
            kept.users -= 1
            if not kept.users:
                kept.expiry = asyncio.create_task(self._expire(key))

    def _new_site(self, session: str, setup: notes.Setup) -> Site:
        place = self._place / os.urandom(4).hex()
        root = setup.surroundings.build(place / "workspace")  # before anything looks at it
        outfit = WorkerOutfitter(self._settings, setup, root, place / "store")
        return Site(self._journal.store, session, setup, outfit, more_budget)

    async def _expire(self, key: tuple[str, str]) -> None:
        await asyncio.sleep(IDLE)
        await self._sites.pop(key).site.aclose()

    async def _close_sites(self) -> None:
        while self._sites:
            _, kept = self._sites.popitem()
            if kept.expiry:
                kept.expiry.cancel()
            await kept.site.aclose()
