"""A model's thread, with a running estimate of its size in tokens."""

from collections.abc import Iterable, Sequence
from typing import Any

from depute.core.messages import Message, Reply
from depute.core.model import Model
from depute.core.tool import Tool

BYTES_PER_TOKEN = 3  # on the safe side for code and prose


class Prompt:
    __slots__ = ("_counted_size", "_counted_tokens", "fixed_size", "thread")

    def __init__(
        self, model: Model, system: str, tools: Sequence[Tool[Any]], messages: Iterable[Message]
    ) -> None:
        self.thread = model.open(system, tools)
        self.fixed_size = self.thread.size
        self._counted_size = self._counted_tokens = 0
        for message in messages:
            self.thread.add(message)

    def add(self, message: Message) -> None:
        self.thread.add(message)
        if isinstance(message, Reply) and message.usage.input_tokens:
            self._counted_size = self.thread.size
            # Some servers count only what their cache missed.
            self._counted_tokens = max(message.usage.tokens, self._counted_size // 5)

    @property
    def tokens(self) -> int:
        """What it takes of the window. A server may bill for more than it was sent."""
        return min(self.billed_tokens, self.thread.size)

    @property
    def billed_tokens(self) -> int:
        """The provider's last count, and an estimate for what came after it."""
        return self._counted_tokens + (self.thread.size - self._counted_size) // BYTES_PER_TOKEN

    @property
    def most_tokens(self) -> int:
        """No token is shorter than a byte."""
        return self._counted_tokens + self.thread.size - self._counted_size
