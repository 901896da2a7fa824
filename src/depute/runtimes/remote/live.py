"""Events that are never stored, such as a reply's pieces, on their way to the caller's listeners.

They go as PostgreSQL notifications, and are as dispensable as they are locally.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from depute.core import events as ev
from depute.core.errors import JournalError
from depute.journal.postgres import PostgresStore

GATHER = 0.05  # seconds
_NUDGE = ""
_PIECE = 1000  # characters. A notification holds under 8,000 bytes, and one can take six


class _Live(msgspec.Struct, array_like=True):
    turns: int  # that its run had taken
    event: ev.Event


class Speaker:
    def __init__(self, store: PostgresStore, session: str) -> None:
        self._store, self._session = store, session
        self._waiting: list[_Live] = []
        self._task: asyncio.Task[None] | None = None

    def say(self, event: ev.Event, turns: int) -> None:
        self._waiting.append(_Live(turns, event))
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._send())

    async def nudge(self) -> None:
        """Have the caller read the journal now, and not at its next poll."""
        with suppress(JournalError):
            await self._store.notify(self._session, [_NUDGE])

    async def _send(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            texts = [msgspec.json.encode(each).decode() for each in _pieces(_joined(waiting))]
            with suppress(JournalError):
                await self._store.notify(self._session, texts)
            await asyncio.sleep(GATHER)


class Hearer:
    """A piece is shown during its own turn: not before the last reply, and not after its own."""

    def __init__(
        self,
        turns_of: Callable[[str], int | None],
        publish: Callable[[ev.Event], None],
        look: Callable[[], None],
    ) -> None:
        self._turns_of, self._publish, self._look = turns_of, publish, look
        self._early: list[_Live] = []

    def hear(self, text: str) -> None:
        if text == _NUDGE:
            self._look()
        else:
            self._early.append(msgspec.json.decode(text, type=_Live))
            self.pass_on()

    def pass_on(self) -> None:
        waiting, self._early = self._early, []
        for each in waiting:
            turns = self._turns_of(each.event.run)
            if turns is not None and each.turns > turns:
                self._early.append(each)
            elif each.turns == turns or not isinstance(each.event, ev.Delta):
                self._publish(each.event)


def _joined(waiting: list[_Live]) -> list[_Live]:
    joined: list[_Live] = []
    for each in waiting:
        new, old = each.event, joined[-1].event if joined else None
        if (
            isinstance(new, ev.Delta)
            and isinstance(old, ev.Delta)
            and (old.run, old.thinking, joined[-1].turns) == (new.run, new.thinking, each.turns)
        ):
            old.text += new.text
        else:
            joined.append(each)
    return joined


def _pieces(joined: list[_Live]) -> Iterator[_Live]:
    for each in joined:
        if not isinstance(event := each.event, ev.Delta):
            yield each
            continue
        text = event.text.encode(errors="replace").decode()
        for start in range(0, len(text), _PIECE):
            # The time tells equal pieces apart, or PostgreSQL would deliver only one of them.
            piece = replace(event, text=text[start : start + _PIECE], at=event.at + start * 1e-8)
            yield _Live(each.turns, piece)
