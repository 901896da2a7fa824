"""The MCP servers that definitions give inline."""

from collections.abc import Callable, Mapping

import msgspec

from depute.core.config import McpServer
from depute.sdk.settings.claude import expanded


def with_variables(
    servers: Mapping[str, McpServer], env: Mapping[str, str], notify: Callable[[str], None]
) -> dict[str, McpServer]:
    """With `${VAR}` filled in, as for the servers in settings."""
    filled = {}
    for name, server in servers.items():
        try:
            filled[name] = msgspec.convert(expanded(msgspec.to_builtins(server), env), McpServer)
        except KeyError as unset:
            notify(f"The MCP server {name} is left out, since {unset.args[0]} is not set.")
    return filled
