"""What one launch of a program costs the budget."""

from depute.core.messages import Usage
from depute.engine.purse import Purse, worst_case
from depute.engine.run import Run

LEAST = Usage(5000, 0, 500)  # the budget must have room for a first request


class Tab:
    """Nothing can be reserved for a program's requests, so it is charged after them."""

    def __init__(self, purse: Purse, held: Usage) -> None:
        self._purse, self._held = purse, held
        self._charged = Usage()

    @classmethod
    async def open(cls, run: Run) -> "Tab":
        """Raises Halt if the budget is spent, unless the user allows more."""
        purse = run.tree.purse
        with run.clock_paused():
            # Dollars and unpriced tokens are limited apart, and it may turn out to spend either.
            purse.settle(await purse.hold(LEAST), Usage())
            worst = worst_case(run.model, LEAST.input_tokens, LEAST.output_tokens)
            return cls(purse, await purse.hold(worst))

    @property
    def overdrawn(self) -> bool:
        budgets = self._purse.budgets
        meters = (meter for each in budgets for meter in (each.usd, each.tokens, each.unpriced))
        return any(meter.spent > meter.limit - meter.kept for meter in meters)

    def charge(self, so_far: Usage) -> None:
        """In place of the last figure, which may have had another price or none."""
        last, self._charged = self._charged, so_far
        usd = None if last.usd is None else -last.usd
        self._purse.spend(Usage(-last.input_tokens, 0, -last.output_tokens, usd))
        self._purse.spend(so_far)

    def close(self, total: Usage) -> None:
        self.charge(Usage())
        self._purse.settle(self._held, total)
