"""A conversation, in no provider's dialect."""

from typing import Any, Literal

from msgspec import Struct

MAX_IMAGE = 3_750_000  # 5 MB in base64, the lowest limit among providers
_IMAGES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"RIFF": "image/webp",
}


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


def image_type(start: bytes) -> str | None:
    """Known by its content, since a provider refuses a request with a mislabelled image."""
    kind = next((kind for magic, kind in _IMAGES.items() if start.startswith(magic)), None)
    return None if kind == "image/webp" and start[8:12] != b"WEBP" else kind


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
