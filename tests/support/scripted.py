"""A scripted Chat Completions server on loopback, for tests that look at what the model is sent.

async def test_it(model, session):
    model.on("Find it", call("Read", file_path="a.py"), "Found at a.py:1")
    async with session() as s:
        report = await s.dispatch("explorer", "Find it")
"""

import asyncio
import inspect
import json
import re
import sys

from aiohttp import web


def call(tool, **arguments):
    """A reply with one call. Add several to make them in one reply."""
    return [(tool, json.dumps(arguments))]


def agent(prompt, subagent_type="explorer", **arguments):
    return call("Agent", subagent_type=subagent_type, prompt=prompt, **arguments)


async def hang(request):
    await asyncio.Event().wait()


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class Request:
    def __init__(self, raw):
        self.raw, self.body = raw, json.loads(raw)
        self.messages = self.body["messages"]
        self.system = _text(self.messages[0])
        self.said = [_text(m) for m in self.messages if m["role"] == "user"]
        self.task = self.said[0]
        self.results = [_text(m) for m in self.messages if m["role"] == "tool"]
        self.last = _text(self.messages[-1])
        self.turn = sum(m["role"] == "assistant" for m in self.messages)
        self.tools = [tool["function"]["name"] for tool in self.body.get("tools", ())]
        self.max_tokens = self.body.get("max_tokens") or self.body.get("max_completion_tokens")

    def check_valid(self):
        """Every call has its result, right after it, as providers demand."""
        owed = []
        for message in self.messages:
            if message["role"] == "tool":
                assert message["tool_call_id"] == owed.pop(0)
            else:
                assert not owed
                owed = [each["id"] for each in message.get("tool_calls", ())]
        assert not owed


class ScriptedModel:
    def __init__(self):
        self.requests = []
        self.active = self.peak = 0
        self.usage = lambda request: (len(request.raw) // 4, 20)
        self._scripts = []

    def on(self, pattern, *replies):
        """Replies, turn by turn, for conversations whose first message starts with `pattern`.

        A reply is text, calls, an aiohttp response, or a function from a Request to one of those.
        The last reply repeats.
        """
        self._scripts.insert(0, (re.compile(pattern, re.S), replies))

    def sent(self, pattern):
        return [request for request in self.requests if re.match(pattern, request.task, re.S)]

    async def until(self, pattern, count=1):
        """Wait until that many requests have come."""
        async with asyncio.timeout(60):
            while len(self.sent(pattern)) < count:
                await asyncio.sleep(0.005)

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/v1/chat/completions", self._serve)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()

    async def _serve(self, http):
        self.requests.append(request := Request(await http.read()))
        request.http = http  # for a reply that streams by itself
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            request.check_valid()
            replies = next(r for pattern, r in self._scripts if pattern.match(request.task))
            reply = replies[min(request.turn, len(replies) - 1)]
            reply = reply(request) if callable(reply) else reply
            reply = await reply if inspect.isawaitable(reply) else reply
        except (AssertionError, StopIteration, IndexError) as error:
            return web.json_response({"error": {"message": f"unscripted: {error!r}"}}, status=400)
        finally:
            self.active -= 1
        return reply if isinstance(reply, web.StreamResponse) else self.stream(reply, request)

    def stream(self, reply, request, finish=None):
        if isinstance(reply, str):
            deltas = [{"content": piece} for piece in re.findall(r"(?s).{1,4000}", reply)]
        else:
            functions = [{"name": name, "arguments": arguments} for name, arguments in reply]
            deltas = [
                {"tool_calls": [{"index": at, "id": f"c{request.turn}_{at}", "function": function}]}
                for at, function in enumerate(functions)
            ]
        finish = finish or ("stop" if isinstance(reply, str) else "tool_calls")
        prompt, output = self.usage(request)
        chunks = [
            *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
            {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": output}},
        ]
        body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return web.Response(text=body, content_type="text/event-stream")


class Finished:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out.decode(), err.decode()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


async def start_depute(*arguments, cwd):
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, "-m", "depute", *map(str, arguments)
    return await asyncio.create_subprocess_exec(
        *command, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe
    )


async def finish(process, stdin=b""):
    out, err = await process.communicate(stdin)
    return Finished(process.returncode, out, err)
