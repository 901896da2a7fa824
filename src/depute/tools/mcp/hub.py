"""A session's MCP servers, and the share of their tools that each grant gets."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from depute.core.config import McpServer
from depute.core.errors import ToolError
from depute.core.grant import Grant
from depute.core.text import one_line
from depute.core.tool import Tool
from depute.policy.grants import why_not, why_not_server
from depute.tools.mcp.listing import Listing
from depute.tools.mcp.lookup import ToolCall, ToolSearch
from depute.tools.mcp.server import Server
from depute.tools.mcp.tool import McpTool

MAX_OFFERED = 40  # tools in a request
MAX_OFFERED_BYTES = 24_000
_RETRY_AFTER = 300.0  # seconds before a server that could not list its tools is asked again


class McpHub:
    def __init__(
        self,
        servers: Mapping[str, McpServer],
        *,
        env: Mapping[str, str],
        home: Path,
        workspace: Path,
        hidden_variables: Collection[str],
        notify: Callable[[str], None],
        inline: Mapping[str, Mapping[str, McpServer]] | None = None,
        vet: Callable[[str], str | None] | None = None,
    ) -> None:
        """`inline` holds agents' own servers, by the origin of each agent's layer in a grant."""
        made: dict[tuple[str, bytes], Server] = {}

        def server(name: str, config: McpServer) -> Server:
            new = Server(
                name,
                config,
                env=env,
                home=home,
                workspace=workspace,
                hidden_variables=hidden_variables,
                vet=vet,
            )
            return made.setdefault((name, msgspec.json.encode(config)), new)

        self._shared = {name: server(name, each) for name, each in servers.items() if each.enabled}
        self._inline = {
            origin: [server(name, each) for name, each in own.items() if name not in servers]
            for origin, own in (inline or {}).items()
        }
        self._servers = list(made.values())
        self._notify = notify
        self._retry_at: dict[Server, float] = {}
        self._granted: dict[Grant, list[Server]] = {}
        self._shares: dict[Grant, tuple[list[Listing], list[Tool[Any]]]] = {}

    async def tools_for(self, grant: Grant) -> list[Tool[Any]]:
        """Siblings get the very same tools. A server starts here only if its list is not cached."""
        if (servers := self._granted.get(grant)) is None:
            known = self._shared | {
                each.name: each
                for layer in grant.layers
                for each in self._inline.get(layer.origin, ())
                if each.name in (layer.mcp_servers or ())  # a built-in may have the same name
            }
            servers = [each for name, each in known.items() if not why_not_server(grant, name)]
            self._granted[grant] = servers
        if not servers:
            return []
        listings = await asyncio.gather(*map(self._listing, servers))
        if grant not in self._shares or self._shares[grant][0] != listings:
            tools = self._distinct(
                McpTool(server, listed)
                for server, listing in zip(servers, listings, strict=True)
                for listed in listing
            )
            self._shares[grant] = listings, _offer([t for t in tools if not why_not(grant, t)])
        return list(self._shares[grant][1])

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self._servers))

    def _distinct(self, tools: Iterable[McpTool]) -> Iterable[McpTool]:
        """Rules could not tell apart two tools whose names differ only in punctuation."""
        named: dict[str, McpTool] = {}
        for tool in tools:
            if named.setdefault(tool.name, tool) is not tool:
                self._notify(
                    f"The tool {one_line(tool.listed.name)} of the MCP server {tool.server.name} "
                    f"is left out, because another is already called {one_line(tool.name)}."
                )
        return named.values()

    async def _listing(self, server: Server) -> Listing:
        if time.monotonic() < self._retry_at.get(server, 0):
            return ()
        try:
            if "__" in server.name:  # a rule could not say where the server's name ends
                raise ToolError(f"The MCP server {server.name} needs a name without `__`.")
            return await server.listing()
        except ToolError as error:
            if time.monotonic() >= self._retry_at.get(server, 0):  # once, however many waited
                self._retry_at[server] = time.monotonic() + _RETRY_AFTER
                self._notify(f"{str(error).rstrip('.')}. Its tools are left out.")
            return ()


def _offer(tools: list[McpTool]) -> list[Tool[Any]]:
    """Offer whole servers while they fit, smallest first. The rest are looked up on demand."""
    groups = [list(group) for _, group in groupby(tools, lambda tool: tool.server)]
    number = size = 0
    for group in sorted(groups, key=lambda group: sum(tool.size for tool in group)):
        number += len(group)
        size += sum(tool.size for tool in group)
        fits = number <= MAX_OFFERED and size <= MAX_OFFERED_BYTES
        for tool in group:
            tool.offered = fits and tool.suits_providers
    if hidden := [tool for tool in tools if not tool.offered]:
        return [*tools, ToolSearch(hidden), ToolCall(tools)]
    return [*tools]
