"""Chat Completions: OpenAI's older API, which Gemini, OpenRouter, Ollama and vLLM also speak."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from depute.core.messages import Image, Message, ToolCall, ToolResult
from depute.core.tool import Tool
from depute.models.dialect import EMPTY, Dialect, Json, encode
from depute.models.failures import Failure, refusal
from depute.models.history import History, data_url
from depute.models.reader import Call, Reader

_USER = b',{"role":"user"'
# Gemini wants a signature on each turn's first call. This one marks another model's call.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatHistory(History):
    __slots__ = ("_images",)

    id_pattern = None  # some servers keep state in their ids

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._images: tuple[Image, ...] = ()

    def add(self, message: Message) -> None:
        super().add(message)
        # A tool message cannot hold images, so they follow the turn's last result.
        if self._images and isinstance(message, ToolResult) and not self._unanswered:
            images, self._images = self._images, ()
            self.user("The images from the results above:", images)

    def user(self, text: str, images: Sequence[Image]) -> None:
        content: str | list[Json] = text
        if images:
            pictures = ({"type": "image_url", "image_url": {"url": data_url(i)}} for i in images)
            content = [*_as_parts(text), *pictures]
        if self.parts and self.parts[-1].startswith(_USER):  # many templates insist on turns
            last = self.parts.pop()
            self.size -= len(last)
            before = msgspec.json.decode(last[1:])["content"]
            if isinstance(before, str) and isinstance(content, str):
                content = f"{before}\n\n{content}"
            else:
                content = _as_parts(before) + _as_parts(content)
        self.put(b"," + encode({"role": "user", "content": content}), images)

    def assistant(self, text: str, calls: Sequence[ToolCall], native: list[Any] | None) -> None:
        fields, *extras = native or [{}]
        message = {"role": "assistant", "content": text or None, **fields}
        if calls:
            message["tool_calls"] = sent = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in calls
            ]
            if not extras and self.dialect.endpoint.provider == "gemini":
                extras = [_UNSIGNED]
            for call, extra in zip(sent, extras, strict=False):
                if extra:
                    call["extra_content"] = extra
        self.put(b"," + encode(message))

    def result(self, call_id: str, text: str, images: Sequence[Image], is_error: bool) -> None:
        self.put(b"," + encode({"role": "tool", "tool_call_id": call_id, "content": text}))
        self._images += tuple(images)


def _as_parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(Struct, gc=False):
    text: str = ""


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    tool_calls: list[_CallDelta] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    cost: Any = None
    is_byok: bool | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class ChatReader(Reader):
    decoder = msgspec.json.Decoder(_Chunk)

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int | None, Call] = {}
        self._fields: Json = {}
        self._thinking_field = ""

    def take(self, event: _Chunk, data: bytes) -> None:
        if event.error:
            raise refusal(None, data, {})
        for choice in event.choices or ():
            if delta := choice.delta:
                if text := delta.content:
                    self.text.append(
                        text if isinstance(text, str) else "".join(p.text for p in text)
                    )
                for piece in delta.tool_calls or ():
                    self._take_call(piece)
                if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
                    self._take_thinking(delta)
                if delta.extra_content:
                    self._fields["extra_content"] = delta.extra_content
                if delta.refusal:
                    self.text.append(delta.refusal)
                    self.stop = "refusal"
            if reason := choice.finish_reason:
                if reason in ("error", "insufficient_system_resource", "abort"):
                    raise Failure("broken", f"the server gave up on the reply ({reason})")
                self.whole = True
                if reason in ("length", "content_filter"):
                    self.stop = "length" if reason == "length" else "refusal"
        if event.usage:
            self._take_usage(event.usage)

    def native(self) -> list[Any] | None:
        if self.thinking and "reasoning_details" not in self._fields:
            self._fields[self._thinking_field] = "".join(self.thinking)
        extras = [call.extra for call in self.calls]
        if any(extras):
            return [self._fields, *extras]
        return [self._fields] if self._fields else None

    def _take_call(self, piece: _CallDelta) -> None:
        function = piece.function or _Function()
        call = self._open.get(piece.index)
        # Some servers give every call the same index, or none.
        if call is None or (
            function.name
            and call.name
            and (piece.index is None or (piece.id or call.id) != call.id)
        ):
            call = self._open[piece.index] = Call("", "", [])
            self.calls.append(call)
        if arguments := function.arguments:
            call.arguments.append(
                arguments if isinstance(arguments, str) else encode(arguments).decode()
            )
        call.id = call.id or piece.id or ""
        call.name = call.name or function.name or ""
        call.extra = piece.extra_content or call.extra

    def _take_thinking(self, delta: _Delta) -> None:
        if text := delta.reasoning_content or delta.reasoning:
            self.thinking.append(text)
            self._thinking_field = "reasoning_content" if delta.reasoning_content else "reasoning"
        for piece in delta.reasoning_details or ():  # OpenRouter's signed blocks, in pieces
            blocks = self._fields.setdefault("reasoning_details", [])
            field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
                piece.get("type", "")
            )
            if (
                field
                and blocks
                and all(blocks[-1].get(k) == piece.get(k) for k in ("type", "index"))
            ):
                joined = (blocks[-1].get(field) or "") + (piece.get(field) or "")
                blocks[-1] |= {key: value for key, value in piece.items() if value} | {
                    field: joined
                }
            else:
                blocks.append(piece)

    def _take_usage(self, usage: _Usage) -> None:
        self.input_tokens = usage.prompt_tokens or 0
        # Gemini counts thinking only in the total.
        beyond_prompt = (usage.total_tokens or 0) - self.input_tokens
        self.output_tokens = max(usage.completion_tokens or 0, beyond_prompt)
        if details := usage.prompt_tokens_details:
            self.cached_tokens = details.cached_tokens or 0
            self.written_tokens = details.cache_write_tokens or 0
        if isinstance(usage.cost, int | float) and not usage.is_byok:
            self.usd = float(usage.cost)


class Chat(Dialect):
    path = "/chat/completions"
    history = ChatHistory
    reader = ChatReader

    @property
    def _marks_cache(self) -> bool:
        """Claude caches only up to a mark, which OpenRouter passes on."""
        return self.name.startswith("openrouter/") and "anthropic/" in self.model

    def optional(self, effort: str | None) -> Json:
        options: Json = {"stream_options": {"include_usage": True}}
        if effort:
            options["reasoning_effort"] = effort
        if self._marks_cache:
            options["cache_control"] = {"type": "ephemeral"}
        return options

    def prefix(self, system: str, tools: Sequence[Tool[Any]]) -> bytes:
        request: Json = {"model": self.model, "stream": True}
        if tools:
            request["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": t.name,
                        "description": t.description,
                        "parameters": t.schema,
                    },
                }
                for t in tools
            ]
        content: str | list[Json] = system or EMPTY
        if self._marks_cache:
            content = [{"type": "text", "text": content, "cache_control": {"type": "ephemeral"}}]
        request["messages"] = [{"role": "system", "content": content}]
        return encode(request).removesuffix(b"]}")
