"""A scripted model server in a process of its own, on all three protocols.

A task that holds "Play NAME ARGUMENT…" is answered by `plays[NAME](turn, *arguments)`.
"""

import asyncio
import json
import multiprocessing
import random
import re
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from urllib.request import ProxyHandler, build_opener

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from benchmarks.support.protocols import PATHS, STREAMS, TOKEN, Bill, Say

Plays = Mapping[str, Callable[..., Say]]
FAULTS = ("429", "500", "529", "dropped", "cut", "garbled", "stalled", "400")

_TASK = re.compile(rb'Play ([^"\\]+)')
_NOTHING = Raw(b"")


class Manner(Struct, kw_only=True):
    first_token: float = 0  # seconds
    gap: float = 0  # seconds between tokens. With none, a reply is sent in one write
    reading: float = 0  # seconds for each prompt token that is not in the cache
    cache: bool = False  # keep a prefix cache for each model name, message by message
    slots: int | None = None  # more requests at once than this get HTTP 429
    faults: float = 0  # the share of requests that meet one of FAULTS


class _Message(Struct, gc=False):
    role: str = ""
    type: str = ""
    content: Raw = _NOTHING


class _Request(Struct):
    model: str
    tools: Raw = _NOTHING
    system: Raw = _NOTHING
    messages: list[Raw] = []
    input: list[Raw] = []


_decode_message = msgspec.json.Decoder(_Message).decode


def _position(history: list[Raw]) -> tuple[list[str], int]:
    """The latest task, and the number of replies since."""
    turn, replying = 0, False
    for message in map(_decode_message, reversed(history)):
        was_replying = replying
        replying = message.role == "assistant" or message.type == "function_call"
        turn += replying and not was_replying
        if message.role == "user":
            text = bytes(message.content).rpartition(b'"tool_result"')
            if not text[1] and (task := _TASK.search(text[2])):
                return task[1].decode().split(), turn
    raise web.HTTPBadRequest(text="No task says what to play.")


class _Server:
    def __init__(self, plays: Plays, manner: Manner) -> None:
        self.plays, self.manner = plays, manner
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)  # by model name
        self.cache: set[int] = set()
        self.active = 0
        self.random = random.Random(1)

    async def reply(self, protocol: str, http: web.Request) -> web.StreamResponse:
        body, manner = await http.read(), self.manner
        request = msgspec.json.decode(body, type=_Request)
        counts = self.counts[request.model]
        fault = self.random.choice(FAULTS) if self.random.random() < manner.faults else None
        if self.active == manner.slots:
            fault = "429"
        counts["faults"] += bool(fault)
        if fault and fault.isdigit():
            return web.json_response({"error": {"message": "Scripted fault"}}, status=int(fault))
        (name, *arguments), turn = _position(request.messages or request.input)
        prefixes = dict(self._prefixes(request)) if manner.cache else {}
        cached = max((size for key, size in prefixes.items() if key in self.cache), default=0)
        bill = Bill(len(body) // TOKEN, cached // TOKEN)
        events = STREAMS[protocol](self.plays[name](turn, *arguments), turn, bill)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self.active += 1
        try:
            await asyncio.sleep(manner.first_token + (bill.prompt - bill.cached) * manner.reading)
            self.cache.update(prefixes)  # as at providers, only once the reply has begun
            with suppress(ConnectionError):
                await (
                    self._fail(fault, http, response, events)
                    if fault
                    else self._stream(http, response, events)
                )
        finally:
            self.active -= 1
        counts.update(requests=1, sent=len(body), uncached=len(body) - cached, tokens=bill.output)
        counts[f"context of {name}"] = max(counts[f"context of {name}"], len(body))
        return response

    @staticmethod
    def _prefixes(request: _Request) -> Iterator[tuple[int, int]]:
        key, size = hash(request.model), 0
        for part in (request.tools, request.system, *request.messages, *request.input):
            key, size = hash((key, bytes(part))), size + len(part) + 1
            yield key, size

    async def _stream(self, http, response, events: Iterator[bytes]) -> None:
        await response.prepare(http)
        if not self.manner.gap:
            return await response.write_eof(b"".join(events))
        start = time.monotonic()
        for number, event in enumerate(events):
            await asyncio.sleep(start + number * self.manner.gap - time.monotonic())
            await response.write(event)
        return await response.write_eof()

    async def _fail(self, fault: str, http, response, events: Iterator[bytes]) -> None:
        if fault != "dropped":
            await response.prepare(http)
            await response.write(next(events))
        if fault == "garbled":
            await response.write_eof(b'data: {"choi\n\n')
        elif fault == "stalled":
            await asyncio.sleep(1)
        if http.transport:
            http.transport.abort()

    async def take_counts(self, http: web.Request) -> web.Response:
        return web.json_response(self.counts.pop(http.match_info["model"], {}))


def _serve(listener: socket.socket, plays: Plays, manner: Manner) -> None:
    server, app = _Server(plays, manner), web.Application(client_max_size=1 << 28)
    for protocol, path in PATHS.items():
        app.router.add_post(f"/v1{path}", partial(server.reply, protocol))
    app.router.add_get("/v1/counts/{model}", server.take_counts)
    web.run_app(app, sock=listener, print=None, backlog=4096, access_log=None)


class Model(Struct):
    url: str

    @property
    def settings(self) -> dict:
        """A provider for each protocol, so that `messages/scripted` is a model."""
        return {"providers": {api: {"api": api, "base_url": self.url} for api in PATHS}}

    def counts(self, name: str = "scripted") -> Counter[str]:
        """What the server saw of a model since this was last asked."""
        with build_opener(ProxyHandler({})).open(f"{self.url}/counts/{name}") as response:
            return Counter(json.load(response))


@contextmanager
def scripted_model(plays: Plays, **manner) -> Iterator[Model]:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        arguments = listener, plays, Manner(**manner)
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments)
        process.start()
        model = Model(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
    try:
        model.counts()  # it is up
        yield model
    finally:
        process.kill()
        process.join()
