"""A conversation, in no provider's dialect."""

from typing import Any, Literal

from msgspec import Struct


class Usage(Struct, frozen=True, gc=False):
    input_tokens: int = 0  # includes the cached ones
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None  # None: no price is known

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        """Dollars add up over the requests whose price is known."""
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            self.usd if other.usd is None else (self.usd or 0.0) + other.usd,
        )


class Image(Struct, frozen=True):
    media_type: str
    data: bytes


class ToolCall(Struct, frozen=True, gc=False):
    id: str  # the provider's; it may repeat, so calls are told apart by position
    name: str
    arguments: str  # as the model wrote them, possibly not valid JSON


class Native(Struct, frozen=True):
    """Parts of a reply, such as signed thinking, that its model must get back unchanged."""

    model: str
    items: list[Any]


class UserMessage(Struct, frozen=True, omit_defaults=True):
    text: str
    images: tuple[Image, ...] = ()


class Reply(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    thinking: str = ""
    native: Native | None = None
    stop: Literal["end", "length", "refusal"] = "end"
    usage: Usage = Usage()


class ToolResult(Struct, frozen=True, omit_defaults=True):
    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult
