"""Who may send now: one rate gate for each provider, and one leader for each cold prefix."""

import asyncio
import time
from collections import deque

RUSH = 4  # how far a new peak of requests may grow in one pass of the event loop
QUIET_SECONDS = 60.0  # this long without a refusal lifts the limit
WARM_SECONDS = 240.0  # providers keep a prefix for five minutes after its last use
LEAD_SECONDS = 3.0  # the longest that siblings wait for the one that went ahead


class RateGate:
    """Limits requests in flight to what the provider has shown that it takes.

    It starts wide open. A refusal lowers the limit to the requests that are still being served.
    While others queue it then tries more: in growing steps if they pass, ever more rarely if not.
    """

    def __init__(self, ceiling: int) -> None:
        self.limit = self._ceiling = ceiling
        self.active = 0
        self.served = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._peak = RUSH
        self._growing = False
        self._refused_at = 0.0
        self._step = 0  # the last rise of the limit, while it is on trial
        self._patience = 1  # rounds of replies between one rise and the next
        self._next_rise = 0  # in terms of `served`

    async def enter(self) -> None:
        if self.limit < self._ceiling and time.monotonic() - self._refused_at > QUIET_SECONDS:
            self.limit, self._step, self._patience = self._ceiling, 0, 1
            self._admit()
        if self.active < min(self.limit, self._peak):
            self.active += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # admitted and cancelled in the same instant
                self.leave()
            raise

    def leave(self, *, served: bool = False, refused: bool = False) -> None:
        self.active -= 1
        if refused:
            self._back_off()
        elif served:
            self.served += 1
            if self._queue and self.served >= self._next_rise:
                self._rise()
        self._admit()

    def _back_off(self) -> None:
        self._refused_at = time.monotonic()
        if self._step and self.active:
            self.limit -= self._step
            self._patience = min(self._patience * 4, 32)
        elif self.active < self.limit:
            self.limit, self._patience = max(1, self.active), 1
        self._step = 0
        self._next_rise = self.served + self.limit * self._patience

    def _rise(self) -> None:
        if self._step:
            self._patience = 1
        self._step = min(self._step * 2 or 1, self._ceiling - self.limit)
        self.limit += self._step
        self._next_rise = self.served + self.limit

    def _admit(self) -> None:
        while self._queue and self.active < self.limit:
            if self.active >= self._peak:
                if not self._growing:
                    self._growing = True
                    asyncio.get_running_loop().call_soon(self._grow)
                return
            if not (turn := self._queue.popleft()).done():
                self.active += 1
                turn.set_result(None)

    def _grow(self) -> None:
        """A crowd leaves over several passes, so that an early refusal can spare the rest."""
        self._growing = False
        self._peak += RUSH
        self._admit()


class Prefix:
    """The encoded start of a request, which siblings share here and in the provider's cache."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._warm_until = 0.0
        self._lead: tuple[asyncio.Event, asyncio.TimerHandle] | None = None

    @property
    def cold(self) -> bool:
        return time.monotonic() > self._warm_until

    async def leads(self) -> bool:
        """The first to ask goes ahead, and must call `release`. The others wait for that."""
        if self._lead:
            await self._lead[0].wait()
            return False
        timer = asyncio.get_running_loop().call_later(LEAD_SECONDS, self.release, True)
        self._lead = asyncio.Event(), timer
        return True

    def release(self, warm: bool) -> None:
        if warm:
            self._warm_until = time.monotonic() + WARM_SECONDS
        if self._lead:
            (waiting, timer), self._lead = self._lead, None
            timer.cancel()
            waiting.set()
