"""A model's Markdown as HTML that runs nothing and loads nothing."""

from markdown_it import MarkdownIt


class _Safe(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


_markdown = _Safe("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")


def render(text: str) -> str:
    """Raw HTML stays text, and an image becomes a link."""
    tokens = _markdown.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment, which the content policy bars
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
    return str(_markdown.renderer.render(tokens, _markdown.options, {}))
