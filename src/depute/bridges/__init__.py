"""Faces for other programs: an MCP server and an ACP agent."""
