"""What the three wire formats have in common. Each fills in a Dialect, a History and a Reader."""

import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import msgspec

from depute.core.messages import Image, Message, Reply, ToolCall, ToolResult, UserMessage
from depute.core.tool import Tool
from depute.models.failures import Failure
from depute.models.providers import Endpoint

Json = dict[str, Any]

IMAGE_BYTES = 6_400  # of text that costs as much as a large image
EMPTY = "(empty)"  # providers refuse blank messages

_encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(Json).decode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # lone surrogates, as in the name of a file that is not UTF-8
        import json

        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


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


class Dialect:
    """How one model is spoken to."""

    path: ClassVar[str]
    history: ClassVar[type["History"]]
    reader: ClassVar[type["Reader"]]
    limit_field = "max_tokens"
    least_output = 1

    def __init__(self, endpoint: Endpoint, name: str, effort: str | None) -> None:
        self.endpoint = endpoint
        self.name = name
        self.model = name.partition("/")[2]
        self.images = False
        self.options = self.optional(effort)

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def optional(self, effort: str | None) -> Json:
        """Parameters that a request can do without, should the server refuse them."""
        raise NotImplementedError

    def prefix(self, system: str, tools: Sequence[Tool[Any]]) -> bytes:
        """A request up to its first message."""
        raise NotImplementedError

    def ending(self, max_tokens: int) -> bytes:
        """A request after its last message. All that differs between siblings comes late."""
        fields = {self.limit_field: max(max_tokens, self.least_output), **self.options}
        return b"]," + encode(fields)[1:]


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


class Call(msgspec.Struct):
    """A tool call while it streams."""

    id: str
    name: str
    arguments: list[str]
    extra: Any = None


class Reader:
    """Gathers one reply from server-sent events."""

    decoder: ClassVar[msgspec.json.Decoder[Any]]

    begun = False  # the first token has arrived
    whole = False  # so has the last
    ended = False  # and so has all else that matters, such as the usage
    stop: Literal["end", "length", "refusal"] = "end"
    input_tokens = cached_tokens = written_tokens = output_tokens = 0
    usd: float | None = None  # if the provider says

    def __init__(self) -> None:
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.calls: list[Call] = []

    def read(self, lines: list[bytes]) -> None:
        decode, take = self.decoder.decode, self.take
        for line in lines:
            if line.startswith(b"data:"):
                data = line[5:]
                try:
                    event = decode(data)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    if (event := self._odd_event(data.strip())) is None:
                        continue
                take(event, data)
        self.begun = self.begun or bool(self.text or self.thinking or self.calls)

    def take(self, event: Any, data: bytes) -> None:
        raise NotImplementedError

    def native(self) -> list[Any] | None:
        """What this model must get back beyond the text and the calls."""
        raise NotImplementedError

    def _odd_event(self, data: bytes) -> Any:
        if data == b"[DONE]":
            self.whole = self.ended = True
        elif data:
            import json

            try:  # msgspec refuses half a character, which a token can be
                return self.decoder.decode(encode(json.loads(data.decode(errors="replace"))))
            except (ValueError, msgspec.DecodeError) as error:
                raise Failure("broken", f"the stream holds a malformed event ({error})") from None
        return None
