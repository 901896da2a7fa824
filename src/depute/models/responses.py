"""OpenAI's Responses API, used without state: nothing is stored at the provider."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from depute.core.messages import Image, ToolCall
from depute.core.tool import Tool
from depute.models.dialect import EMPTY, Dialect, Json, encode
from depute.models.failures import refusal
from depute.models.history import History, data_url, in_order
from depute.models.reader import Call, Reader


class ResponsesHistory(History):
    __slots__ = ()

    def user(self, text: str, images: Sequence[Image]) -> None:
        self.put(b"," + encode({"role": "user", "content": _content(text, images)}), images)

    def assistant(self, text: str, calls: Sequence[ToolCall], native: list[Any] | None) -> None:
        sent = (
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c in calls
        )
        items = list(in_order(native or ([_said(text)] if text else []), "function_call", sent))
        while items and items[-1]["type"] == "reasoning":  # it must lead to something
            items.pop()
        for item in items:
            self.put(b"," + encode({"type": item["type"]} | item))

    def result(self, call_id: str, text: str, images: Sequence[Image], is_error: bool) -> None:
        item = {
            "type": "function_call_output",
            "call_id": call_id,
            "output": _content(text, images),
        }
        self.put(b"," + encode(item), images)

    def forget_thinking(self) -> bool:
        kept = [part for part in self.parts if not part.startswith(b',{"type":"reasoning"')]
        saved = sum(map(len, self.parts)) - sum(map(len, kept))
        self.parts, self.size = kept, self.size - saved
        return saved > 0


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    if not images:
        return text
    pictures = ({"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in images)
    return [{"type": "input_text", "text": text}, *pictures]


def _said(text: str, phase: str | None = None) -> Json:
    message = {"type": "message", "role": "assistant", "content": text}
    return message | {"phase": phase} if phase else message


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _Details | None = None


class _Response(Struct, gc=False):
    usage: _Usage | None = None
    incomplete_details: _Details | None = None
    output: list[Json] | None = None


class _Event(Struct, gc=False):
    type: str = "error"
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None


class ResponsesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._layout: list[Json] = []

    def take(self, event: _Event, data: bytes) -> None:
        match event.type.removeprefix("response."):
            case "output_text.delta" | "refusal.delta" if event.delta:
                self.text.append(event.delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta" if event.delta:
                self.thinking.append(event.delta)
            case "output_item.added" if event.item and event.item.get("type") != "message":
                self.begun = True
            case "output_item.done" if event.item:
                self._items.append(event.item)
            case "completed" | "incomplete" as how:
                self._finish(event.response or _Response(), how == "incomplete")
            case "failed" | "error":
                raise refusal(None, _error_in(data), {})

    def native(self) -> list[Any] | None:
        needed = any(item["type"] == "reasoning" or "phase" in item for item in self._layout)
        return self._layout if needed else None

    def _finish(self, response: _Response, cut: bool) -> None:
        self.whole = self.ended = True
        if cut:
            filtered = (response.incomplete_details or _Details()).reason == "content_filter"
            self.stop = "refusal" if filtered else "length"
        for item in response.output or self._items:
            self._take_item(item)
        if not self.text:
            self.text += (item["content"] for item in self._layout if item["type"] == "message")
        if usage := response.usage:
            details = usage.input_tokens_details or _Details()
            self.input_tokens, self.output_tokens = usage.input_tokens, usage.output_tokens
            self.cached_tokens = details.cached_tokens or 0
            self.written_tokens = details.cache_write_tokens or 0

    def _take_item(self, item: Json) -> None:
        kind = item.get("type")
        if kind == "function_call":
            call_id, name, arguments = (item.get(k) or "" for k in ("call_id", "name", "arguments"))
            self.calls.append(Call(call_id, name, [arguments]))
            self._layout.append({"type": kind})
        elif kind == "reasoning":
            self._layout.append({k: v for k, v in item.items() if k != "status" and v is not None})
        elif kind == "message":
            parts = item.get("content") or ()
            if any(part.get("refusal") for part in parts):
                self.stop = "refusal"
            if text := "".join(part.get("text") or part.get("refusal") or "" for part in parts):
                self._layout.append(_said(text, item.get("phase")))


def _error_in(data: bytes) -> bytes:
    """A failed response repeats the request, whose words must not be taken for the error's."""
    response = msgspec.json.decode(data).get("response")
    return encode(response.get("error") or "the response failed") if response else data


class Responses(Dialect):
    path = "/responses"
    history = ResponsesHistory
    reader = ResponsesReader
    limit_field = "max_output_tokens"
    least_output = 16

    def optional(self, effort: str | None) -> Json:
        options: Json = {"include": ["reasoning.encrypted_content"]}
        if effort:
            options["reasoning"] = {"effort": effort}
        return options

    def prefix(self, system: str, tools: Sequence[Tool[Any]]) -> bytes:
        request: Json = {"model": self.model, "stream": True, "store": False}
        if tools:
            request["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.schema,
                    "strict": False,  # strict schemas cannot have optional arguments
                }
                for tool in tools
            ]
        text: Json = {"type": "input_text", "text": system or EMPTY}
        if self.endpoint.official:
            # The key sends siblings to one cache. From GPT-5.6 on, a shared prefix needs a mark.
            request["prompt_cache_key"] = f"depute-{zlib.crc32(encode([request, system])):08x}"
            if re.match(r"gpt-(5\.[6-9]|[6-9])", self.model):
                text["prompt_cache_breakpoint"] = {"mode": "explicit"}
        request["input"] = [{"role": "system", "content": [text]}]
        return encode(request).removesuffix(b"]}")
