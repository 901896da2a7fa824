"""A response's body as text that is worth a model's tokens."""

import re
import time
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

# Seconds of CPU. Conversion is quadratic on some pages, and its thread cannot be cancelled.
MAX_CONVERSION = 3.0
_NO_CONTENT = ("script", "style", "template", "svg", "iframe", "title")

# Advice to programmers about what a server sent, which would be printed over the terminal UI.
warnings.filterwarnings("ignore", category=UnusualUsageWarning, module=__name__)


def to_text(body: bytes, media_type: str, charset: str | None, url: str) -> str | None:
    """None for a body that is not text."""
    if media_type in ("text/html", "application/xhtml+xml"):
        return _markdown(BeautifulSoup(body, "lxml", from_encoding=charset), url)
    try:
        text = body.decode(charset or "utf-8-sig", "replace")
    except LookupError:
        text = body.decode(errors="replace")
    return None if "\0" in text[:8_000] or media_type == "application/pdf" else text


def _markdown(page: BeautifulSoup, url: str) -> str:
    if base := page.find("base", href=True):
        url = _absolute(url, base["href"]) or url
    try:
        text = _Converter(url).convert_soup(page)
    except (RecursionError, TimeoutError):
        text = page.get_text("\n")
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    title = page.title.get_text(strip=True) if page.title else ""
    return text if title in text[:2_000] else f"# {title}\n\n{text}"


class _Converter(MarkdownConverter):
    def __init__(self, url: str) -> None:
        super().__init__(
            heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False
        )
        self._url = url
        self._deadline = time.thread_time() + MAX_CONVERSION

    def process_tag(self, node: Tag, parent_tags: Any = None) -> str:
        if time.thread_time() > self._deadline:
            raise TimeoutError
        if node.name in _NO_CONTENT:
            return ""
        for attribute in ("href", "src", "poster"):
            if target := node.get(attribute):
                node[attribute] = _absolute(self._url, target)
        return super().process_tag(node, parent_tags)  # type: ignore[misc,no-any-return]


def _absolute(base: str, target: object) -> str:
    """Empty for what cannot be followed, such as a script or an inline image."""
    with suppress(ValueError):
        if (url := urljoin(base, str(target))).startswith(("http:", "https:", "mailto:")):
            return url
    return ""
