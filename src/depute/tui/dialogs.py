"""Three kinds of dialog: a menu, a page and a question. Esc closes each, with the answer None."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from rich.cells import cell_len
from rich.style import Style
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widget import Widget

from depute.core.text import one_line
from depute.tui import ink
from depute.tui.blocks import Block, Call
from depute.tui.composer import Editor
from depute.tui.ink import ACCENT, BOLD, DIM
from depute.tui.views import Lines, Scroll

R = TypeVar("R")
T = TypeVar("T")

Keys = Mapping[str, str]  # what each key does
_KEY_NAMES = {"shift+up": "⇧↑", "shift+down": "⇧↓", "escape": "Esc"}


class Dialog(ModalScreen[R | None]):
    DEFAULT_CSS = """
    Dialog { align: left bottom; background: transparent; }
    Dialog > Vertical {
        width: 100%; height: auto; min-height: 6; max-height: 100%; padding: 0 1;
        background: ansi_default;
        border: round ansi_cyan; border-title-color: ansi_default; border-title-style: bold;
        border-subtitle-color: ansi_yellow; border-subtitle-style: bold;
    }
    Dialog.tall > Vertical { height: 100%; }
    Dialog #keys { margin-top: 1; }
    Question #keys { margin-top: 0; }
    """

    def __init__(self, title: str, keys: Keys, about: str = "", problem: str = "") -> None:
        super().__init__()
        self.keys, self.about, self.problem = keys, about, problem
        self.frame = Vertical()
        self.frame.border_title = Content(one_line(title, 100))

    def body(self) -> Widget:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with self.frame:
            yield Lines(self._heading)
            yield self.body()
            yield Lines(self._hints, id="keys")

    def tick(self, alert: str = "") -> None:
        if (self.frame.border_subtitle or "") != alert:
            self.frame.border_subtitle = alert
        for lines in self.query(Lines):
            lines.update()

    def close(self, answer: R | None) -> None:
        if self.is_active:  # a second key may come before the first has closed it
            self.dismiss(answer)

    def press(self, key: str) -> None:
        """Any key but Esc."""

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape":
            self.close(None)
        else:
            self.press(event.key)
            self.tick(self.frame.border_subtitle or "")

    def _heading(self, width: int) -> list[Strip]:
        lines = ink.prose(self.about, width) if self.about else []
        if self.problem:
            lines += ink.shortened(
                ink.prose(self.problem, width, "yellow", ("! ", "yellow")), 8, 40
            )
        return [*lines, ink.BLANK] if lines else []

    def _hints(self, width: int) -> list[Strip]:
        keys = {**self.keys, "escape": self.keys.get("escape", "close")}
        return ink.key_hints([(_key_name(key), meaning) for key, meaning in keys.items()], width)


def _key_name(key: str) -> str:
    return _KEY_NAMES.get(key) or (key if len(key) == 1 else key.title())


class Menu(Dialog[tuple[str, T]], Generic[T]):
    """Gives the key that was pressed and the item under the cursor. Its items may be live."""

    def __init__(
        self,
        title: str,
        items: Callable[[], Sequence[T]],
        draw: Callable[[T, int], Strip],
        keys: Keys | Callable[[T], Keys] | None = None,
        *,
        at: int = 0,
        about: str = "",
        problem: str = "",
        details: Callable[[T], str] | None = None,
    ) -> None:
        super().__init__(title, {}, about, problem)
        self._items, self._draw, self._details = items, draw, details
        self._keys = keys or {"enter": "choose"}
        self.at, self._top, self._height = at, max(0, at - 3), 1
        self._current: T | None = None

    def body(self) -> Widget:
        return Lines(self._rows, id="rows")

    def press(self, key: str) -> None:
        last, page = len(self._items()) - 1, self._height
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "home": -last, "end": last}
        if key in self.keys and self._current is not None:
            self.close((key, self._current))
        elif key in steps:
            at = self.at + steps[key]
            self.at = at % (last + 1) if key in ("up", "down") and last >= 0 else at
            self._current = None

    def on_mouse_scroll_up(self) -> None:
        self.press("up" if self.at else "")

    def on_mouse_scroll_down(self) -> None:
        self.press("down" if self.at < len(self._items()) - 1 else "")

    def on_click(self, event: events.Click) -> None:
        rows = self.query_one("#rows")
        if event.widget is rows and 0 <= (y := event.screen_y - rows.region.y) < self._height:
            again = self._top + y == self.at
            self.at, self._current = self._top + y, None
            self.tick()
            self.press("enter" if again else "")

    def _rows(self, width: int) -> list[Strip]:
        if not (items := self._items()):
            return [ink.row(width, ("Nothing here yet.", DIM))]
        if self._current in items:  # rows may have come or gone above the cursor
            self.at = items.index(self._current)
        self.at = max(0, min(self.at, len(items) - 1))
        self._current = current = items[self.at]
        self.keys = self._keys(current) if callable(self._keys) else self._keys
        below: list[Strip] = []
        if self._details:
            details = ink.prose(self._details(current)[:2000], width, DIM)
            below = [ink.BLANK, *details, ink.BLANK, ink.BLANK][:4]
        taken = 4 + len(self._heading(width)) + len(self._hints(width)) + len(below)
        self._height = height = max(1, min(len(items), self.app.size.height - taken))
        self._top = max(min(self._top, self.at, len(items) - height), self.at - height + 1)
        lines = []
        for at in range(self._top, self._top + height):
            line = self._draw(items[at], width - 2)
            if at == self.at:
                line = line.apply_style(Style(bold=True))
            lines += ink.behind([line], ("❯ " if at == self.at else "  ", f"bold {ACCENT}"))
        if len(items) > height:
            lines.append(ink.row(width, right=[(f"{self.at + 1:,} of {len(items):,}", DIM)]))
        return lines + below


def choice(
    title: str, options: Mapping[str, str], about: str = "", problem: str = "", at: str = ""
) -> Menu[str]:
    """A menu of names, each with a few words. The cursor starts on `at`."""
    names, widest = list(options), max(map(cell_len, options))

    def draw(name: str, width: int) -> Strip:
        column = min(widest, width * 2 // 3)
        return ink.row(width, (ink.padded(name, column), ""), (f"  {options[name]}", DIM))

    start = names.index(at) if at in options else 0
    return Menu(title, lambda: names, draw, at=start, about=about, problem=problem)


class Page(Dialog[str]):
    """Blocks to read. Gives the key that was pressed."""

    def __init__(
        self,
        title: str,
        blocks: Sequence[Block],
        keys: Keys | Callable[[], Keys] | None = None,
        *,
        problem: str = "",
        follow: bool = False,
        fetch_diff: Callable[[Call], None] = lambda call: None,
    ) -> None:
        super().__init__(title, {}, problem=problem)
        self._keys = keys or {}
        self.view = Scroll(lambda: blocks, fetch_diff, follow)
        self.add_class("tall")

    def body(self) -> Widget:
        return self.view

    def _hints(self, width: int) -> list[Strip]:
        self.keys = self._keys() if callable(self._keys) else self._keys
        return super()._hints(width)

    def press(self, key: str) -> None:
        if key == "ctrl+o":
            self.view.expanded = not self.view.expanded
        elif key in self.keys:
            self.close(key)
        else:
            self.view.go(key)


class Confirm(Dialog[bool]):
    def __init__(self, title: str, question: str, yes: str) -> None:
        super().__init__(title, {"y": yes, "n": "no"})
        self._question = question

    def body(self) -> Widget:
        return Lines(lambda width: ink.prose(self._question, width, BOLD))

    def press(self, key: str) -> None:
        if key in self.keys:
            self.close(key == "y")


class Question(Dialog[str]):
    """Gives the text that was typed. In a `document`, Enter starts a new line."""

    DEFAULT_CSS = """
    Question Editor, Question Editor:focus {
        max-height: 50vh; border: round ansi_bright_black; padding: 0 1;
    }
    Question.tall Editor, Question.tall Editor:focus { height: 1fr; max-height: 100%; }
    """
    AUTO_FOCUS = "Editor"

    def __init__(
        self, title: str, about: str, text: str = "", problem: str = "", document: bool = False
    ) -> None:
        keys = {"ctrl+s": "save"} if document else {"enter": "go on"}
        super().__init__(title, keys | {"escape": "cancel"}, about, problem)
        self._editor = Editor(self._intercept, text)
        self.set_class(document, "tall")

    def body(self) -> Widget:
        return self._editor

    def on_mount(self) -> None:
        if "enter" in self.keys:
            self._editor.move_cursor(self._editor.document.end)

    def _intercept(self, event: events.Key) -> bool:
        if event.key == "escape":
            self.close(None)
        elif event.key in self.keys and self._editor.text.strip():
            self.close(self._editor.text)
        return event.key in self.keys
