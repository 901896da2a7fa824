"""The MCP client. The SDK is imported only when a server has to be started."""

from depute.tools.mcp.hub import McpHub
from depute.tools.mcp.server import Reachability, check_server

__all__ = ["McpHub", "Reachability", "check_server"]
