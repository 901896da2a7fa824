"""The tree's one budget at work: requests wait, shrink or stop so that none can overshoot."""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable

from depute.core.config import Limits
from depute.core.messages import Usage
from depute.core.model import Model
from depute.engine.halt import Halt
from depute.policy.budget import Budget, Meter

AMPLE_OUTPUT = 8192  # with room for this much, a request goes instead of waiting for more
LEAST_OUTPUT = 64
ANSWER_TOKENS = 2000

OnLimit = Callable[[str], Awaitable[bool]]


def worst_case(model: Model, input_tokens: int, output_tokens: int) -> Usage:
    return Usage(input_tokens, 0, output_tokens, model.worst_cost(input_tokens, output_tokens))


class Purse:
    def __init__(self, limits: Limits, lifetime: Limits | None, on_limit: OnLimit | None) -> None:
        self.lifetime = Budget(lifetime) if lifetime else None
        self._on_limit = on_limit
        self._offer: asyncio.Future[bool] | None = None
        # Input tokens that a server billed for a request too short to hold them.
        self.surprise = 0
        self._open = 0
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()
        self.renew(limits)

    def renew(self, limits: Limits) -> None:
        """Begin a user request."""
        self.budget = Budget(limits)
        self.budgets = [self.budget, self.lifetime] if self.lifetime else [self.budget]
        for budget in self.budgets:
            budget.keep_nothing()
        self._answer_spent = False
        self.exhausted: str | None = None
        self._declined = False

    def take_up(self, limits: Limits) -> None:
        """Carry on the latest request. What it has spent is then charged from the journal."""
        self.renew(limits)

    def try_reserve(self, worst: Usage, for_main: bool) -> bool:
        if self._queue.locked() or self._short_of(worst, for_main):
            return False
        self._hold(worst)
        return True

    async def reserve(self, model: Model, worst: Usage, likely_input: int, for_main: bool) -> Usage:
        """Wait for room, shrinking the output if need be. Only settled spend ends a run."""
        return await self._obtain(lambda: self._try(model, worst, likely_input, for_main))

    async def hold(self, least: Usage) -> Usage:
        """Like `reserve`, for work that cannot be shrunk to fit."""

        def attempt() -> Usage | Meter | None:
            if meter := self._short_of(least, for_main=False):
                return None if self._open else meter
            return self._hold(least)

        return await self._obtain(attempt)

    async def _obtain(self, attempt: Callable[[], Usage | Meter | None]) -> Usage:
        async with self._queue:
            while True:
                found = await self._decide(attempt)
                if isinstance(found, Usage):
                    return found
                if found is None:
                    await self._wait_for_room()
                elif not await self._extend(found):
                    self.exhausted = f"Reached {found}."
                    raise Halt("over_budget", self.exhausted, resumable=True)

    def _try(
        self, model: Model, worst: Usage, likely_input: int, for_main: bool
    ) -> Usage | Meter | None:
        """What is now held, or the limit that is in the way, or None if waiting may help."""
        wanted = worst.output_tokens
        fitted = self._fit(model, worst.input_tokens, wanted, for_main)
        if fitted.output_tokens >= min(wanted, AMPLE_OUTPUT):
            return self._hold(fitted)
        if self._open:
            return None
        if fitted.output_tokens < LEAST_OUTPUT:
            fitted = self._fit(model, likely_input, wanted, for_main)
        least = worst_case(model, likely_input, min(wanted, LEAST_OUTPUT))
        return self._short_of(least, for_main) or self._hold(fitted)

    async def _decide(self, attempt: Callable[[], Usage | Meter | None]) -> Usage | Meter | None:
        """A purse that other processes share does this in a transaction."""
        return attempt()

    async def _wait_for_room(self) -> None:
        self._settled.clear()
        await self._settled.wait()

    def settle(self, held: Usage, used: Usage) -> None:
        self._open -= 1
        for budget in self.budgets:
            budget.reserve(held, -1)
        self.spend(used)
        if used.input_tokens > held.input_tokens:
            self.surprise = max(self.surprise, used.input_tokens)
        self._settled.set()

    def spend(self, used: Usage) -> None:
        for budget in self.budgets:
            budget.spend(used)

    def keep_for_answer(self, model: Model, input_tokens: int) -> None:
        for budget in self.budgets:
            budget.keep(worst_case(model, input_tokens + ANSWER_TOKENS, ANSWER_TOKENS))

    def room_to_answer(self, model: Model, wanted: int) -> int:
        """How many of `wanted` input tokens the main agent can afford, this once."""

        def too_much(tokens: int) -> bool:
            return bool(self._short_of(worst_case(model, tokens, ANSWER_TOKENS // 2), True))

        spent, self._answer_spent = self._answer_spent, True
        return 0 if spent else bisect_left(range(1, wanted + 1), True, key=too_much)

    def withdraw_offer(self) -> None:
        """Take the question at a limit back, as if the answer were no."""
        self._declined = True
        if self._offer:
            self._offer.cancel()

    async def make_room(self, agents: int) -> None:
        """Raise Halt unless that many more agents may start."""
        for budget in self.budgets:
            while budget.agents.left() < agents:
                async with self._queue:
                    left = budget.agents.left()
                    if left < agents and not await self._extend(budget.agents, agents - left):
                        raise Halt(
                            "over_budget",
                            f"Not started: {budget.agents} leaves room for {left:.0f} more.",
                        )

    def count_agent(self) -> None:
        for budget in self.budgets:
            budget.agents.spent += 1

    def _short_of(self, usage: Usage, for_main: bool) -> Meter | None:
        for budget in self.budgets:
            if meter := budget.short_of(usage, for_main):
                return meter
        return None

    def _fit(self, model: Model, input_tokens: int, wanted: int, for_main: bool) -> Usage:
        def too_much(output: int) -> bool:
            return bool(self._short_of(worst_case(model, input_tokens, output), for_main))

        output = bisect_left(range(1, wanted + 1), True, key=too_much)
        return worst_case(model, input_tokens, output)

    def _hold(self, usage: Usage) -> Usage:
        self._open += 1
        for budget in self.budgets:
            budget.reserve(usage)
        return usage

    async def _extend(self, meter: Meter, needed: float = 0) -> bool:
        """Offer as much again, or what is needed. A lifetime budget is the host's, and stays."""
        offer = self._on_limit and not self._declined and meter.step
        if self._on_limit and offer and meter in vars(self.budget).values():
            reason = f"Reached {meter}."
            if needed > meter.step:
                reason += f" Going on raises it to {meter.limit + needed:,.0f}."
            asked = self._offer = asyncio.ensure_future(self._on_limit(reason))
            try:
                await asyncio.wait([asked])
            finally:
                asked.cancel()
            if not asked.cancelled() and asked.result():
                meter.limit += max(meter.step, needed)
                return True
            self._declined = True
        return False
