"""What a session cost, by agent and by model."""

from collections.abc import Sequence
from typing import TypedDict

from depute.core.journal import Figures
from depute.core.messages import Usage


class Cost(TypedDict):
    runs: int
    usage: Usage


Costs = dict[str, dict[str, Cost]]


def costs_by(figures: Sequence[Figures]) -> Costs:
    costs: Costs = {"by_agent": {}, "by_model": {}}
    for each in sorted(figures, key=lambda each: (-(each.usage.usd or 0), -each.usage.tokens)):
        for kind, name in (("by_agent", each.agent), ("by_model", each.model)):
            cost = costs[kind].setdefault(name, Cost(runs=0, usage=Usage()))
            cost["runs"] += each.calls
            cost["usage"] += each.usage
    return costs
