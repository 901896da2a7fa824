"""The sessions that this server is running. One is open only while it has work."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from depute.core import events as ev
from depute.core.errors import DeputeError
from depute.core.grant import MODES, Mode
from depute.sdk.outfitter import Outfitter
from depute.sdk.session import Session
from depute.web.accounts import User
from depute.web.site import Site

MAX_LIVE = 100  # sessions at once, for each user


class Live:
    def __init__(self, session: Session, exits: AsyncExitStack) -> None:
        self.session, self.exits = session, exits
        self.draft: list[str] = []  # the top agent's reply, as far as it has streamed
        self.closer: asyncio.Task[None] | None = None
        self.resuming: asyncio.Task[Any] | None = None

    def hear(self, event: ev.Event) -> None:
        if event.run != self.session.id:
            return
        if isinstance(event, ev.Delta) and not event.thinking:
            self.draft.append(event.text)
        elif isinstance(event, ev.Replied | ev.RunFinished) or getattr(event, "retry", False):
            self.draft.clear()


class Driver:
    def __init__(self, site: Site) -> None:
        self.live: dict[str, Live] = {}
        self._site = site
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._count: Counter[str | None] = Counter()
        self._closers: set[asyncio.Task[None]] = set()
        self._stopping = False
        # A file for each session at work. What a stop or a crash leaves here is resumed.
        self._marks = site.home / "server" / "running" / site.settings().workspace_key

    @asynccontextmanager
    async def start(
        self, user: User, *, mode: Mode | None, source: str | None, asks: bool = True
    ) -> AsyncIterator[Session]:
        """A new session, to be given work within the block."""
        site = self._site
        live = await self._open(user, asks, mode=site.mode(mode), source=site.source(source))
        async with self._turn(live.session.id), self._working(live):
            yield live.session

    @asynccontextmanager
    async def reopen(self, session: str) -> AsyncIterator[Session]:
        """An earlier or a running session, on its owner's terms, to be given more work."""
        async with self._turn(session):
            live = self.live.get(session) or await self._reopen(session)
            async with self._working(live):
                yield live.session

    async def resume(self, session: str) -> None:
        async with self.reopen(session) as opened:
            if opened.busy:
                raise HTTPException(409, "The session is still working.")
            task = self.live[session].resuming = asyncio.create_task(opened.resume())
            while not (task.done() or opened.busy):
                await asyncio.wait([task], timeout=0.01)
            if task.done():
                self.live[session].resuming = None
                task.result()

    async def check(self) -> None:
        """Tell the operator now of what would fail every session."""
        site = self._site
        Outfitter(site.settings(), source=site.source(None))
        await site.history.journal.sessions(limit=1)
        try:
            async with Session(**site.arguments, notify=site.notify):
                pass
        except DeputeError as error:  # the console's settings may be the way to mend it
            site.notify(f"No session can start yet. {error}")

    async def resume_all(self) -> None:
        journal = self._site.history.journal
        for session in sorted(os.listdir(self._marks)) if self._marks.is_dir() else ():
            if not await journal.session(session) or await journal.is_driven(session):
                continue  # it belongs to another journal, or to another server of this workspace
            try:
                await self.resume(session)
            except HTTPException as error:
                self._site.notify(f"Session {session} was not resumed: {error.detail}")
                (self._marks / session).unlink(missing_ok=True)
            except DeputeError as error:  # as with a missing key; the next start tries again
                self._site.notify(f"Session {session} was not resumed: {error}")

    async def closed(self, session: str) -> None:
        """Wait until a session that has no more work is let go."""
        if (live := self.live.get(session)) and live.closer and not live.session.busy:
            await asyncio.wait([live.closer])
        elif not live:
            async with self._turn(session):
                pass

    def holds(self, session: str) -> bool:
        """Whether it is open here, or being opened or closed."""
        return session in self.live or session in self._turns

    async def aclose(self) -> None:
        """Interrupt every session, for the next start to resume."""
        self._stopping = True
        for live in self.live.values():
            live.session.interrupt()
        await asyncio.gather(*self._closers)

    def _turn(self, session: str) -> asyncio.Lock:
        return self._turns.setdefault(session, asyncio.Lock())

    async def _reopen(self, session: str) -> Live:
        site, journal = self._site, self._site.history.journal
        row = await site.history.session(session)
        if await journal.is_driven(session):
            raise HTTPException(409, "Another depute is running this session. Use that one.")
        owner = site.accounts.users.get(row.user or "")
        if owner and not (owner.active and owner.may("run")):
            raise HTTPException(409, f"The session's owner, {owner.name}, may no longer run.")
        terms = [e for e in await journal.events(session) if isinstance(e, ev.SessionOpened)][-1]
        mode = min(terms.mode, site.mode(None), key=MODES.index)
        source = site.source(terms.source)
        live = await self._open(owner, True, session=session, mode=mode, source=source)
        live.session.allow(terms.allow)
        return live

    async def _open(self, owner: User | None, asks: bool, **terms: Any) -> Live:
        """A session without an owner came from the command line."""
        name = owner.name if owner else None
        if self._stopping:
            raise HTTPException(503, "The server is stopping.")
        if self._count[name] >= MAX_LIVE:
            raise HTTPException(429, f"A user can run {MAX_LIVE} sessions at once.")
        session = Session(
            **self._site.arguments | terms,
            user=name,
            custom_agents=owner.custom_agents if owner else True,
            approve=_wait_for_an_answer if asks else None,
            notify=self._site.notify,
        )
        async with AsyncExitStack() as exits:
            self._count[name] += 1
            exits.callback(self._count.subtract, [name])
            await exits.enter_async_context(session)
            live = self.live[session.id] = Live(session, exits.pop_all())
        session.subscribe(live.hear, deltas=asks)
        return live

    @asynccontextmanager
    async def _working(self, live: Live) -> AsyncIterator[None]:
        try:
            self._marks.mkdir(0o700, parents=True, exist_ok=True)
            (self._marks / live.session.id).touch()
            yield
            await live.session.saved()
        finally:
            if self._stopping:
                live.session.interrupt()
            if not live.closer:
                self._closers.add(closer := asyncio.create_task(self._close_when_idle(live)))
                closer.add_done_callback(self._closers.discard)
                live.closer = closer

    async def _close_when_idle(self, live: Live) -> None:
        session = live.session
        while self.live.get(session.id) is live:
            await session.idle()
            async with self._turn(session.id):
                if session.busy:
                    continue
                del self.live[session.id]
                try:
                    async with live.exits:
                        await (live.resuming or session.saved())
                    if not self._stopping:
                        (self._marks / session.id).unlink(missing_ok=True)
                except DeputeError as error:
                    self._site.notify(f"Session {session.id} stopped: {error}")


async def _wait_for_an_answer(request: ev.ApprovalAsked) -> None:
    """Answers come by `Session.answer`, which withdraws this."""
    await asyncio.Event().wait()
