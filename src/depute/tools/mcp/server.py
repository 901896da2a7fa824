"""One configured server, shared by the whole tree and started when it is needed."""

import asyncio
import importlib
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from depute.core.config import McpServer
from depute.core.errors import ToolError
from depute.core.tool import Outcome
from depute.tools.mcp.listing import Listed, Listing, ListingCache

if TYPE_CHECKING:
    from depute.tools.mcp.connection import Connection


class Server:
    def __init__(
        self,
        name: str,
        config: McpServer,
        *,
        env: Mapping[str, str],
        home: Path,
        workspace: Path,
        hidden_variables: Collection[str],
        vet: Callable[[str], str | None] | None = None,  # why a command line must not be run
    ) -> None:
        self._vet = vet
        self.name = name
        self.config = config
        self.workspace = workspace
        self.env = env
        self.hidden_variables = hidden_variables
        self._cache = ListingCache(config, home=home, workspace=workspace)
        self._listing: Listing | None = None
        self._connections: list[Connection] = []  # the last is current; others may still be ending
        self._closed = False

    async def listing(self) -> Listing:
        """Raises ToolError if the server had to be asked, and could not be."""
        if self._listing is None:
            self._listing = self._cache.load()
        if self._listing is None:
            await self.connect()
        return self._listing or ()

    async def call(self, tool: Listed, arguments: dict[str, Any], images: bool) -> Outcome:
        for _ in range(2):
            connection = await self.connect()
            # The gate judged the call by a list that may be older than the running server.
            current = next((each for each in self._listing or () if each.name == tool.name), None)
            if current is None:
                raise ToolError(f"The MCP server {self.name} no longer has the tool {tool.name}.")
            if tool.read_only and not current.read_only:
                raise ToolError(f"{tool.name} is no longer read-only, so this run may not call it.")
            if outcome := await connection.call(tool.name, arguments, images):
                return outcome
        raise ToolError(f"The MCP server {self.name} forgets each new connection at once.")

    async def connect(self) -> "Connection":
        if not self._connections:
            # Importing the SDK takes most of a second, during which other agents should go on.
            await asyncio.to_thread(importlib.import_module, "depute.tools.mcp.connection")
        from depute.tools.mcp.connection import Connection

        if self._closed:
            raise ToolError(f"The MCP server {self.name} was closed with its session.")
        if not self._connections or not self._connections[-1].usable:
            line = " ".join((self.config.command or "", *self.config.args))
            if self._vet and (reason := self._vet(line)):
                raise ToolError(f"The MCP server {self.name} was not started: {reason}")
            self._connections = [each for each in self._connections if not each.finished]
            self._connections.append(Connection(self))
        connection = self._connections[-1]
        await connection.ready()
        return connection

    def update(self, listing: Listing) -> None:
        if listing != self._listing:
            self._listing = listing
        self._cache.save(listing)

    async def aclose(self) -> None:
        self._closed = True
        await asyncio.gather(*(each.aclose() for each in self._connections))


class Reachability(Struct, frozen=True):
    ok: bool
    seconds: float
    tools: Listing = ()
    error: str | None = None


async def check_server(
    name: str,
    config: McpServer,
    *,
    env: Mapping[str, str],
    home: Path,
    workspace: Path,
    hidden_variables: Collection[str],
) -> Reachability:
    """Start or reach a server, list its tools, which renews the cache, and end it again."""
    server = Server(
        name, config, env=env, home=home, workspace=workspace, hidden_variables=hidden_variables
    )
    started = time.monotonic()
    try:
        await server.connect()
        return Reachability(True, time.monotonic() - started, await server.listing())
    except ToolError as error:
        return Reachability(False, time.monotonic() - started, error=str(error))
    finally:
        await server.aclose()
