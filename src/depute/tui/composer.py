"""Where the user types."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress

from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.binding import Binding
from textual.keys import Keys
from textual.widgets import TextArea

from depute.core.text import count, printable
from depute.sdk.attachments import SUFFIXES, mention

PASTE_LINES, PASTE_CHARACTERS = 8, 1500  # a longer paste is shown as a label
_NEW_LINE = ("ctrl+j", "shift+enter", "alt+enter", "ctrl+enter")
_ACTIONS = {
    "alt+left": "cursor_word_left",
    "alt+right": "cursor_word_right",
    "alt+d": "delete_word_right",
    **{binding.key: binding.action for binding in Binding.make_bindings(TextArea.BINDINGS)},
}
# Textual reads the usual Alt+Enter as Enter, which would send half a message.
ANSI_SEQUENCES_KEYS["\x1b\r"] = (Keys.ControlJ,)  # type: ignore[index]


def _plain(text: str) -> str:
    """A TextArea writes what it holds to the terminal as it is."""
    return printable(re.sub(r"\r\n?", "\n", text))


class Editor(TextArea):
    """`intercept` sees each key first, and says whether it took it."""

    DEFAULT_CSS = """
    Editor, Editor:focus {
        height: auto; border: none; padding: 0; background: ansi_default; color: ansi_default;
        scrollbar-size: 0 0;
    }
    Editor .text-area--cursor, Editor .text-area--selection {
        color: ansi_default !important; background: ansi_default !important;
        text-style: reverse !important;
    }
    Editor .text-area--matching-bracket { background: ansi_default; }
    Editor .text-area--placeholder { color: ansi_default; text-style: dim; }
    """

    def __init__(self, intercept: Callable[[events.Key], bool], text: str = "") -> None:
        super().__init__(_plain(text), highlight_cursor_line=False)
        self._intercept = intercept
        self.cursor_blink = False

    async def on_key(self, event: events.Key) -> None:
        if self._intercept(event):
            pass
        elif event.key in _NEW_LINE:
            self.put("\n")
        elif action := _ACTIONS.get(event.key):
            # As a binding it would run later, behind letters that were typed after it.
            await self.run_action(action)
        else:
            return
        event.stop()
        event.prevent_default()

    def on_text_area_changed(self) -> None:
        self.scroll_cursor_visible()  # the edit tried before it knew of a new line

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self.put(self.pasted(_plain(event.text)))

    def pasted(self, text: str) -> str:
        return text

    def put(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)


class Composer(Editor):
    """The input of the conversation, with its history."""

    def __init__(self, intercept: Callable[[events.Key], bool]) -> None:
        super().__init__(intercept)
        self.past: list[str] = []  # oldest first
        self._back = 0  # how far up the history the text is from
        self._draft = ""  # what was here before going up
        self._pastes: dict[str, str] = {}  # by label

    @property
    def message(self) -> str:
        """The text, with each paste in place of its label."""
        return re.sub(r"\[Paste \d+: [^]]*\]", lambda m: self._pastes.get(m[0], m[0]), self.text)

    @property
    def recalled(self) -> bool:
        return bool(self._back) and self.message == _plain(self.past[-self._back])

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def pasted(self, text: str) -> str:
        lines = text.rstrip("\n").count("\n") + 1
        if lines > PASTE_LINES or len(text) > PASTE_CHARACTERS:
            size = count(lines, "line") if lines > 1 else count(len(text), "character")
            self._pastes[label := f"[Paste {len(self._pastes) + 1}: {size}]"] = text
            return label
        with suppress(ValueError):  # a file that is dropped on a terminal comes as its path
            [path] = shlex.split(text)
            if path.lower().endswith(SUFFIXES) and os.path.isabs(path) and os.path.isfile(path):
                return f"{mention(path)} "
        return text

    def show(self, text: str) -> None:
        text = _plain(text)
        self.load_text(text if len(text) <= PASTE_CHARACTERS else self.pasted(text))
        self.move_cursor(self.document.end)

    def take(self) -> str:
        """Empty it. The text stays in the history."""
        message, self._back = self.message, 0
        if message.strip() and self.past[-1:] != [message]:
            self.past.append(message)
        self.load_text("")
        return message

    def give_back(self, message: str) -> None:
        self.show(f"{message}\n{self.message}" if self.text else message)

    def replace_before_cursor(self, length: int, text: str) -> None:
        row, column = self.cursor_location
        self.replace(text, (row, column - length), (row, column), maintain_selection_offset=False)

    def recall(self, up: bool) -> bool:
        """Step through the history, if the cursor is at the edge of the text."""
        navigator, cursor = self.navigator, self.cursor_location
        at_edge = navigator.is_first_wrapped_line if up else navigator.is_last_wrapped_line
        back = self._back + (1 if up else -1)
        if not (at_edge(cursor) and 0 <= back <= len(self.past)):
            return False
        if not self._back:
            self._draft = self.message
        self._back = back
        self.show(self.past[-back] if back else self._draft)
        return True
