"""Whether a failed request is sent again, and when."""

import random

from depute.models.failures import Failure
from depute.models.gate import RateGate

RETRIES = {"busy": 8, "broken": 4, "dropped": 5, "unreachable": 4, "stalled": 2}
FIRST_WAIT = 0.5  # seconds; it doubles
LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 300.0


class Retries:
    """The failures of one request."""

    def __init__(self, gate: RateGate) -> None:
        self.attempts = 0
        self._gate = gate
        self._served = gate.served
        self._failures = 0

    def wait_after(self, failure: Failure) -> float | None:
        """Seconds until the next attempt, or None to give up. Ask before leaving the gate."""
        gate, allowed = self._gate, RETRIES.get(failure.kind, 0)
        self.attempts += 1
        if failure.wait and failure.wait > LONGEST_RETRY_AFTER:
            return None
        if failure.kind == "busy":
            # While others are being served this is a queue, not an outage, and it has no end.
            if gate.served > self._served:
                self._served, self._failures = gate.served, 0
            if gate.active > 1:
                return failure.wait or 0.0
        elif failure.kind == "unreachable" and not gate.served:
            allowed = 1  # a server that has never answered is more likely misnamed than restarting
        self._failures += 1
        if self._failures > allowed:
            return None
        if failure.wait is not None:
            return failure.wait
        if failure.kind == "dropped" and self._failures == 1:
            return 0.0
        return min(FIRST_WAIT * 2.0 ** (self._failures - 1), LONGEST_WAIT) * random.uniform(0.75, 1)
