"""Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from depute.core.messages import Image, ToolCall
from depute.core.tool import Tool
from depute.models.dialect import Dialect, Json, encode
from depute.models.failures import refusal
from depute.models.history import History, base64_of, in_order
from depute.models.reader import Call, Reader

# Blocks are kept without their closing brace, so that a cache mark can follow any of them.
_NEXT = b"},"
_MARK = b',"cache_control":{"type":"ephemeral"}'
_TURN = {
    "user": b'}]},{"role":"user","content":[',
    "assistant": b'}]},{"role":"assistant","content":[',
}
_THINKING = ("thinking", "redacted_thinking")


class MessagesHistory(History):
    __slots__ = ("_last_request", "_role")

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._role = ""
        self._last_request = 0  # where the request that led to the latest reply ended

    def request(self) -> list[bytes]:
        parts, at = super().request(), self._last_request
        # The cache looks back only 20 blocks from a mark, and one turn of calls can add more.
        earlier = [*parts[:at], _MARK] if at else []
        return [*earlier, *parts[at:], _MARK, b"}]}"]

    def user(self, text: str, images: Sequence[Image]) -> None:
        self._block("user", {"type": "text", "text": text})
        for image in images:
            self._block("user", _image(image), [image])

    def assistant(self, text: str, calls: Sequence[ToolCall], native: list[Any] | None) -> None:
        if self._role == "user":
            self._last_request = len(self.parts)
        uses = (
            {
                "type": "tool_use",
                "id": c.id,
                "name": c.name,
                "input": msgspec.json.decode(c.arguments),
            }
            for c in calls
        )
        layout = native or ([{"type": "text", "text": text}] if text else [])
        blocks = list(in_order(layout, "tool_use", uses))
        while blocks and blocks[-1]["type"] in _THINKING:  # a turn may not end in thought
            blocks.pop()
        for block in blocks:
            self._block("assistant", {"type": block["type"]} | block)

    def result(self, call_id: str, text: str, images: Sequence[Image], is_error: bool) -> None:
        block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        if is_error:
            block["is_error"] = True  # an error may hold only text
        elif images:
            block["content"] = [{"type": "text", "text": text}, *map(_image, images)]
        self._block("user", block, () if is_error else images)

    def forget_thinking(self) -> bool:
        starts = tuple(encode({"type": kind})[:-1] for kind in _THINKING)
        found = [at for at, part in enumerate(self.parts) if part.startswith(starts)]
        for at in found:
            self.size -= len(self.parts[at])
            self.parts[at : at + 2] = b"", b""
        return bool(found)

    def _block(self, role: str, block: Json, images: Sequence[Image] = ()) -> None:
        if role == self._role:
            self.put(_NEXT)
        else:
            self.put(_TURN[role] if self._role else _TURN[role].removeprefix(b"}]},"))
            self._role = role
        self.put(encode(block)[:-1], images)


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": base64_of(image)}
    return {"type": "image", "source": source}


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _Start(Struct, gc=False):
    usage: _Usage | None = None


class _Delta(Struct, gc=False):
    text: str = ""
    thinking: str = ""
    signature: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str = "error"
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Start | str | None = None
    usage: _Usage | None = None


class MessagesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)

    _fresh_tokens = 0

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, tuple[Json, list[str]]] = {}  # each with the pieces of its content

    def take(self, event: _Event, data: bytes) -> None:
        match event:
            case _Event(type="content_block_delta", delta=_Delta() as delta):
                self._take_delta(event.index, delta)
            case _Event(type="content_block_start", content_block=dict() as block):
                self._open(event.index, block)
            case _Event(type="message_start", message=_Start(usage=_Usage() as usage)):
                self._take_usage(usage)
            case _Event(type="message_delta", delta=_Delta(stop_reason=reason)):
                self._take_usage(event.usage or _Usage())
                self.whole = reason is not None
                if reason in ("max_tokens", "model_context_window_exceeded", "refusal"):
                    self.stop = "refusal" if reason == "refusal" else "length"
            case _Event(type="message_stop"):
                self.whole = self.ended = True
            case _Event(type="error"):
                raise refusal(None, data, {})

    def native(self) -> list[Any] | None:
        layout = []
        for block, pieces in self._blocks.values():
            kind = block.get("type")
            if kind == "tool_use":
                layout.append({"type": kind})
            elif kind == "text" and (text := "".join(pieces)).strip():
                layout.append({"type": kind, "text": text})
            elif kind == "thinking":
                layout.append({"signature": "", **block, "thinking": "".join(pieces)})
            elif kind == "redacted_thinking":
                layout.append(block)
        return layout if any(block["type"] in _THINKING for block in layout) else None

    def _open(self, index: int, block: Json) -> None:
        self.begun = self.begun or block.get("type") != "text"
        pieces: list[str] = []
        self._blocks[index] = block, pieces
        if block.get("type") == "tool_use":
            if block.get("input"):  # some gateways send it whole
                pieces.append(encode(block["input"]).decode())
            self.calls.append(Call(block.get("id") or "", block.get("name") or "", pieces))
        else:
            self._take_delta(index, _Delta(block.get("text") or "", block.get("thinking") or ""))

    def _take_delta(self, index: int, delta: _Delta) -> None:
        block, pieces = self._blocks.get(index) or ({}, [])
        pieces.append(delta.text or delta.thinking or delta.partial_json)
        if delta.text:
            self.text.append(delta.text)
        elif delta.thinking:
            self.thinking.append(delta.thinking)
        elif delta.signature:
            block["signature"] = (block.get("signature") or "") + delta.signature

    def _take_usage(self, usage: _Usage) -> None:
        self._fresh_tokens = usage.input_tokens or self._fresh_tokens
        self.cached_tokens = usage.cache_read_input_tokens or self.cached_tokens
        self.written_tokens = usage.cache_creation_input_tokens or self.written_tokens
        self.output_tokens = usage.output_tokens or self.output_tokens
        self.input_tokens = self._fresh_tokens + self.cached_tokens + self.written_tokens


class Messages(Dialect):
    path = "/messages"
    history = MessagesHistory
    reader = MessagesReader

    def headers(self, key: str) -> dict[str, str]:
        bearer = not key or self.endpoint.key_variable == "ANTHROPIC_AUTH_TOKEN"
        proof = super().headers(key) if bearer else {"x-api-key": key}
        return {"anthropic-version": "2023-06-01", **proof}

    def optional(self, effort: str | None) -> Json:
        if effort is None:
            return {}
        if effort in ("none", "minimal"):  # the scale starts at low
            return {"output_config": {"effort": "low"}}
        thinking = {"type": "adaptive", "display": "summarized"}
        return {"output_config": {"effort": effort}, "thinking": thinking}

    def prefix(self, system: str, tools: Sequence[Tool[Any]]) -> bytes:
        request: Json = {"model": self.model, "stream": True}
        if tools:
            request["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.schema}
                for t in tools
            ]
        if system.strip():
            mark = {"type": "ephemeral"}
            request["system"] = [{"type": "text", "text": system, "cache_control": mark}]
        return encode(request | {"messages": []}).removesuffix(b"]}")
