"""An event loop that a keystroke crosses quickly, however many agents are streaming.

A keystroke takes several passes to reach the screen. An ordinary loop serves every ready
socket in each, so hundreds of streams would make typing lag.
"""

import asyncio
import random
import selectors

AT_ONCE = 12  # ready sockets that one pass serves. The others are still ready for the next
FOLLOW_UPS = 10  # passes in a row that only carry on what has begun


class _FewAtOnce(selectors.DefaultSelector):
    _skipped = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 and self._skipped < FOLLOW_UPS:  # callbacks are waiting
            self._skipped += 1
            return []
        self._skipped = 0
        ready = super().select(timeout)
        return random.sample(ready, AT_ONCE) if len(ready) > AT_ONCE else ready


def new_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(_FewAtOnce())
