"""The two ways to reach a server. Each tells its connection when, and why, the server is gone."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from depute.core.config import McpServer
from depute.core.text import one_line
from depute.models.providers import proxy_for
from depute.workspace.programs import process

_LAST_WORDS = 600  # bytes of standard error that explain an exit

Lost = Callable[[str], None]  # takes the end of the sentence "The MCP server …"


@asynccontextmanager
async def stdio(
    config: McpServer, *, cwd: Path, env: Mapping[str, str], lost: Lost
) -> AsyncIterator[Any]:
    """The SDK's own would read this process's environment, and leave servers after a kill -9."""
    assert config.command
    argv = [config.command, *config.args]
    child = await process.spawn(argv, cwd=cwd, env={**env, **config.env}, stdin=process.PIPE)
    received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def last_words() -> str:
        kept = b""
        while chunk := await child.stderr.read(1 << 16):
            kept = (kept + chunk)[-_LAST_WORDS:]
        return one_line(kept.decode(errors="replace"), _LAST_WORDS)

    async def read() -> None:
        with received, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            try:
                async for line in child.stdout:
                    text = line.decode(errors="replace")
                    with suppress(ValueError):  # servers print banners and logs here too
                        message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                        await received.send(SessionMessage(message))
                async with asyncio.timeout(process.GRACE):
                    lost(f"exited with status {await child.wait()}. {await errors}".strip())
            except TimeoutError:
                lost("closed its output.")
            except ValueError:
                lost(f"sent a message of more than {process.LINE_LIMIT >> 20} MiB.")

    async def write() -> None:
        async for each in to_send:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(ConnectionError):  # `read` will say why
                child.stdin.write(line.encode() + b"\n")
                await child.stdin.drain()

    errors = asyncio.create_task(last_words())
    pumps = [errors, asyncio.create_task(read()), asyncio.create_task(write())]
    async with child:
        try:
            with incoming, outgoing, to_send:
                yield incoming, outgoing
            # The end of its input is how a server is asked to leave.
            child.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), process.GRACE)
        finally:
            for pump in pumps:
                pump.cancel()


@asynccontextmanager
async def http(config: McpServer, *, env: Mapping[str, str], lost: Lost) -> AsyncIterator[Any]:
    async def inspect(response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        if (status := response.status_code) in (401, 403):
            lost(f"refused access (HTTP {status}). Check the headers in its settings.")
        elif status == 400 and b"session" in (await response.aread()).lower():
            # How many servers say that they have restarted. The SDK knows only the standard way.
            response.status_code = 404

    assert config.url
    async with (
        httpx2.AsyncClient(
            headers=config.headers,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [inspect]},
            proxy=proxy_for(config.url, env),
            trust_env=False,
        ) as client,
        streamable_http_client(
            config.url, http_client=client, max_sse_event_size=process.LINE_LIMIT
        ) as streams,
    ):
        yield streams
