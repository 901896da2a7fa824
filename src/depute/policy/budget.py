"""Budget arithmetic. A request reserves its worst case, and settles what it really used."""

from math import inf

from depute.core.config import Limits
from depute.core.messages import Usage

UNPRICED_TOKENS = 50_000_000


class Meter:
    """One limited quantity."""

    def __init__(self, limit: float, shown: str, flag: str) -> None:
        self.limit = self.step = limit
        self.spent = self.reserved = 0.0
        self.kept = 0.0  # for the main agent's answer
        self._shown, self._flag = shown, flag

    def left(self, for_main: bool = True) -> float:
        return self.limit - self.spent - self.reserved - (0 if for_main else self.kept)

    def keep(self, wanted: float) -> None:
        if self.limit < inf:
            self.kept = min(max(wanted, self.limit / 20), self.limit / 4)

    def __str__(self) -> str:
        return f"the limit of {self._shown.format(self.limit)} ({self._flag})"


class Budget:
    def __init__(self, limits: Limits) -> None:
        tokens = inf if limits.max_tokens is None else limits.max_tokens
        self.usd = Meter(limits.max_usd, "${:g}", "--max-usd")
        self.tokens = Meter(tokens, "{:,.0f} tokens", "--max-tokens")
        self.agents = Meter(limits.max_agents, "{:,.0f} agents", "--max-agents")
        # Where dollars cannot be counted, tokens stand in for them.
        self.unpriced = Meter(
            UNPRICED_TOKENS if tokens == inf else inf,
            "{:,.0f} tokens with no known price",
            "--max-tokens",
        )

    def amounts(self, usage: Usage) -> tuple[tuple[Meter, float], tuple[Meter, float]]:
        tokens = usage.tokens
        cost = (self.unpriced, tokens) if usage.usd is None else (self.usd, usage.usd)
        return (self.tokens, tokens), cost

    def short_of(self, usage: Usage, for_main: bool) -> Meter | None:
        """The limit that this would pass, if any."""
        for meter, amount in self.amounts(usage):
            if amount > meter.left(for_main):
                return meter
        return None

    def reserve(self, usage: Usage, sign: int = 1) -> None:
        for meter, amount in self.amounts(usage):
            meter.reserved += sign * amount

    def spend(self, usage: Usage) -> None:
        for meter, amount in self.amounts(usage):
            meter.spent += amount

    def keep(self, usage: Usage) -> None:
        for meter, amount in self.amounts(usage):
            meter.keep(amount)

    def keep_nothing(self) -> None:
        self.usd.kept = self.tokens.kept = self.unpriced.kept = 0.0
