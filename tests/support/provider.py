"""A provider on loopback that speaks all three APIs, and fails in whatever way a test asks."""

import asyncio
import json

import msgspec
from aiohttp import web

from depute.core.tool import Tool

APIS = ("chat", "responses", "messages")
KEY = "sk-test-0123456789"


class Read(Tool):
    name = "Read"
    description = "Read a file"
    arguments = msgspec.defstruct("Arguments", [("file_path", str)])


class Heard:
    """A listener."""

    def __init__(self):
        self.text, self.thinking, self.retries = "", "", []

    def delta(self, text, thinking=False):
        if thinking:
            self.thinking += text
        else:
            self.text += text

    def retrying(self, reason):
        self.text = self.thinking = ""
        self.retries.append(reason)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def chunk(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return {**head, "choices": choices, **more}


def chat_events(text, calls, thinking, cut):
    yield chunk({"role": "assistant"})
    yield from (chunk({"reasoning_content": piece}) for piece in halves(thinking))
    yield from (chunk({"content": piece}) for piece in halves(text))
    for index, (call_id, name, arguments) in enumerate(calls):
        start = {"index": index, "id": call_id, "type": "function", "function": {"name": name}}
        yield chunk({"tool_calls": [start]})
        for piece in halves(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, "length" if cut else "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    yield chunk(
        usage=usage | {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10}}
    )
    yield "[DONE]"


def messages_events(text, calls, thinking, cut):
    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}}
    blocks = []
    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(thinking)]
        deltas.append({"type": "signature_delta", "signature": "SIGNED"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        blocks.append(({"type": "redacted_thinking", "data": "HIDDEN"}, []))
    if text:
        deltas = [{"type": "text_delta", "text": piece} for piece in halves(text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(arguments)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "max_tokens" if cut else "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


def responses_events(text, calls, thinking, cut):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    items, at = [], {"item_id": "i", "output_index": 0}
    if thinking:
        for piece in halves(thinking):
            yield event("reasoning_summary_text.delta", delta=piece, summary_index=0, **at)
        summary = [{"type": "summary_text", "text": thinking}]
        items.append(
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "SIGNED"}
        )
    if text:
        for piece in halves(text):
            yield event("output_text.delta", delta=piece, content_index=0, logprobs=[], **at)
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
        items.append(message | {"content": content})
    for call_id, name, arguments in calls:
        items.append(
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        )
    yield from (event("output_item.done", output_index=i, item=it) for i, it in enumerate(items))
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 120,
    }
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": items}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
    if cut:
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    yield event("incomplete" if cut else "completed", response=response)


def events(api, text="", calls=(), thinking="", cut=False):
    make = {"chat": chat_events, "messages": messages_events, "responses": responses_events}[api]
    return list(make(text, calls, thinking, cut))


def sse(items):
    return "".join(
        f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in items
    ).encode()


def stream(items):
    return web.Response(body=sse(items), content_type="text/event-stream")


def refuse(status, message, headers=None, **fields):
    return web.json_response(
        {"error": {"message": message, **fields}}, status=status, headers=headers
    )


async def begin(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


async def hang(request):
    await asyncio.Event().wait()


class Provider:
    """Gives the answers in `plan`, which are responses or handlers, and then `otherwise`."""

    def __init__(self):
        self.plan, self.raw, self.requests = [], [], []
        self.otherwise = self.ok

    @property
    def bodies(self):
        return [json.loads(body) for body in self.raw]

    async def ok(self, request):
        api = request.path.rpartition("/")[2].replace("completions", "chat")
        return stream(events(api, "fine"))

    async def _handle(self, request):
        self.raw.append(await request.read())
        self.requests.append(request)
        answer = self.plan.pop(0) if self.plan else self.otherwise
        return await answer(request) if callable(answer) else answer

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
