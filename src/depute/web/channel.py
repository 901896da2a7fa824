"""A session's events for all who watch it. Each is read and encoded once, however many watch.

They come from the journal, so a run in another process shows up like one of the server's own.
"""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from time import monotonic

import msgspec
from msgspec.structs import replace

from depute.core import events as ev
from depute.core.agent import AgentSpec
from depute.core.errors import JournalError
from depute.core.grant import Grant
from depute.core.journal import Archive
from depute.core.messages import Reply
from depute.core.text import clip
from depute.core.tool import Outcome
from depute.web.driver import Driver

PAUSE = 0.1  # seconds between looks at the journal
PAUSE_PER_VIEWER = 0.009  # a crowd gets fewer, larger writes, which cost the run less
MAX_SENT = 200_000  # events to all viewers after one look; a crowd lags rather than slow a run
KEEP_ALIVE = 15.0
LINGER = 2.0  # seconds without a viewer, so that those who come in turn share one reading too
MAX_TEXT = 2_000  # characters of a prompt or a result; the transcript has it all
_BATCH = 2_000  # events in one write


class Channel:
    def __init__(self, session: str, journal: Archive, driver: Driver) -> None:
        self.viewers = 0
        self.closed = False
        self._session, self._journal, self._driver = session, journal, driver
        self._seqs: list[int] = []
        self._runs: list[str] = []  # each with a dot at its end, so that it is its own prefix
        self._frames: list[bytes] = []
        self._working: set[str] = set()
        self._driven = True
        self._state = b""
        self._told: object = None  # how things stood when the viewers were last woken
        self._looking = asyncio.Lock()
        self._news = asyncio.Event()
        self._task = asyncio.create_task(self._keep_looking())

    async def follow(
        self, run: str, after: int, forever: bool, allowed: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        if self.viewers == 1:
            await self._look()
        else:  # a crowd that arrives together shares the next look
            async with self._looking:
                self._told = None
            await self._news.wait()
        at, state = 0, b""
        while allowed() and not self.closed:
            news, ended = self._news, not (self._driven and run in self._working)
            latest, end = self._state, len(self._frames)
            at = max(at, bisect_right(self._seqs, after))
            if not ended and at + (share := MAX_SENT // self.viewers) < end:
                end, latest, self._told = at + share, state, None
            for start in range(at, end, _BATCH):
                yield self._part(run, start, min(start + _BATCH, end))
            if forever and state != latest:
                yield (state := latest)
            elif at >= end:
                yield b":\n\n"
            if ended and not forever:
                return
            at = end
            await news.wait()

    def close(self) -> None:
        self.closed = True
        self._task.cancel()
        self._news.set()

    def _part(self, run: str, start: int, end: int) -> bytes:
        frames = self._frames[start:end]
        if run != self._session:
            pairs = zip(self._runs[start:end], frames, strict=True)
            frames = [frame for name, frame in pairs if name.startswith(f"{run}.")]
        return b"".join(frames)

    async def _keep_looking(self) -> None:
        quiet = 0.0
        with suppress(JournalError):
            while True:
                began = monotonic()  # a crowd may gather during the pause, which then grows
                while (left := began + PAUSE + PAUSE_PER_VIEWER * self.viewers - monotonic()) > 0:
                    await asyncio.sleep(left)
                if self.viewers:
                    await self._look()
                quiet += monotonic() - began
                now = len(self._frames), self._state, self._driven
                if now != self._told or quiet > KEEP_ALIVE:
                    self._told, quiet = now, 0.0
                    self._news.set()
                    self._news = asyncio.Event()
        self.close()

    async def _look(self) -> None:
        async with self._looking:
            # In this order, so that a driver's last events are never missed.
            driven = await self._journal.is_driven(self._session)
            after = self._seqs[-1] if self._seqs else 0
            for event in await self._journal.events(self._session, below=True, after=after):
                self._add(event)
            live = self._driver.live.get(self._session)
            here = self._driver.holds(self._session)
            state = {
                "type": "state",
                "driver": "server" if here else "other" if driven else None,
                "draft": "".join(live.draft) if live else "",
                "waiting": live and [each.id for each in live.session.pending_approvals],
            }
            self._state = b"data: %b\n\n" % msgspec.json.encode(state)
            self._driven = driven

    def _add(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunStarted):
            self._working.add(event.run)
        elif isinstance(event, ev.RunFinished):
            self._working.discard(event.run)
        self._seqs.append(event.seq)
        self._runs.append(f"{event.run}.")
        data = msgspec.json.encode(_public(event))
        self._frames.append(b"id: %d\ndata: %b\n\n" % (event.seq, data))


class Channels:
    def __init__(self, journal: Archive, driver: Driver) -> None:
        self._journal, self._driver = journal, driver
        self._open: dict[str, Channel] = {}

    async def follow(
        self, run: str, after: int, forever: bool, allowed: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        """Server-sent events of a run and all below it, until it ends or `allowed` says no."""
        session = ev.session_of(run)
        if not (channel := self._open.get(session)) or channel.closed:
            channel = self._open[session] = Channel(session, self._journal, self._driver)
        channel.viewers += 1
        try:
            async for chunk in channel.follow(run, after, forever, allowed):
                yield chunk
        finally:
            channel.viewers -= 1
            if not channel.viewers:
                asyncio.get_running_loop().call_later(LINGER, self._close_if_unwatched, session)

    def _close_if_unwatched(self, session: str) -> None:
        if (channel := self._open.get(session)) and not channel.viewers:
            self.close(session)

    def close(self, *sessions: str) -> None:
        """Without a name, all of them."""
        for session in sessions or list(self._open):
            if channel := self._open.pop(session, None):
                channel.close()


def _public(event: ev.Event) -> ev.Event:
    """Without bulk, and without definitions and settings, which take other permissions."""
    match event:
        case ev.RunStarted(spec=spec):
            return replace(event, spec=replace(spec, agent=AgentSpec(event.agent), grant=Grant()))
        case ev.MapPlanned(task=task):
            return replace(event, task=replace(task, agent=AgentSpec(task.agent.name)))
        case ev.SessionOpened():
            return replace(event, options={})
        case ev.Prompted():
            return replace(event, text=clip(event.text, MAX_TEXT), images=())
        case ev.Replied(reply=reply):
            return replace(event, reply=Reply(clip(reply.text, MAX_TEXT), usage=reply.usage))
        case ev.CallFinished(outcome=it):
            text = clip(it.text, MAX_TEXT if it.is_error else MAX_TEXT // 10)
            return replace(event, outcome=Outcome(text, it.is_error, denied=it.denied))
    return event
