"""The things that a conversation shows, one below the other."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from textual.strip import Strip

from depute.core.errors import ToolError
from depute.core.text import clip, count
from depute.core.tool import Change, Outcome
from depute.tools.todo import TodoWrite
from depute.tui import ink
from depute.tui.ink import ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, Part

BRIEF, DIFF, FULL = 3, 16, 200  # lines shown of a result, of a diff, and of either when expanded
KEPT = 20_000  # characters of a result
MORE = " (Ctrl+O)"


class Look(Struct, frozen=True):
    width: int
    expanded: bool
    fetch_diff: Callable[["Call"], None]


class Block:
    """It is drawn when it comes into view, and again only once it has changed."""

    group = ""  # no blank line comes between two blocks of one group
    live = False  # it changes with the clock
    _drawn: tuple[object, list[Strip]] | None = None

    def draw(self, look: Look) -> list[Strip]:
        raise NotImplementedError

    def lines(self, look: Look) -> list[Strip]:
        occasion = look, self.live and ink.frame()
        if not self._drawn or self._drawn[0] != occasion:
            self._drawn = occasion, self.draw(look)
        return self._drawn[1]

    def changed(self) -> None:
        self._drawn = None

    def expansion(self) -> Sequence["Block"]:
        """What follows it when expanded: so many blocks that only those in view can be drawn."""
        return ()


class Indented(Block):
    def __init__(self, inner: Block) -> None:
        self._inner, self.group = inner, inner.group

    def lines(self, look: Look) -> list[Strip]:
        return ink.behind(self._inner.lines(replace(look, width=look.width - 2)), ("  ", ""))


def laid_out(blocks: Sequence[Block], expanded: bool) -> list[Block]:
    if not expanded:
        return list(blocks)
    return [each for block in blocks for each in (block, *block.expansion())]


class Drawn(Block):
    """Whatever a function draws for a width."""

    def __init__(self, draw: Callable[[int], list[Strip]]) -> None:
        self._draw = draw

    def draw(self, look: Look) -> list[Strip]:
        return self._draw(look.width)


class Note(Block):
    def __init__(self, text: str, style: str = DIM, mark: str = "") -> None:
        self.text, self._style, self._mark = text, style, mark

    def draw(self, look: Look) -> list[Strip]:
        margin = (f"{self._mark} " if self._mark else ""), self._style
        return ink.prose(clip(self.text, KEPT), look.width, self._style, margin)


def warning(text: str) -> Note:
    return Note(text, "yellow", "!")


def failure(text: str) -> Note:
    return Note(text, "red", "✗")


class Said(Block):
    """A message to the agent."""

    def __init__(self, text: str, images: int = 0, waiting: bool = False) -> None:
        self.text, self._images, self.waiting = text, images, waiting

    def draw(self, look: Look) -> list[Strip]:
        text = clip(self.text.strip("\n"), KEPT * (5 if look.expanded else 1))
        lines = ink.prose(text, look.width - 2, BOLD)
        if not look.expanded:
            lines = ink.shortened(lines, 12, look.width - 2, MORE)
        notes = [f"with {count(self._images, 'image')}"] * bool(self._images)
        notes += ["the agent reads this at its next step"] * self.waiting
        lines += [ink.row(look.width - 2, (note, DIM)) for note in notes]
        bar = "┃ ", ACCENT
        return ink.behind(lines, bar, bar)


class Answer(Block):
    def __init__(self) -> None:
        self.text = self.thinking = ""

    def draw(self, look: Look) -> list[Strip]:
        lines = []
        if (thinking := self.thinking.strip()) and look.expanded:
            lines = [*ink.prose(clip(thinking, KEPT), look.width, "dim italic", ("∴ ", DIM))]
            lines += [ink.BLANK] * bool(self.text)
        elif thinking and not self.text:
            latest = thinking[-2000:].rpartition("\n")[2]
            lines = [ink.row(look.width, (f"∴ {latest}", "dim italic"))]
        if self.text.strip():
            from depute.tui.markdown import markdown

            lines += ink.behind(markdown(self.text, look.width - 2), ("● ", ""))
        return lines


class Call(Block):
    group = "calls"

    def __init__(self, tool: str, summary: str, arguments: str = "") -> None:
        self.tool, self.summary = tool, summary
        self._arguments = arguments if tool == "TodoWrite" else ""
        self.live = True
        self.failed = self.denied = False
        self.result = ""
        self.changes: tuple[Change, ...] = ()
        self.patch: str | None = None  # fetched when it first comes into view

    def finish(self, outcome: Outcome, whole: bool) -> None:
        command = outcome.command
        self.live, self.denied = False, outcome.denied
        self.failed = outcome.is_error or bool(command and command.exit_code)
        if whole or self.failed:
            self.result, self.changes = clip(outcome.text, KEPT if whole else 400), outcome.changes
        self.changed()

    def stop(self) -> None:
        if self.live:
            self.finish(Outcome("Stopped.", is_error=True), False)

    def heading(self) -> list[Part]:
        mark = ("!", DOUBT) if self.denied else ("✗", BAD) if self.failed else ("·", GOOD)
        if self.live:
            mark = ink.spinner(), ACCENT
        return [mark, (f" {self.tool} ", BOLD), (self.summary[:2000], "")]

    def draw(self, look: Look) -> list[Strip]:
        width = look.width - 4
        body = self._tasks(width) or self._result(look, width)
        if self.changes and self.patch is None:
            self.patch = ""
            look.fetch_diff(self)
        if self.patch:
            names = [change.path for change in self.changes] != [self.summary]
            patch = ink.diff(clip(self.patch, KEPT * 5), width, names)
            body = [*body, ink.row(width, ("It changed:", ""))] if self.tool == "Bash" else []
            body += ink.shortened(patch, FULL if look.expanded else DIFF, width, _more(look))
        bar = "  │ ", DIM
        return [ink.row(look.width, *self.heading()), *ink.behind(body, bar, bar)]

    def _result(self, look: Look, width: int) -> list[Strip]:
        text = self.result.strip("\n")
        if not text or not (look.expanded or self.failed or self.tool == "Bash"):
            return []
        if self.failed and self.tool != "Bash":
            lines = ink.prose(text, width, "yellow" if self.denied else "red")
        else:
            lines = ink.verbatim(text, width, DIM)
        if self.tool == "Bash" and not look.expanded and len(lines) > BRIEF + 2:
            earlier = f"… {count(len(lines) - BRIEF - 1, 'earlier line')}{MORE}"
            return [ink.row(width, (earlier, DIM)), *lines[-BRIEF - 1 :]]  # the verdict is last
        return ink.shortened(lines, FULL if look.expanded else BRIEF + 1, width, _more(look))

    def _tasks(self, width: int) -> list[Strip]:
        if self.live or self.failed or not self._arguments:
            return []
        looks = {"completed": ("✓", DIM), "in_progress": ("▸", BOLD), "pending": ("○", "")}
        try:
            todos = TodoWrite().parse(self._arguments).todos
        except ToolError:  # another program's tool of that name
            return []
        return [
            ink.row(width, (f"{looks[todo.status][0]} {todo.content}", looks[todo.status][1]))
            for todo in todos
        ]


def _more(look: Look) -> str:
    return "" if look.expanded else MORE
