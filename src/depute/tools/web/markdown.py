"""A response's body as text that is worth a model's tokens."""

import re
from contextlib import suppress
from urllib.parse import urljoin

_NO_CONTENT = ["script", "style", "template", "svg", "iframe", "title"]


def to_text(body: bytes, media_type: str, charset: str | None, url: str) -> str | None:
    """None for a body that is not text."""
    if media_type in ("text/html", "application/xhtml+xml"):
        return _markdown(body, charset, url)
    try:
        text = body.decode(charset or "utf-8-sig", "replace")
    except LookupError:
        text = body.decode(errors="replace")
    return None if "\0" in text[:8_000] or media_type == "application/pdf" else text


def _markdown(html: bytes, charset: str | None, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "lxml", from_encoding=charset)
    title = page.title.get_text(strip=True) if page.title else ""
    for tag in page.find_all(_NO_CONTENT):
        tag.extract()
    base = marker["href"] if (marker := page.find("base", href=True)) else ""
    for tag in page.find_all(["a", "img"]):
        attribute = "href" if tag.name == "a" else "src"
        if target := str(tag.attrs.pop(attribute, "")):
            with suppress(ValueError):
                target = urljoin(urljoin(url, str(base)), target)
                if target.startswith(("http:", "https:", "mailto:")):
                    tag[attribute] = target
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False
    )
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # hundreds of unclosed tags
        text = page.get_text("\n")
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    return text if title in text[:2_000] else f"# {title}\n\n{text}"
