"""`depute mcp`: depute's subagents as the tools of an MCP server."""
