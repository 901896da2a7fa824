"""What a server's answer becomes for the model."""

import base64

import msgspec
from mcp import types

from depute.core.messages import MAX_IMAGE, Image, image_type
from depute.core.text import clip
from depute.core.tool import Outcome

MAX_RESULT = 30_000  # characters
MAX_IMAGES = 4


def outcome_of(result: types.CallToolResult, sees_images: bool) -> Outcome:
    parts: list[str] = []
    images: list[Image] = []
    for block in result.content:
        if not isinstance(block, types.ImageContent):
            parts.append(_text_of(block))
        elif not sees_images:
            parts.append("[An image, which this model cannot see.]")
        elif len(images) < MAX_IMAGES and (image := _image(block.data)):
            images.append(image)
        else:
            parts.append("[An image was left out: too many, too large or in another format.]")
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(msgspec.json.encode(result.structured_content).decode())
    text = "\n".join(parts) or ("The result is an image." if images else "The result is empty.")
    return Outcome(
        clip(text, MAX_RESULT, "ask for less"),
        is_error=bool(result.is_error),
        images=tuple(images),
        untrusted=True,
    )


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".strip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{resource.uri}\n{resource.text}"
        case types.EmbeddedResource():
            return f"[Binary content of {block.resource.uri} was left out.]"
    return f"[Content of type {block.type} was left out.]"


def _image(encoded: str) -> Image | None:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    media_type = image_type(data)
    return Image(media_type, data) if media_type and len(data) <= MAX_IMAGE else None
