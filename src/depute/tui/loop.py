"""An event loop whose passes stay short, however many agents are streaming.

A keystroke takes several passes to reach the screen. An ordinary loop serves every ready
socket in each, so hundreds of streams would make typing lag.
"""

import asyncio
import random
import selectors

AT_ONCE = 12  # ready sockets that one pass serves. The others are still ready for the next


class _FewAtOnce(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(timeout)
        return random.sample(ready, AT_ONCE) if len(ready) > AT_ONCE else ready


def new_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(_FewAtOnce())
