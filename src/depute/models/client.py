"""A model behind HTTP: its set-up, its conversations, and the retries around each request."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from depute.core.config import ModelFacts
from depute.core.errors import ContextOverflow, ModelError, ModelUnavailable
from depute.core.messages import Message, Native, Reply, ToolCall, Usage
from depute.core.model import Listener
from depute.core.text import one_line
from depute.core.tool import Tool
from depute.models.dialect import Dialect
from depute.models.failures import Failure
from depute.models.gate import Prefix
from depute.models.prices import Listing, find_listing, model_info
from depute.models.providers import Endpoint
from depute.models.reader import Reader
from depute.models.retries import Retries

if TYPE_CHECKING:
    from depute.models.transport import Route

PREFIXES_KEPT = 64

_STALE_THINKING = "signature|thinking.*(block|modified)|encrypted.content|type 'reasoning'|'rs_"


def _dialect(endpoint: Endpoint) -> type[Dialect]:
    if endpoint.api == "chat":
        from depute.models.chat import Chat

        return Chat
    if endpoint.api == "responses":
        from depute.models.responses import Responses

        return Responses
    from depute.models.messages import Messages

    return Messages


class HttpModel:
    def __init__(
        self,
        name: str,
        effort: str | None,
        endpoint: Endpoint,
        facts: ModelFacts,
        home: Path,
        notify: Callable[[str], None],
    ) -> None:
        self.name, self.effort, self.endpoint = name, effort, endpoint
        self.dialect = _dialect(endpoint)(endpoint, name, effort)
        self.info = model_info(name, facts, facts.context_window)
        self.dialect.images = self.info.images
        self.listing = Listing()
        self.outage: tuple[float, str] | None = None  # when and why it last proved unavailable
        self._facts, self._home, self._notify = facts, home, notify
        self._route: Route | None = None
        self._setting_up = asyncio.Lock()
        self._by_source: dict[tuple[Any, ...], Prefix] = {}
        self._by_content: WeakValueDictionary[bytes, Prefix] = WeakValueDictionary()

    async def ready(self) -> None:
        await self.route()

    async def route(self) -> "Route":
        if self._route is None:
            async with self._setting_up:
                if self._route is None:
                    self.listing = (await self._look_up()).amended(self.name, self._facts)
                    self.info = model_info(self.name, self._facts, self.listing.window)
                    if not self.listing.rates and not self.endpoint.loopback:
                        self._notify(
                            f"No price is known for {self.name}, so max_usd cannot limit it. "
                            f'Set input_usd and output_usd in [model_info."{self.name}"].'
                        )
                    from depute.models.transport import Route

                    headers = self.dialect.headers(self.endpoint.key)
                    self._route = Route(self.endpoint, self.dialect.path, headers)
        return self._route

    async def aclose(self) -> None:
        if route := self._route:
            self._route = None
            await route.aclose()

    def worst_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return self.listing.worst_cost(input_tokens, max(output_tokens, self.dialect.least_output))

    def open(self, system: str, tools: Sequence[Tool[Any]]) -> "HttpThread":
        source = system, *tools
        if not (prefix := self._by_source.get(source)):
            if len(self._by_source) >= PREFIXES_KEPT:
                del self._by_source[next(iter(self._by_source))]
            data = self.dialect.prefix(system, tools)
            prefix = self._by_source[source] = self._by_content.setdefault(data, Prefix(data))
        return self._thread(prefix)

    def _thread(self, prefix: Prefix) -> "HttpThread":
        return HttpThread(self, prefix)

    async def _look_up(self) -> Listing:
        return await find_listing(self.endpoint, self.dialect.model, self._facts, self._home)

    def adapt(self, complaint: str) -> None:
        had_effort = self.dialect.sends_effort
        self.dialect.adapt(complaint)
        if had_effort and not self.dialect.sends_effort:
            self._notify(f"{self.name} refuses effort {self.effort}, so none is sent.")

    def describe(self, failure: Failure) -> str:
        detail = failure.detail
        if len(key := self.endpoint.key) > 3:  # servers like to quote a wrong key
            detail = detail.replace(key, "[key]")
        return one_line(detail, 400)

    def error(self, failure: Failure, attempts: int) -> ModelError:
        endpoint, detail = self.endpoint, self.describe(failure).rstrip(".")
        match failure.kind:
            case "overflow":
                return ContextOverflow(f"{self.name}: {detail}.", failure.window)
            case "key":
                remedy = endpoint.key_variable or f"api_key_env in [providers.{endpoint.provider}]"
                message = f"{endpoint.address} refused access ({detail}). Check {remedy}."
            case "unreachable":
                message = f"cannot reach {endpoint.address} ({detail})."
            case "missing":
                message = f"not found at {endpoint.address} ({detail}). Check the name and the URL."
            case _:
                tries = f" (tried {attempts} times)" if attempts > 1 else ""
                asked = f"; it asks to wait {failure.wait:.0f} s" if failure.wait else ""
                return ModelError(f"{self.name}: {detail}{tries}{asked}.")
        message = f"{self.name}: {message}"
        self.outage = time.monotonic(), message
        return ModelUnavailable(message)


class HttpThread:
    __slots__ = ("_history", "_model", "_prefix")

    def __init__(self, model: HttpModel, prefix: Prefix) -> None:
        self._model, self._prefix = model, prefix
        self._history = model.dialect.history(model.dialect)

    @property
    def size(self) -> int:
        return len(self._prefix.data) + self._history.size

    def add(self, message: Message) -> None:
        self._history.add(message)

    async def reply(self, max_tokens: int, listener: Listener) -> Reply:
        model, prefix = self._model, self._prefix
        route = await model.route()
        gate, retries = route.gate, None
        leads = prefix.cold and await prefix.leads()
        while True:
            served = refused = entered = False
            try:
                await gate.enter()
                entered = True
                attempt = _Attempt(model.dialect.reader(), listener, prefix)
                ending = self._ending(max_tokens)
                parts = [prefix.data, *self._history.request(), ending]
                await route.stream(parts, attempt.reader, attempt.heard)
                served = True
                return self._finish(attempt.reader)
            except Failure as failure:
                refused = failure.kind == "busy"
                retries = retries or Retries(gate)
                if failure.kind == "invalid" and self._mend(failure, ending, max_tokens):
                    wait = 0.0
                elif (pause := retries.wait_after(failure)) is None:
                    raise model.error(failure, retries.attempts) from None
                else:
                    wait = pause
                if wait or failure.kind != "dropped":
                    listener.retrying(model.describe(failure))
            finally:
                if entered:
                    gate.leave(served=served, refused=refused)
                if leads:
                    leads = False
                    prefix.release(warm=served)
            await asyncio.sleep(wait)

    def _ending(self, max_tokens: int) -> bytes:
        return self._model.dialect.ending(max_tokens)

    def _mend(self, failure: Failure, ending: bytes, max_tokens: int) -> bool:
        """Whether a refused request would now be sent differently."""
        if re.search(_STALE_THINKING, failure.detail.lower()) and self._history.forget_thinking():
            return True
        self._model.adapt(failure.detail)
        return self._ending(max_tokens) != ending

    def _finish(self, reader: Reader) -> Reply:
        model = self._model
        model.outage = None
        text, thinking = "".join(reader.text), "".join(reader.thinking)
        calls = tuple(
            ToolCall(call.id or f"call_{at}", call.name, "".join(call.arguments) or "{}")
            for at, call in enumerate(reader.calls)
        )
        prompt, output = reader.input_tokens, reader.output_tokens
        if not (prompt or output):  # the budget must count a server that reports nothing
            written = len(text) + len(thinking) + sum(len(call.arguments) for call in calls)
            prompt, output = self.size // 4, written // 4 + 1
        usd = reader.usd if model.endpoint.provider == "openrouter" else None
        if usd is None:
            usd = model.listing.cost(prompt, reader.cached_tokens, reader.written_tokens, output)
        items = reader.native()
        native = Native(model.name, items) if items else None
        usage = Usage(prompt, reader.cached_tokens, output, usd)
        return Reply(text, calls, thinking, native, reader.stop, usage)


class _Attempt:
    """Passes on what has arrived since the last network read, as one delta."""

    __slots__ = ("_listener", "_prefix", "_text", "_thinking", "reader")

    def __init__(self, reader: Reader, listener: Listener, prefix: Prefix) -> None:
        self.reader, self._listener = reader, listener
        self._prefix: Prefix | None = prefix
        self._text = self._thinking = 0

    def heard(self) -> None:
        reader = self.reader
        if self._prefix and reader.begun:
            self._prefix.release(warm=True)
            self._prefix = None
        if len(reader.thinking) > self._thinking:
            self._listener.delta("".join(reader.thinking[self._thinking :]), True)
            self._thinking = len(reader.thinking)
        if len(reader.text) > self._text:
            self._listener.delta("".join(reader.text[self._text :]))
            self._text = len(reader.text)
