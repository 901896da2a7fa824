"""A server's tool, as depute offers it."""

import re
from functools import cached_property
from typing import Any

import msgspec

from depute.core.text import clip, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool
from depute.policy.rules import mcp_prefix, mcp_spelling
from depute.tools.mcp.listing import Listed
from depute.tools.mcp.server import Server

MAX_DESCRIPTION = 2_000  # characters


class McpTool(Tool[dict[str, Any]]):
    arguments = dict[str, Any]

    def __init__(self, server: Server, listed: Listed) -> None:
        self.server = server
        self.listed = listed
        self.name = mcp_prefix(server.name) + mcp_spelling(listed.name)
        self.description = clip(listed.description, MAX_DESCRIPTION) or listed.name
        self.writes = not listed.read_only

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = {key: value for key, value in self.listed.schema.items() if key != "$schema"}
        return {"type": "object", "properties": {}} | schema

    @cached_property
    def size(self) -> int:
        """What offering it adds to every request, in bytes."""
        return len(msgspec.json.encode([self.name, self.description, self.schema]))

    @property
    def suits_providers(self) -> bool:
        """Some providers fail the whole request over one tool with another name or shape."""
        properties = self.schema["properties"]
        return (
            re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name) is not None
            and self.schema.keys().isdisjoint(("anyOf", "oneOf", "allOf", "not", "enum", "$ref"))
            and isinstance(properties, dict)
            and all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key) for key in properties)
        )

    def prepare(self, arguments: dict[str, Any], caller: Caller) -> Action:
        async def run(permit: Permit) -> Outcome:
            return await self.server.call(self.listed, arguments, caller.sees_images)

        shown = msgspec.json.encode(arguments).decode()
        intent = Intent(self.name, "act" if self.writes else "query", one_line(shown))
        return Action(intent, run, lambda: msgspec.json.format(shown), shown)
