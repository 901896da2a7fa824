"""An MCP server with 20 tools, which notes each of its starts in the file that it is given."""

import sys

from mcp.server import MCPServer

server = MCPServer("idle")
for number in range(20):
    server.tool(f"tool_{number}", description="Looks up a record by its name.")(lambda name: name)
with open(sys.argv[1], "a") as starts:
    starts.write("started\n")
server.run()
