"""A session's events, for those who watch it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from depute.core.events import Event

MAX_BACKLOG = 50_000  # past this, a slow reader loses the live-only events

Listener = Callable[[Event], object]


class Feed:
    def __init__(self, on_change: Callable[[bool], None]) -> None:
        """`on_change` hears whether anybody wants deltas, which cost something to make."""
        self._listeners: dict[Listener, bool] = {}
        self._readers: set[asyncio.Queue[Event | None]] = set()
        self._on_change = on_change
        self.closed = False

    @property
    def streaming(self) -> bool:
        return any(self._listeners.values())

    def publish(self, event: Event) -> None:
        for listener in tuple(self._listeners):
            try:
                listener(event)
            except Exception as error:  # it must harm neither the run nor other listeners
                context = {"message": "A listener of a session failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(context)

    def subscribe(self, listener: Listener, deltas: bool) -> Callable[[], None]:
        def unsubscribe() -> None:
            self._listeners.pop(listener, None)
            self._on_change(self.streaming)

        self._listeners[listener] = deltas
        self._on_change(self.streaming)
        return unsubscribe

    async def read(
        self, after: int, stored: Callable[[int], Awaitable[list[Event]]]
    ) -> AsyncIterator[Event]:
        """Stored events past `after`, then live ones, with no gap and none twice."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()

        def hear(event: Event) -> None:
            if event.seq or queue.qsize() < MAX_BACKLOG:
                queue.put_nowait(event)

        unsubscribe = self.subscribe(hear, deltas=True)
        self._readers.add(queue)
        if self.closed:
            queue.put_nowait(None)
        try:
            for past in await stored(after):
                after = past.seq
                yield past
            while event := await queue.get():
                if not event.seq or event.seq > after:
                    yield event
        finally:
            self._readers.discard(queue)
            unsubscribe()

    def close(self) -> None:
        self.closed = True
        for queue in self._readers:
            queue.put_nowait(None)
