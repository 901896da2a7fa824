"""Between the protocol's content and depute's: prompts, servers and the look of a call."""

import base64
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from acp import schema

from depute.core.errors import UsageError
from depute.core.messages import Image, ToolCall
from depute.core.text import clip, one_line

MAX_SHOWN = 20_000  # characters of a result

KINDS: dict[str, Any] = {
    "Read": "read",
    "Grep": "search",
    "Glob": "search",
    "Edit": "edit",
    "Write": "edit",
    "Move": "move",
    "Delete": "delete",
    "Bash": "execute",
    "WebFetch": "fetch",
    "WebSearch": "fetch",
    "TodoWrite": "think",
}


def message_of(blocks: Sequence[Any]) -> tuple[str, list[Image]]:
    """A linked file stays a name, so that the agent reads it through the gate."""
    words, attached, images = [], [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(f" {_name(block.uri)} ")
            case schema.ImageContentBlock():
                images.append(_image(block.mime_type, block.data))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as it):
                words.append(f" {(name := _name(it.uri))} ")
                attached.append(f'<attached from="{name}">\n{it.text}\n</attached>')
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as it):
                images.append(_image(it.mime_type or "", it.blob))
            case _:
                raise UsageError("A prompt can hold text, files and images, but no audio.")
    text = "".join(words).strip() or ("See the image." if images else "")
    return "\n\n".join([text, *attached]), images


def _name(uri: str) -> str:
    if not uri.startswith("file:"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _image(kind: str, data: str) -> Image:
    if kind not in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        raise UsageError(f"An attachment must be text, PNG, JPEG, GIF or WebP, not {kind[:50]!r}.")
    try:
        return Image(kind, base64.b64decode(data))
    except ValueError:
        raise UsageError("An image's data is not base64.") from None


def servers_of(servers: Sequence[Any]) -> dict[str, Any]:
    """The editor's MCP servers, shaped like [mcp] in config.toml."""
    table: dict[str, Any] = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            env = {variable.name: variable.value for variable in server.env}
            table[server.name] = {"command": server.command, "args": server.args, "env": env}
        elif isinstance(server, schema.HttpMcpServer):
            headers = {header.name: header.value for header in server.headers}
            table[server.name] = {"url": server.url, "headers": headers}
        else:
            raise UsageError(f"The MCP server {server.name} must use stdio or HTTP.")
    return table


def text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=words)


def verbatim(words: str, limit: int | None = MAX_SHOWN) -> list[Any]:
    """Editors render Markdown, and a tool's text must not bring links or images with it."""
    words = clip(words, limit) if limit else words
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    return [
        schema.ContentToolCallContent(type="content", content=text(f"{fence}\n{words}\n{fence}"))
    ]


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments, type=dict)
    except (ValueError, RecursionError):
        return {}


def announced(call_id: str, call: ToolCall, workspace: str) -> schema.ToolCallStart:
    arguments = arguments_of(call)
    start = schema.ToolCallStart(
        session_update="tool_call",
        tool_call_id=call_id,
        title=one_line(call.name),
        kind=KINDS.get(call.name, "other"),
        status="pending",
        raw_input=arguments,
    )
    if isinstance(path := arguments.get("file_path"), str):
        start.locations = [schema.ToolCallLocation(path=(path := os.path.join(workspace, path)))]
        old, new = (
            arguments.get("old_string"),
            arguments.get("new_string", arguments.get("content")),
        )
        if start.kind == "edit" and isinstance(new, str) and isinstance(old, str | None):
            diff = schema.FileEditToolCallContent(
                type="diff", path=path, old_text=old, new_text=new
            )
            start.content = [diff]
    return start
