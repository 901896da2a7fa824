"""Tools that are too many to offer are found with ToolSearch and called with ToolCall.

The request's own tool list never changes, so its cached prefix survives a search.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from depute.core.errors import ToolError
from depute.core.text import clip, count, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool
from depute.tools.mcp.tool import McpTool

_IN_FULL = 5  # matches that come with their schema
_BY_NAME = 30  # further matches
_MAX_SCHEMA = 16_000  # characters
_MAX_HINTS = 1_200  # characters of tool names in the description


class SearchArguments(Struct):
    query: Annotated[str, Meta(description="Keywords, or a tool's name")]


class ToolSearch(Tool[SearchArguments]):
    name = "ToolSearch"
    arguments = SearchArguments

    def __init__(self, tools: Sequence[McpTool]) -> None:
        self._tools = tools
        names: dict[str, list[str]] = {}
        for tool in tools:
            names.setdefault(tool.server.name, []).append(tool.listed.name)
        width = max(_MAX_HINTS // len(names), 20)
        self.description = "Find more tools and their schemas, to use with ToolCall." + "".join(
            f"\n{server} ({count(len(own), 'tool')}): {one_line(', '.join(own), width)}"
            for server, own in names.items()
        )

    def prepare(self, arguments: SearchArguments, caller: Caller) -> Action:
        async def run(permit: Permit) -> Outcome:
            if not (found := self._find(arguments.query[:500].strip())):
                return Outcome("No tool matches. Try other words, or a server's name.")
            entries = [
                f"{tool.name}\n{tool.description}\n"
                + clip(msgspec.json.encode(tool.schema).decode(), _MAX_SCHEMA)
                for tool in found[:_IN_FULL]
            ]
            if rest := found[_IN_FULL:]:
                names = ", ".join(tool.name for tool in rest[:_BY_NAME])
                entries.append(f"{len(rest)} more, best first: {names}")
            return Outcome("\n\n".join(entries))

        return Action(Intent(self.name, "internal", one_line(arguments.query)), run)

    def _find(self, query: str) -> list[McpTool]:
        """Rare words count for more, and words in a name for more than in a description."""
        if exact := [tool for tool in self._tools if query in (tool.name, tool.listed.name)]:
            return exact
        scores: dict[int, float] = defaultdict(float)
        for word in dict.fromkeys(_words(query)):
            holders = [n for n, (name, text) in enumerate(self._texts) if word in name + text]
            for n in holders:
                name = self._texts[n][0]
                weight = 3 if f" {word} " in name else 2 if word in name else 1
                scores[n] += weight * math.log(1 + len(self._tools) / len(holders))
        return [self._tools[n] for n in sorted(scores, key=lambda n: (-scores[n], n))]

    @cached_property
    def _texts(self) -> list[tuple[str, str]]:
        return [
            (
                f" {' '.join(_words(f'{tool.server.name} {tool.listed.name}'))} ",
                tool.description.casefold(),
            )
            for tool in self._tools
        ]


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return [w.removesuffix("s") if len(w) > 3 else w for w in re.findall(r"[^\W_]+", spaced)]


class CallArguments(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class ToolCall(Tool[CallArguments]):
    """Its action is the real tool's, so the gate judges that tool and not this one."""

    name = "ToolCall"
    description = "Call a tool that ToolSearch found."
    arguments = CallArguments

    def __init__(self, tools: Sequence[McpTool]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    def prepare(self, arguments: CallArguments, caller: Caller) -> Action:
        if not (tool := self._tools.get(arguments.name)):
            raise ToolError(
                f"You have no tool named {one_line(arguments.name)}. "
                "Use the full name that ToolSearch gives."
            )
        return tool.prepare(arguments.arguments, caller)
