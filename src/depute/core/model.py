"""The Model port."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from depute.core.messages import Message, Reply
from depute.core.tool import Tool


class ModelInfo(Struct, frozen=True):
    context_window: int = 128_000
    max_output: int = 16_384
    images: bool = False


class Listener(Protocol):
    """Hears a reply while it streams."""

    def delta(self, text: str, thinking: bool = False) -> None: ...

    def retrying(self, reason: str) -> None:
        """The attempt failed and another follows. Its deltas are void."""


class Thread(Protocol):
    """One run's conversation, held only in the provider's encoding."""

    @property
    def size(self) -> int:
        """Bytes of prompt so far, with each image counted as the text that would cost as much."""

    def add(self, message: Message) -> None: ...

    async def reply(self, max_tokens: int, listener: Listener) -> Reply:
        """Stream the next reply, without adding it. Raises ModelError or ContextOverflow."""


class Model(Protocol):
    @property
    def name(self) -> str:
        """`provider/name`."""

    @property
    def effort(self) -> str | None: ...
    @property
    def info(self) -> ModelInfo: ...

    async def ready(self) -> None:
        """Do any slow set-up, such as starting a local server. `info` is final afterwards."""

    def worst_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """The most that such a request can cost in dollars, or None with no known price."""

    def open(self, system: str, tools: Sequence[Tool[Any]]) -> Thread:
        """Start a conversation. Siblings pass the same objects, and share one encoded prefix."""
