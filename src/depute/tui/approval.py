"""A question from the tree, above the input. It never takes a key that was meant as typing."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from textual import events
from textual.strip import Strip

from depute.core.events import Answer, ApprovalAsked
from depute.core.text import cut_warning, one_line, visible
from depute.engine.approvals import Decision
from depute.tui import ink
from depute.tui.composer import Composer
from depute.tui.ink import BAD, BOLD, DIM, DOUBT

QUIET = 1.0  # seconds without typing before a key can be an answer
GLANCE = 0.3  # seconds that a question shows first: nobody reads it faster
ALONE = 0.25  # seconds after a letter in which another one makes both the start of a word
TERMS = 3  # lines of reason and rules that stay in view while the rest scrolls

_ANSWERS: dict[str, Answer] = {"y": "once", "a": "always", "ctrl+s": "session", "n": "no"}


class Drawing(NamedTuple):
    body: list[Strip]  # it scrolls
    pinned: list[Strip]


class Asking:
    """One question, and the future that takes its answer."""

    def __init__(self, title: str, draw: Callable[[int], Drawing], keys: dict[str, str]):
        self.title, self.draw, self.keys = title, draw, keys
        self.decision: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        self.shown_at: float | None = None
        self.chosen = False  # the user turned to it with Tab
        self.top = 0
        self.width, self.drawing = 0, Drawing([], [])

    def answer(self, decision: Decision) -> None:
        if not self.decision.done():
            self.decision.set_result(decision)


class Approvals:
    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        self._held: tuple[str, asyncio.TimerHandle] | None = None  # a letter, and its answer
        self.queue: list[Asking] = []
        self._typed_at = 0.0
        self._room = 1

    async def approve(self, request: ApprovalAsked, task: str = "") -> Decision:
        who = " › ".join(one_line(name, 40) for name in (*request.ancestors, request.agent))
        keys = {"y": "yes", "a": "always", "ctrl+s": "this session", "n": "no"}
        if not request.rules:
            del keys["a"], keys["ctrl+s"]
        title = f"{who} asks to use {request.tool}" + (f" · {task}" if task else "")
        return await self._ask(Asking(title, lambda width: _request(request, width), keys))

    async def go_on(self, reason: str) -> bool:
        keys = {"y": "allow as much again", "n": "stop here"}
        title = "The budget is used up"
        asking = Asking(title, lambda width: Drawing(ink.prose(reason, width), []), keys)
        return (await self._ask(asking)).answer != "no"

    async def _ask(self, asking: Asking) -> Decision:
        self.queue.append(asking)
        try:
            return await asking.decision
        finally:
            self.queue.remove(asking)

    def typed(self) -> None:
        """Note a key or a paste that went elsewhere."""
        self._typed_at = time.monotonic()
        for asking in self.queue:
            asking.chosen = False

    def hidden(self) -> None:
        """A dialog covers the question, so it will need a fresh glance."""
        for asking in self.queue:
            asking.shown_at = None

    def listens(self, at: float | None = None) -> bool:
        """Whether a key that was pressed at this time is an answer."""
        if not self.queue or (shown_at := self.queue[0].shown_at) is None:
            return False
        ready = max(shown_at + GLANCE, self._typed_at + QUIET)
        return self.queue[0].chosen or (
            not self._composer.text and (at or time.monotonic()) > ready
        )

    def press(self, event: events.Key) -> bool:
        """Whether the key was for the question."""
        if self._held and event.is_printable and event.character:
            letter, timer = self._held
            if event.character != letter:
                timer.cancel()
                self._held = None
                self._composer.put(letter)
            return event.character == letter
        if not self.queue or (asking := self.queue[0]).shown_at is None or asking.decision.done():
            return False
        key, listens = event.key, self.listens(event.time)
        key = key.lower() if len(key) == 1 else key
        steps = {"pageup": -self._room, "pagedown": self._room}
        steps |= {"up": -1, "down": 1} if listens else {}
        if key == "tab":
            paused = event.time > max(asking.shown_at, self._typed_at) + GLANCE
            asking.chosen = paused and not asking.chosen
        elif key in steps and len(asking.drawing.body) > self._room:
            asking.top += steps[key]
        elif key == "ctrl+n":
            asking.answer(Decision("no", self._composer.take().strip()))
        elif listens and key in asking.keys and len(key) == 1 and not asking.chosen:
            self._hold(asking, event.key)
        elif listens and (key in asking.keys or key == "escape"):
            asking.answer(Decision(_ANSWERS.get(key, "no")))
        else:
            return False
        return True

    def _hold(self, asking: Asking, letter: str) -> None:
        """Or a message that starts with "also" would allow something for good."""

        def answer() -> None:
            self._held = None
            asking.answer(Decision(_ANSWERS[letter.lower()]))

        self._held = letter, asyncio.get_running_loop().call_later(ALONE, answer)

    def paint(self, width: int, height: int, waiting: int) -> list[Strip]:
        if not self.queue:
            return []
        asking, inner = self.queue[0], width - 2
        asking.shown_at = asking.shown_at or time.monotonic()
        if asking.width != inner:
            asking.width, asking.drawing = inner, asking.draw(inner)
        keys = [(key.title() if len(key) > 1 else key, does) for key, does in asking.keys.items()]
        if self._composer.text and not asking.chosen:
            keys = [("Tab", "answer it"), ("Ctrl+N", "refuse, with your text as the reason")]
        foot = ink.key_hints(keys, inner)
        if not (self.listens() or self._composer.text):
            foot = [ink.row(inner, ("…", DIM))]
        body, foot = asking.drawing.body, asking.drawing.pinned + foot
        room = max(3, height - len(foot) - 2)
        self._room = room = room - (len(body) > room)  # a line says that there is more
        asking.top = top = max(0, min(asking.top, len(body) - room))
        shown = body[top : top + room]
        if len(body) > room:
            place = f"lines {top + 1:,}-{top + room:,} of {len(body):,} · PgUp and PgDn scroll"
            shown.append(ink.row(inner, (place, DOUBT)))
        more = [(f"{waiting - 1:,} more waiting", DIM)] * (waiting > 1)
        head = ink.row(inner, (asking.title, DOUBT), right=more)
        bar = "┃ ", DOUBT
        return [ink.BLANK, *ink.behind([head, *shown, *foot], bar, bar)]


def _request(request: ApprovalAsked, width: int) -> Drawing:
    """All that the request holds, wrapped. If that is not the whole change, it says so."""
    summary, preview = visible(request.summary), visible(request.preview)
    lines = ink.verbatim(summary, width, BOLD) if summary and summary != preview else []
    if preview.startswith("--- ") and request.tool in ("Edit", "Write"):
        lines += ink.diff(preview, width, names=False)
    elif preview:
        lines += ink.verbatim(preview, width, "" if lines else BOLD)
    terms = ink.prose(visible(request.reason), width, DIM)
    if request.rules:
        terms += ink.prose(f"Always allows: {visible(', '.join(request.rules))}", width, DIM)
    drawing = Drawing(lines, terms) if len(terms) <= TERMS else Drawing(lines + terms, [])
    if said := cut_warning(preview):
        drawing.pinned.extend(ink.prose(said, width, f"reverse {BAD}"))
    return drawing
