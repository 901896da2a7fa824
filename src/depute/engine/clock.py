import asyncio
from collections.abc import Callable


class Clock:
    """A time limit that can be paused. It starts paused, and pauses nest."""

    __slots__ = ("_expire", "_left", "_pauses", "_timer")

    def __init__(self, seconds: float | None, expire: Callable[[], None]) -> None:
        self._left, self._expire = seconds, expire
        self._pauses = 1
        self._timer: asyncio.TimerHandle | None = None

    def pause(self) -> None:
        self._pauses += 1
        if self._timer:
            self._left = self._timer.when() - asyncio.get_running_loop().time()
            self._timer.cancel()
            self._timer = None

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses and self._left is not None:
            self._timer = asyncio.get_running_loop().call_later(self._left, self._expire)

    def stop(self) -> None:
        self.pause()
        self._left = None
