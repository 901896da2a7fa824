"""A reply as screen lines. It is drawn piece by piece, so a stream redraws only its last piece."""

import re
from collections.abc import Iterator
from functools import lru_cache

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.segment import Segment
from rich.style import Style
from rich.syntax import ANSI_LIGHT, ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.theme import Theme
from textual.strip import Strip

from depute.core.text import printable
from depute.tui.ink import BLANK, verbatim

LONG = 25  # lines, past which code is split at its next gap, and a list at its next item
LONGEST_PIECE = 80  # lines
LARGEST_PIECE = 30_000  # characters; a larger one is data, and is shown as it is

_STYLES = {
    "code": "cyan",
    "block_quote": "italic",
    "h1": "bold underline",
    "h2": "bold underline",
    "h3": "bold",
    "h4": "bold italic",
    "item.number": "none",
    "link": "underline",
    "link_url": "dim",
    "table.border": "dim",
    "table.header": "bold",
}
_CONSOLE = Console(
    theme=Theme({f"markdown.{name}": style for name, style in _STYLES.items()}),
    markup=False,
    emoji=False,
    highlight=False,
)
# Without HTML, so that List<String> stays on the screen.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_CODE_THEME = ANSISyntaxTheme(
    {
        token: Style(color="magenta") if style.color and "blue" in style.color.name else style
        for token, style in ANSI_LIGHT.items()  # blue is hard to read on black
    }
)


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme=_CODE_THEME, word_wrap=True, padding=(0, 0, 0, 2))


class _Heading(Heading):
    LEVEL_ALIGN = {}


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # or a long path would be cut
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        self.parsed = _PARSER.parse(text)
        self.justify, self.style, self.hyperlinks = None, "none", False
        self.code_theme = self.inline_code_theme = ""
        self.inline_code_lexer = None
        for token in (inner for block in self.parsed for inner in block.children or ()):
            if token.type == "softbreak":  # models mean their line breaks
                token.type = "hardbreak"


def markdown(text: str, width: int) -> list[Strip]:
    lines: list[Strip] = []
    pieces = list(_pieces(printable(text)))
    for at, (piece, after_gap) in enumerate(pieces, 1):
        draw = _drawn if at == len(pieces) else _settled  # the last may still be growing
        lines += [BLANK] * (after_gap and bool(lines))
        lines += draw(piece, max(width, 8))
    return lines


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Parts that read the same alone, each with whether a blank line comes before it."""
    piece: list[str] = []
    opening = fence = ""
    after_gap = True
    for line in text.strip("\n").split("\n"):
        gap = bool(piece and line[:1].strip() and not piece[-1].strip())
        closes = bool(fence and re.fullmatch(rf" {{0,3}}{fence}+\s*", line))
        if not fence and (gap or (len(piece) > LONG and re.match(r"([-*]|\d+\.) ", line))):
            yield "\n".join(piece), after_gap
            piece, after_gap = [], gap
        elif fence and not closes and len(piece) > (LONG if gap else LONGEST_PIECE):
            yield "\n".join([*piece, fence]), after_gap
            piece, after_gap = [opening], False
        piece.append(line)
        if closes:
            fence = ""
        elif not fence and (found := re.match(r"(`{3,})[^`]*$|(~{3,})", line)):
            opening, fence = line, found[1] or found[2]
    yield "\n".join(piece), after_gap


def _drawn(piece: str, width: int) -> list[Strip]:
    if len(piece) > LARGEST_PIECE:
        return verbatim(piece, width)
    options = _CONSOLE.options.update(width=width, height=None)
    lines = [
        # An entity such as &#x202e; becomes a character only now.
        Strip([Segment(printable(text), style or Style.null()) for text, style, _ in line])
        for line in _CONSOLE.render_lines(_Markdown(piece), options, pad=False)
    ]
    written = [at for at, line in enumerate(lines) if line.text.strip()]
    if not written:  # such as the definition of a link
        return verbatim(piece, width) if piece.strip("`~ \n") and piece[0] not in "`~" else []
    return lines[written[0] : written[-1] + 1 + piece.endswith(("\n\n```", "\n\n~~~"))]


_settled = lru_cache(1024)(_drawn)
