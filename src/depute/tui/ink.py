"""Text into screen lines. Nothing here reads markup, and no control character gets through.

Only the terminal's own colours are used, on its own background, so every theme suits.
"""

import re
import time
from collections.abc import Iterable, Sequence
from functools import cache

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from depute.core.text import clipped, count, printable

Part = tuple[str, str]  # text, and its style

ACCENT, GOOD, BAD, DOUBT, DIM, BOLD = "cyan", "green", "bold red", "bold yellow", "dim", "bold"
FRAME = 0.1  # seconds
BLANK = Strip([], 0)
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


@cache
def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, color_system="standard")


def frame() -> int:
    return int(time.time() / FRAME)


def spinner() -> str:
    return _SPINNER[frame() % len(_SPINNER)]


def cut(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def padded(text: str, width: int) -> str:
    return set_cell_size(cut(text, width), width)


def row(width: int, *parts: Part, right: Sequence[Part] = ()) -> Strip:
    """One line. `parts` are cut to leave room for `right`."""
    ending = _segments(right, width)
    room = width - sum(segment.cell_length for segment in ending)
    start = _segments(parts, room - 2 * bool(ending))
    gap = room - sum(segment.cell_length for segment in start)
    return Strip([*start, Segment(" " * gap, Style.null()), *ending], width)


def _segments(parts: Iterable[Part], room: int) -> list[Segment]:
    segments = []
    for text, style in parts:
        if not text.isprintable():
            text = re.sub(r"\s+", " ", printable(text[: room * 8]))
        segments.append(segment := Segment(cut(text, room), Style.parse(style)))
        if (room := room - segment.cell_length) <= 0:
            break
    return segments


def behind(lines: Iterable[Strip], first: Part, rest: Part | None = None) -> list[Strip]:
    """Lines with a margin: `first` before the first, and `rest` or spaces before the others."""
    texts = first, rest or (" " * cell_len(first[0]), "")
    margins = [Segment(text, Style.parse(style)) for text, style in texts]
    return [Strip([margins[at > 0], *line]) for at, line in enumerate(lines)]


def prose(text: str, width: int, style: str = "", margin: Part = ("", "")) -> list[Strip]:
    """Wrapped between words."""
    room, pen = max(width - cell_len(margin[0]), 4), Style.parse(style)
    lines = Text(printable(text)).wrap(console(), room, tab_size=4)
    return behind((Strip([Segment(line.plain, pen)]) for line in lines), margin)


def verbatim(text: str, width: int, style: str = "") -> list[Strip]:
    """Wrapped at the edge, with every space kept."""
    pen = Style.parse(style)
    return [
        Strip([Segment(piece, pen)])
        for line in printable(text).expandtabs(4).split("\n")
        for piece in ([line] if cell_len(line) <= width else chop_cells(line, max(width, 4)))
    ]


def diff(patch: str, width: int, names: bool = True) -> list[Strip]:
    """A unified diff, with line numbers, and with `names` each file under its own."""
    lines: list[Strip] = []
    old = new = old_left = new_left = 0
    adrift = False  # in a hunk whose start was cut, so that its numbers are unknown
    for text in patch.removesuffix("\n").split("\n"):
        sign = text[:1]
        if (adrift or old_left or new_left) and sign in ("+", "-", " "):
            style = {"+": GOOD, "-": "red", " ": ""}[sign]
            body = behind(verbatim(text[1:], width - 7, style), (f"{sign} ", style))
            number = "" if adrift else old if sign == "-" else new
            lines += behind(body, (f"{number:>4} ", DIM))
            if sign != "+":
                old, old_left = old + 1, old_left - 1
            if sign != "-":
                new, new_left = new + 1, new_left - 1
        elif hunk := re.match(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", text):
            if old or new:
                lines += verbatim("   ⋮", width, DIM)
            old, old_left, new, new_left = (int(group or 1) for group in hunk.groups())
            adrift = False
        elif clipped(text):
            lines += verbatim(text, width, f"reverse {BAD}")
            adrift = True
        elif header := re.match(r'diff --git "?a/(.*?)"? "?b/', text):
            old = new = old_left = new_left = 0
            adrift = False
            if names:
                lines += [BLANK] * bool(lines) + verbatim(header[1], width, BOLD)
        elif header := re.match(r"(new|deleted) file mode 100644$", text):
            lines += verbatim(f"{header[1]} file", width, DIM)
        elif adrift or not text.startswith(("--- ", "+++ ", "index ")):
            lines += verbatim(text, width, DIM)
    return lines


def shortened(lines: list[Strip], most: int, width: int, hint: str = "") -> list[Strip]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], row(width, (f"… {count(len(lines) - most, 'more line')}{hint}", DIM))]


def key_hints(keys: Iterable[tuple[str, str]], width: int) -> list[Strip]:
    """`y yes  n no`, on as many lines as it takes."""
    lines: list[list[Part]] = [[]]
    for key, meaning in keys:
        if sum(cell_len(text) for text, _ in lines[-1]) + len(key) + 1 + len(meaning) > width:
            lines.append([])
        lines[-1] += [(key, f"bold {ACCENT}"), (f" {meaning}", DIM), ("  ", "")]
    return [row(width, *line[:-1]) for line in lines]
