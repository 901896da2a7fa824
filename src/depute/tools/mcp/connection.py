"""One life of a server, on the official SDK. A server that ends gets a new connection."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from depute.core.errors import ToolError
from depute.core.inheritance import META_KEY, PER_CALL, SPENT_KEY, bequest
from depute.core.messages import Usage
from depute.core.text import clip, one_line
from depute.core.tool import Outcome
from depute.tools.mcp import transport
from depute.tools.mcp.listing import Listed, Listing
from depute.tools.mcp.result import MAX_RESULT, outcome_of
from depute.workspace.programs.process import without

if TYPE_CHECKING:
    from depute.tools.mcp.server import Server

MAX_TOOLS = 10_000
MAX_PAGES = 1_000
_MIN_START = 30.0  # seconds, however short the limit for a call is: `npx` may have to download
_GOODBYE = 2.0  # seconds

# With no handler, the SDK's warnings would be printed over the terminal UI.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    """A task of its own holds the client, so that no run's cancellation ends it for the others."""

    def __init__(self, server: "Server") -> None:
        self._server = server
        self._client: Client | None = None
        self._problem: str | None = None
        self._settled = asyncio.Event()  # it has connected, or failed to
        self._wake = asyncio.Event()  # its tools have changed, or it has to end
        self._task = asyncio.create_task(self._live())

    @property
    def usable(self) -> bool:
        return self._problem is None

    @property
    def finished(self) -> bool:
        return self._task.done()

    async def ready(self) -> None:
        await self._settled.wait()
        if self._problem:
            raise ToolError(f"The MCP server {self._server.name} {self._problem}")

    async def call(self, tool: str, arguments: dict[str, Any], images: bool) -> Outcome | None:
        """None if the server has forgotten this connection, and so did not take the call."""
        assert self._client
        name, timeout = self._server.name, self._server.config.timeout
        try:
            async with asyncio.timeout(timeout):
                terms = self._caller()
                result = await self._client.call_tool(tool, arguments, meta=terms)
                outcome = outcome_of(result, images)
                if terms and (spent := (result.meta or {}).get(SPENT_KEY)):
                    usage = msgspec.convert(spent, Usage)
                    if min(usage.input_tokens, usage.output_tokens, usage.usd or 0) >= 0:
                        outcome.spent = usage
                return outcome
        except TimeoutError:
            raise ToolError(
                f"The MCP server {name} did not answer within {timeout:g} s. "
                "The call was cancelled, but may have taken effect."
            ) from None
        except SessionNotFoundError:
            self._lost("has forgotten this connection.")
            return None
        except Exception as error:  # whatever a server sends must not end the run
            if isinstance(error, ConnectionClosedError):
                self._lost("closed the connection.")
            if self._problem:
                text = (
                    f"The MCP server {name} {self._problem}\n"
                    "This call may not have taken effect. The next one connects again."
                )
            else:
                text = f"The MCP server {name} gave an error: {_explain(error, MAX_RESULT)}"
            return Outcome(clip(text, MAX_RESULT), is_error=True, untrusted=True)

    async def aclose(self) -> None:
        self._lost("was closed with its session.")
        try:
            if self._client:
                await asyncio.wait([self._task], timeout=_GOODBYE)
        finally:
            self._task.cancel()
        await asyncio.wait([self._task])

    def _caller(self) -> Any:
        """The calling run's terms, for a server that is itself a depute. No other needs them."""
        server, terms = self._client and self._client.server_info, bequest.get()
        return {META_KEY: terms()} if terms and server and server.name == "depute" else None

    def _lost(self, problem: str) -> None:
        self._problem = self._problem or problem
        self._wake.set()

    async def _live(self) -> None:
        bequest.set(lambda: PER_CALL)
        limit = max(self._server.config.timeout, _MIN_START)
        try:
            async with asyncio.timeout(limit) as starting:
                # The handshake goes first, because some older servers exit or hang on a probe.
                try:
                    await self._serve("legacy", starting)
                except* MCPError:
                    if self._problem or self._client:
                        raise
                    await self._serve("auto", starting)
        except TimeoutError:
            self._lost(f"was not ready within {limit:g} s.")
        except Exception as error:
            self._lost(f"cannot be reached: {_explain(error, 300)}")
        finally:
            self._lost("has ended.")
            self._settled.set()

    async def _serve(self, mode: str, starting: asyncio.Timeout) -> None:
        async def notice(message: Any) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._wake.set()

        async with Client(
            self._transport(),
            mode=mode,
            client_info=types.Implementation(name="depute", version="1"),
            message_handler=notice,
            cache=None,
            validate_tool_results=False,  # the model reads a result whatever its shape
        ) as client:
            self._server.update(await _list_tools(client))
            starting.reschedule(None)
            self._client = client
            self._settled.set()
            while await self._wake.wait() and self.usable:
                self._wake.clear()
                with suppress(MCPError, TimeoutError):
                    async with asyncio.timeout(self._server.config.timeout):
                        self._server.update(await _list_tools(client))

    def _transport(self) -> Any:
        server = self._server
        if server.config.url:
            return transport.http(server.config, env=server.env, lost=self._lost)
        if not server.config.command:
            raise ValueError("its settings have neither a command nor a url")
        env = without(server.env, server.hidden_variables)
        return transport.stdio(server.config, cwd=server.workspace, env=env, lost=self._lost)


async def _list_tools(client: Client) -> Listing:
    if client.server_capabilities.tools is None:
        return ()
    tools: dict[str, Listed] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            description = tool.description or tool.title or ""
            tools[tool.name] = Listed(tool.name, description, tool.input_schema, read_only)
        if len(tools) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tuple(tools.values())
    raise ValueError(f"its tool list passes {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")


def _explain(error: BaseException, width: int) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return one_line(str(error), width) or type(error).__name__
