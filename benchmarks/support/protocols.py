"""A scripted reply as the stream of each provider protocol: one event for each token."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.json import encode

TOKEN = 4  # characters


class Say(Struct):
    """One reply: its text, then its calls as (tool, arguments)."""

    text: str = ""
    calls: list[tuple[str, dict]] = []

    def __add__(self, other: "Say") -> "Say":
        return Say(self.text + other.text, self.calls + other.calls)


class Bill(Struct):
    prompt: int
    cached: int
    output: int = 0


def call(tool: str, **arguments) -> Say:
    return Say(calls=[(tool, arguments)])


def words(tokens: int) -> Say:
    return Say("the " * tokens)


def _tokens(text: str, bill: Bill) -> Iterator[str]:
    for start in range(0, len(text), TOKEN):
        bill.output += 1
        yield text[start : start + TOKEN]


def _calls(say: Say, turn: int) -> Iterator[tuple[int, str, str, str]]:
    for at, (tool, arguments) in enumerate(say.calls):
        yield at, f"call_{turn}_{at}", tool, encode(arguments).decode()


def _event(kind: str, **fields) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), encode({"type": kind, **fields}))


def chat(say: Say, turn: int, bill: Bill) -> Iterator[bytes]:
    def chunk(delta: dict, finish: str | None = None, **more) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return b"data: %s\n\n" % encode({"id": "chatcmpl-0", "choices": choices, **more})

    for token in _tokens(say.text, bill):
        yield chunk({"content": token})
    for at, call_id, tool, arguments in _calls(say, turn):
        yield chunk({"tool_calls": [{"index": at, "id": call_id, "function": {"name": tool}}]})
        for token in _tokens(arguments, bill):
            yield chunk({"tool_calls": [{"index": at, "function": {"arguments": token}}]})
    usage = {
        "prompt_tokens": bill.prompt,
        "completion_tokens": bill.output,
        "prompt_tokens_details": {"cached_tokens": bill.cached},
    }
    yield chunk({}, "tool_calls" if say.calls else "stop", usage=usage) + b"data: [DONE]\n\n"


def responses(say: Say, turn: int, bill: Bill) -> Iterator[bytes]:
    output = []
    yield _event("response.created", response={"id": "resp_0"})
    if say.text:
        yield _event("response.output_item.added", item={"type": "message"})
        for token in _tokens(say.text, bill):
            yield _event("response.output_text.delta", item_id="msg_0", delta=token)
        output.append({"type": "message", "content": [{"type": "output_text", "text": say.text}]})
        yield _event("response.output_item.done", item=output[-1])
    for _, call_id, tool, arguments in _calls(say, turn):
        item = {"type": "function_call", "call_id": call_id, "name": tool}
        yield _event("response.output_item.added", item=item)
        for token in _tokens(arguments, bill):
            yield _event("response.function_call_arguments.delta", item_id=call_id, delta=token)
        output.append(item | {"arguments": arguments})
        yield _event("response.output_item.done", item=output[-1])
    usage = {
        "input_tokens": bill.prompt,
        "output_tokens": bill.output,
        "input_tokens_details": {"cached_tokens": bill.cached},
    }
    yield _event("response.completed", response={"output": output, "usage": usage})


def messages(say: Say, turn: int, bill: Bill) -> Iterator[bytes]:
    def block(index: int, start: dict, kind: str, field: str, text: str) -> Iterator[bytes]:
        yield _event("content_block_start", index=index, content_block=start)
        for token in _tokens(text, bill):
            yield _event("content_block_delta", index=index, delta={"type": kind, field: token})
        yield _event("content_block_stop", index=index)

    usage = {"input_tokens": bill.prompt - bill.cached, "cache_read_input_tokens": bill.cached}
    yield _event("message_start", message={"usage": usage})
    if say.text:
        yield from block(0, {"type": "text", "text": ""}, "text_delta", "text", say.text)
    for at, call_id, tool, arguments in _calls(say, turn):
        start = {"type": "tool_use", "id": call_id, "name": tool, "input": {}}
        yield from block(at + bool(say.text), start, "input_json_delta", "partial_json", arguments)
    delta = {"stop_reason": "tool_use" if say.calls else "end_turn"}
    end = _event("message_delta", delta=delta, usage={"output_tokens": bill.output})
    yield end + _event("message_stop")


PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
STREAMS = {"chat": chat, "responses": responses, "messages": messages}
