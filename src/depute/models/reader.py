"""A reply while it streams."""

from typing import Any, ClassVar, Literal

import msgspec

from depute.models.failures import Failure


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
            from depute.core import lenient_json

            try:
                return self.decoder.decode(lenient_json.mend(data))
            except (ValueError, msgspec.DecodeError) as error:
                raise Failure("broken", f"the stream holds a malformed event ({error})") from None
        return None
