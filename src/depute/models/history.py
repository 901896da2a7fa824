"""A conversation in a provider's encoding."""

import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import msgspec

from depute.core.messages import Image, Message, Reply, ToolCall, ToolResult, UserMessage
from depute.models.dialect import EMPTY, Dialect, Json

IMAGE_BYTES = 6_400  # of text that costs as much as a large image

_decode_object = msgspec.json.Decoder(Json).decode


def base64_of(image: Image) -> str:
    return b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64_of(image)}"


def in_order(layout: Iterable[Json], slot: str, calls: Iterable[Json]) -> Iterator[Json]:
    """A reply's items as its model wrote them, with a call at each item of type `slot`."""
    calls = iter(calls)
    for item in layout:
        if item["type"] != slot:
            yield item
        elif call := next(calls, None):
            yield call
    yield from calls


class History:
    """Encodes each message once, mending whatever would make a provider refuse the request."""

    __slots__ = ("_ids", "_replied", "_unanswered", "dialect", "parts", "size")

    id_pattern: ClassVar[str | None] = r"[A-Za-z0-9_-]{1,64}"

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.parts: list[bytes] = []
        self.size = 0
        self._ids: set[str] = set()
        self._unanswered: deque[tuple[str, str]] | None = None  # a call's own id, and the one sent
        self._replied = True

    def add(self, message: Message) -> None:
        if isinstance(message, ToolResult) and (call_id := self._answer(message.call_id)):
            self.result(call_id, *self._content(message), message.is_error)
        elif isinstance(message, Reply):
            self._answer_all()
            self._add_reply(message)
        else:
            self._answer_all()
            self.user(*self._content(message))
        self._replied = isinstance(message, Reply)

    def request(self) -> list[bytes]:
        """The messages, as they are sent when it is the model's turn."""
        self._answer_all()
        if self._replied:
            self.add(UserMessage("Continue."))
        return self.parts

    def user(self, text: str, images: Sequence[Image]) -> None:
        raise NotImplementedError

    def assistant(self, text: str, calls: Sequence[ToolCall], native: list[Any] | None) -> None:
        raise NotImplementedError

    def result(self, call_id: str, text: str, images: Sequence[Image], is_error: bool) -> None:
        raise NotImplementedError

    def forget_thinking(self) -> bool:
        """Drop signed thinking that the provider no longer accepts. False if there is none."""
        return False

    def put(self, part: bytes, images: Sequence[Image] = ()) -> None:
        self.parts.append(part)
        self.size += len(part)
        for image in images:
            self.size += IMAGE_BYTES - len(image.data) * 4 // 3

    def _content(self, message: UserMessage | ToolResult) -> tuple[str, Sequence[Image]]:
        text = message.text if message.text and not message.text.isspace() else EMPTY
        if message.images and not self.dialect.images:
            return f"{text}\n[An image is left out: this model takes none.]", ()
        return text, message.images

    def _add_reply(self, reply: Reply) -> None:
        calls = [self._mended(call) for call in reply.calls]
        text = "" if reply.text.isspace() else reply.text
        own = reply.native if reply.native and reply.native.model == self.dialect.name else None
        if text or calls:
            self.assistant(text, calls, own.items if own else None)
        else:
            self.assistant(EMPTY, (), None)
        if calls:
            pairs = zip(reply.calls, calls, strict=True)
            self._unanswered = deque((call.id, sent.id) for call, sent in pairs)

    def _mended(self, call: ToolCall) -> ToolCall:
        call_id, name, arguments = call.id, call.name, call.arguments
        if self.id_pattern and not re.fullmatch(self.id_pattern, call_id):
            call_id = ""
        number = len(self._ids)
        while not call_id or call_id in self._ids:
            call_id, number = f"c{number:08}", number + 1  # nine letters and digits suit everyone
        self._ids.add(call_id)
        if not (name.isascii() and name.isidentifier() and len(name) <= 128):
            name = re.sub(r"[^A-Za-z0-9_-]", "_", name[:128]) or "unnamed"
        try:
            _decode_object(arguments)
        except (ValueError, msgspec.DecodeError, RecursionError):
            arguments = "{}"  # the call's result tells the model what was wrong
        return ToolCall(call_id, name, arguments)

    def _answer(self, call_id: str) -> str | None:
        for pair in self._unanswered or ():
            if pair[0] == call_id:
                assert self._unanswered
                self._unanswered.remove(pair)
                self._unanswered = self._unanswered or None
                return pair[1]
        return None

    def _answer_all(self) -> None:
        while self._unanswered:
            self.add(ToolResult(self._unanswered[0][0], "This call has no result.", is_error=True))
