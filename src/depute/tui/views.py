"""Widgets that draw only the lines in view, and repaint only those that differ."""

from collections.abc import Callable, Sequence

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from depute.tui import ink
from depute.tui.blocks import Block, Call, Look, laid_out

WHEEL = 3  # lines
_REVERSE = Style(reverse=True)


class Lines(Widget):
    """Shows what `paint(width)` gives. With `height: auto` it is as tall as that."""

    DEFAULT_CSS = "Lines { height: auto; }"

    def __init__(self, paint: Callable[[int], list[Strip]], id: str | None = None) -> None:
        super().__init__(id=id)
        self._paint = paint
        self.shown: list[Strip] = []
        self._width = 0

    def update(self) -> None:
        if not self._width:
            return
        old, self.shown = self.shown, self._paint(self._width)
        if len(old) != len(self.shown):
            height = self.styles.height
            self.refresh(layout=bool(height and height.is_auto))
        elif rows := [y for y, line in enumerate(self.shown) if line != old[y]]:
            self.refresh(*(Region(0, y, self._width, 1) for y in rows))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if width != self._width:
            self._width, self.shown = width, self._paint(width)
        return len(self.shown)

    def on_resize(self) -> None:
        self._width = self.size.width
        self.update()

    def render_line(self, y: int) -> Strip:
        line = self.shown[y] if y < len(self.shown) else ink.BLANK
        if (selection := self.text_selection) and (span := selection.get_span(y)):
            line = _highlighted(line, *span)
        # A selection finds its place by the offsets.
        return line.adjust_cell_length(self.size.width, Style.null()).apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        spans = ((line.text, selection.get_span(y)) for y, line in enumerate(self.shown))
        picked = [text[s[0] : s[1] if s[1] >= 0 else None].rstrip() for text, s in spans if s]
        return "\n".join(picked), "\n"


def _highlighted(line: Strip, start: int, end: int) -> Strip:
    letters = [(letter, style) for text, style, _ in line for letter in text]
    span = range(start, end if end >= 0 else len(letters))
    return Strip(
        Segment(letter, _REVERSE + style if at in span else style)
        for at, (letter, style) in enumerate(letters)
    ).simplify()


class Scroll(Lines):
    """Any number of blocks. Its place is a block and a line in it, so none above is measured."""

    DEFAULT_CSS = "Scroll { height: 1fr; }"

    def __init__(
        self,
        blocks: Callable[[], Sequence[Block]],
        fetch_diff: Callable[[Call], None],
        follow: bool = True,
        id: str | None = None,
    ) -> None:
        super().__init__(self._visible, id)
        self._source, self._fetch_diff = blocks, fetch_diff
        self._blocks: list[Block] = []  # as last laid out
        self.expanded = False
        self._place: tuple[int, int] | None = None if follow else (0, 0)  # None: at the end

    @property
    def following(self) -> bool:
        return self._place is None

    def follow(self) -> None:
        self._place = None
        self.update()

    def go(self, key: str) -> bool:
        """Scroll as a key asks. False if it asks nothing of the kind."""
        page = max(1, self.size.height - 2)
        if step := {"up": -1, "down": 1, "pageup": -page, "pagedown": page}.get(key):
            self._move(step)
        elif key in ("home", "end"):
            self._place = (0, 0) if key == "home" else None
            self._move(0)
        else:
            return False
        return True

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._move(-WHEEL)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._move(WHEEL)

    def _move(self, lines: int) -> None:
        end = self._end()
        place = self._shifted(self._place or end, lines)
        self._place = place if place < end else None
        self.screen.clear_selection()
        self.update()

    def _lay_out(self) -> None:
        """A reader who has scrolled up stays at the same block, as others come, go or move."""
        old, self._blocks = self._blocks, laid_out(self._source(), self.expanded)
        if not self._place or not (near := old[(at := self._place[0]) : at + 2]):
            return
        if self._blocks[at : at + 1] != near[:1]:
            now = {block: index for index, block in enumerate(self._blocks)}
            earlier = next((now[block] for block in reversed(old[:at]) if block in now), 0)
            at = min((now[block] for block in near if block in now), default=earlier)
            self._place = at, self._place[1] * (now.get(near[0]) == at)

    def _lines_of(self, at: int) -> list[Strip]:
        blocks = self._blocks
        lines = blocks[at].lines(Look(self._width, self.expanded, self._fetch_diff))
        joined = not at or "" != blocks[at].group == blocks[at - 1].group
        return lines if joined or not lines else [ink.BLANK, *lines]

    def _shifted(self, place: tuple[int, int], lines: int) -> tuple[int, int]:
        at, line, total = place[0], place[1] + lines, len(self._blocks)
        at = min(at, total)
        while line < 0 < at:
            at -= 1
            line += len(self._lines_of(at))
        while at < total and line >= (height := len(self._lines_of(at))):
            at, line = at + 1, line - height
        return at, max(line, 0)

    def _end(self) -> tuple[int, int]:
        return self._shifted((len(self._blocks), 0), -self.size.height)

    def _visible(self, width: int) -> list[Strip]:
        self._lay_out()
        height, total = self.size.height, len(self._blocks)
        at, skip = self._shifted(self._place, 0) if self._place else self._end()
        lines: list[Strip] = []
        while at < total and len(lines) <= height:
            lines += self._lines_of(at)[skip : skip + height + 1]
            at, skip = at + 1, 0
        if len(lines) > height > 1:
            lines[height - 1] = ink.row(width, right=[(" ↓ more below (PgDn) ", "reverse")])
        return (lines + [ink.BLANK] * height)[:height]
