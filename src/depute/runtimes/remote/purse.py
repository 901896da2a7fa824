"""The one budget, shared through the database by a caller and all its workers.

Each process has a row with its share: what it has spent and reserved. To reserve, it locks the
session's budget, adds up the other shares, decides as a local purse would, and writes its share.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import TypeVar

from msgspec import Struct, msgpack

from depute.core.config import Limits
from depute.core.errors import JournalError
from depute.core.messages import Usage
from depute.core.tasks import to_the_end
from depute.engine.purse import OnLimit, Purse
from depute.journal.postgres import Connection, PostgresStore
from depute.policy.budget import Meter

T = TypeVar("T")

BEAT = 2.0  # seconds between the signs of life of a process that has requests under way
LOOK = 0.05  # seconds between the looks of one that waits for room

_TERMS = """INSERT INTO budgets VALUES ($1, NULL)
    ON CONFLICT (session) DO UPDATE SET terms = budgets.terms RETURNING terms"""
_OTHERS = """SELECT share, GREATEST(updated, pg_postmaster_start_time()) > now() - interval '10s'
    FROM shares WHERE session = $1 AND holder <> $2"""
_WRITE = """WITH _ AS (UPDATE budgets SET terms = $4 WHERE session = $1 AND $4::bytea NOTNULL)
    INSERT INTO shares VALUES ($1, $2, $3, now())
    ON CONFLICT (session, holder) DO UPDATE SET share = $3, updated = now()"""


class _Terms(Struct):
    request: str  # names the user request that the budget is for
    meters: dict[str, tuple[float, float]]  # the limit, and what is kept for the main agent


class _Share(Struct):
    request: str
    open: int
    meters: dict[str, tuple[float, float]]  # spent and reserved


class SharedPurse(Purse):
    """Its meters show everybody's figures as of the last transaction, plus its own since."""

    def __init__(
        self,
        store: PostgresStore,
        session: str,
        limits: Limits,
        lifetime: Limits | None,
        on_limit: OnLimit | None,
    ) -> None:
        self._store, self._session = store, session
        self._holder = os.urandom(8).hex()
        self._others: dict[str, tuple[float, float]] = {}
        self._others_open = 0
        self._syncing = asyncio.Lock()
        self._changed = asyncio.Event()
        self._reporter: asyncio.Task[None] | None = None
        super().__init__(limits, lifetime, on_limit)

    @property
    def can_raise(self) -> bool:
        return self._on_limit is not None

    def renew(self, limits: Limits) -> None:
        self.take_up(limits)
        self._request = os.urandom(8).hex()

    def take_up(self, limits: Limits) -> None:
        super().renew(limits)
        self._request = ""  # whichever the database has
        self._others = {name: was for name, was in self._others.items() if _lasts(name)}

    def try_reserve(self, worst: Usage, for_main: bool) -> bool:
        return False

    def settle(self, held: Usage, used: Usage) -> None:
        super().settle(held, used)
        self._report()

    def spend(self, used: Usage) -> None:
        super().spend(used)
        self._report()

    async def make_room(self, agents: int) -> None:
        """The room is held until the caller's next step, which counts the agents that start."""
        budgets = self.budgets

        def shift(number: int) -> None:
            for budget in budgets:
                budget.agents.reserved += number
            self._report()

        def take() -> bool:
            if fits := all(budget.agents.left() >= agents for budget in budgets):
                shift(agents)
            return fits

        while not await self._transact(take, lambda took: shift(-agents * took)):
            await super().make_room(agents)
        asyncio.get_running_loop().call_soon(shift, -agents)

    async def sync(self) -> None:
        await self._transact(lambda: None, lambda _: None)

    def refresh(self) -> None:
        """Bring the meters up to date soon."""
        self._report()

    async def offer_more(self, name: str, limit: float) -> bool:
        """A worker has reached `limit` on that meter. Whether there is more now."""
        meter = self._meters[name]
        async with self._queue:
            more = meter.limit > limit or await self._extend(meter)
        await self.sync()
        return more

    async def aclose(self) -> None:
        if reporter := self._reporter:
            await asyncio.wait([reporter], timeout=BEAT)
            reporter.cancel()

    async def _decide(self, attempt: Callable[[], Usage | Meter | None]) -> Usage | Meter | None:
        def undo(outcome: Usage | Meter | None) -> None:
            if isinstance(outcome, Usage):
                self.settle(outcome, Usage())

        outcome = await self._transact(attempt, undo)
        self._keep_reporting()
        return outcome

    async def _wait_for_room(self) -> None:
        await asyncio.sleep(LOOK)

    @property
    def _meters(self) -> dict[str, Meter]:
        budgets = zip(("request", "lifetime"), self.budgets, strict=False)
        return {f"{of}.{name}": m for of, budget in budgets for name, m in vars(budget).items()}

    async def _transact(self, decide: Callable[[], T], undo: Callable[[T], None]) -> T:
        decided: list[T] = []

        async def work(db: Connection) -> None:
            if decided:  # the connection broke, and this is another try
                undo(decided.pop())
            stored = await db.fetchval(_TERMS, self._session)
            rows = await db.fetch(_OTHERS, self._session, self._holder)
            self._changed.clear()
            terms = self._agree(msgpack.decode(stored, type=_Terms) if stored else None)
            self._add([(msgpack.decode(share, type=_Share), alive) for share, alive in rows])
            decided.append(decide())
            share = msgpack.encode(self._share())
            await db.execute(_WRITE, self._session, self._holder, share, terms)

        try:
            async with self._syncing:
                await to_the_end(self._store.transact(work))
        except BaseException:
            if decided:
                undo(decided.pop())
            raise
        return decided[0]

    def _agree(self, stored: _Terms | None) -> bytes | None:
        """The caller sets the terms. Returns those to store."""
        self._request = self._request or (stored.request if stored else self._holder)
        meters = {name: (meter.limit, meter.kept) for name, meter in self._meters.items()}
        return msgpack.encode(_Terms(self._request, meters))

    def _add(self, shares: list[tuple[_Share, bool]]) -> None:
        """Nobody waits for a process that has fallen silent, but its reservations still count."""
        for name, meter in self._meters.items():
            counted = (s for s, _ in shares if s.request == self._request or _lasts(name))
            parts = [share.meters[name] for share in counted if name in share.meters]
            spent, reserved = sum(part[0] for part in parts), sum(part[1] for part in parts)
            # What a resume charged from the journal is in the other shares too.
            was = self._others.get(name) or (min(spent, meter.spent), 0.0)
            meter.spent += spent - was[0]
            meter.reserved += reserved - was[1]
            self._others[name] = spent, reserved
        under_way = sum(share.open for share, alive in shares if alive)
        self._open += under_way - self._others_open
        self._others_open = under_way

    def _share(self) -> _Share:
        meters = {
            name: (meter.spent - self._others[name][0], meter.reserved - self._others[name][1])
            for name, meter in self._meters.items()
        }
        return _Share(self._request, self._open - self._others_open, meters)

    def _report(self) -> None:
        self._changed.set()
        self._keep_reporting()

    def _keep_reporting(self) -> None:
        async def report() -> None:
            with suppress(JournalError):  # the next reservation meets it too
                while self._changed.is_set() or self._open > self._others_open:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._changed.wait(), BEAT)
                    await self.sync()

        if not self._reporter or self._reporter.done():
            self._reporter = asyncio.create_task(report())


class WorkerPurse(SharedPurse):
    """It takes its limits from the database, and only the caller can raise one."""

    def __init__(
        self, store: PostgresStore, session: str, more: Callable[[str, float], Awaitable[bool]]
    ) -> None:
        super().__init__(store, session, Limits(), Limits(), None)
        self._more = more

    def _agree(self, stored: _Terms | None) -> None:
        if stored is None:
            raise JournalError(f"Session {self._session} has no budget in the database.")
        for name, meter in self._meters.items():
            limit, meter.kept = stored.meters.get(name, (inf, 0.0))
            if stored.request != self._request and not _lasts(name):
                meter.spent = self._others.get(name, (0.0, 0.0))[0]
            if stored.request != self._request or limit != meter.limit:
                meter.limit, self.exhausted = limit, None
        self._request = stored.request

    async def _extend(self, meter: Meter, needed: float = 0) -> bool:
        name = next(name for name, each in self._meters.items() if each is meter)
        if more := await self._more(name, meter.limit):
            await self.sync()
        return more


def _lasts(meter: str) -> bool:
    return meter.startswith("lifetime")
