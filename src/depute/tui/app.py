"""The main screen: the conversation, the input below it, and the keys."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import Any, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.strip import Strip

from depute.core.errors import DeputeError
from depute.core.text import count
from depute.tui import commands, ink, status
from depute.tui.approval import Approvals
from depute.tui.blocks import Block, Call, failure
from depute.tui.completion import Completion
from depute.tui.composer import Composer
from depute.tui.conversation import Conversation
from depute.tui.dialogs import Dialog
from depute.tui.flows.first_start import first_start
from depute.tui.keyboard import Keyboard
from depute.tui.views import Lines, Scroll

R = TypeVar("R")

FLASH = 2.0  # seconds that a hint stays, and that a key waits to be pressed again
LISTING_KEPT = 10.0  # seconds before completion lists the files again


class Terminal(App[None]):
    """`async with Terminal(**session_arguments).opened() as app: await app.run_async()`."""

    TITLE = "depute"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Editor"
    BINDINGS = [Binding("ctrl+c", "stop", priority=True)]
    CSS = """
    Screen { overflow: hidden; }
    Screen > Lines { margin: 0 1; }
    #activity { margin: 1 1 0 1; }
    #input { height: auto; border: round ansi_bright_black; }
    #prompt { width: 3; }
    Composer, Composer:focus { max-height: 30vh; }
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.arguments = arguments
        self.keyboard = Keyboard(self)
        self.composer: Composer = Composer(self.keyboard.press)
        self.approvals: Approvals = Approvals(self.composer)
        talk = Conversation(arguments, self.approvals)
        self.conversation: Conversation = talk
        self.completion: Completion = Completion(
            lambda: commands.listing(talk), self._agents, self._files
        )
        self.view: Scroll = Scroll(lambda: talk.story.blocks, self.fetch_diff, id="conversation")
        self._suggestions = Lines(self._paint_foot, id="foot")
        self._parts = [
            self.view,
            Lines(self._paint_question, id="question"),
            Lines(self._paint_activity, id="activity"),
            self._suggestions,
        ]
        self._tasks: set[asyncio.Future[None]] = set()
        self._flash = "", 0.0
        self._paths: Sequence[str] = ()
        self._paths_due = 0.0
        self._painted: object = None
        self._next_frame = 0.0
        self._wanted = True  # it is the user's turn

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Terminal"]:
        """Wrong settings raise here, before the screen is taken over."""
        await self.conversation.open(self.arguments.get("session"))
        try:
            yield self
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self.conversation.close()

    def compose(self) -> ComposeResult:
        yield from self._parts[:-1]
        with Horizontal(id="input"):
            yield Lines(lambda width: [ink.row(width, (" ❯", f"bold {ink.ACCENT}"))], id="prompt")
            yield self.composer
        yield self._suggestions

    def on_load(self) -> None:
        # From Python 3.12 Textual makes tasks start eagerly. The session was not written for that.
        asyncio.get_running_loop().set_task_factory(None)

    def on_mount(self) -> None:
        self.set_interval(ink.FRAME, self._tick)
        self.screen_change_signal.subscribe(self, self._screen_changed, immediate=True)
        self._starting = self.spawn(first_start(self))
        self.call_after_refresh(self._start_warming_up)

    def _start_warming_up(self) -> None:
        """It returns nothing: Textual would await that, and handle no key meanwhile."""
        self.spawn(self._warm_up())

    async def _warm_up(self) -> None:
        self.composer.past[:0] = await self.conversation.earlier_messages()
        await self.conversation.warm_up()

    # What flows use

    def spawn(self, work: Awaitable[None]) -> asyncio.Future[None]:
        """Run beside the screen. An expected failure appears in the conversation."""

        def ended(task: asyncio.Future[None]) -> None:
            self._tasks.discard(task)
            if error := not task.cancelled() and task.exception():
                known = isinstance(error, DeputeError)
                self.say(failure(str(error) if known else f"{type(error).__name__}: {error}"))

        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(ended)
        return task

    async def ask(self, dialog: Dialog[R]) -> R | None:
        answer: asyncio.Future[R | None] = asyncio.get_running_loop().create_future()
        self.push_screen(dialog, lambda given: None if answer.done() else answer.set_result(given))
        return await answer

    def say(self, block: Block) -> None:
        self.conversation.story.add(block)

    def flash(self, text: str) -> bool:
        """Show a hint for a moment. True if it was showing already."""
        again = self._flashed == text
        self._flash = text, time.monotonic() + FLASH
        self._frame()
        return again

    def fetch_diff(self, call: Call) -> None:
        async def fetch() -> None:
            trees = self.conversation.session.outfitter.folder.trees
            with suppress(DeputeError, OSError):  # the call's own line is enough then
                call.patch = await asyncio.to_thread(trees.patch, call.changes)
            call.changed()
            self._painted = None

        self.spawn(fetch())

    # Painting

    def _tick(self) -> None:
        """After a slow frame some are left out, so that painting never crowds out the work."""
        if (began := time.monotonic()) >= self._next_frame:
            self._frame()
            self._next_frame = began + min(1, 8 * (time.monotonic() - began))

    def _screen_changed(self, screen: object) -> None:
        """What a dialog uncovers must take keys at once, though the next frame may be far off."""
        if not isinstance(screen, Dialog):
            self.repaint()

    def repaint(self) -> None:
        self._painted = None
        self._frame()

    def _frame(self) -> None:
        """Events only change the story. However fast they come, it is painted at this pace."""
        talk, queue = self.conversation, self.approvals.queue
        if talk.stale is not None and not talk.session.busy:
            self.spawn(talk.catch_up())
        state = talk.story, talk.story.version, talk.session.busy, self._flashed, self.screen
        if isinstance(self.screen, Dialog):
            self.approvals.hidden()
            if self.screen.is_mounted and (state != self._painted or talk.session.busy):
                for part in () if self.screen.has_class("tall") else self._parts:
                    part.update()
                self.screen.tick("An agent waits for your answer: Esc" if queue else "")
        elif state != self._painted or talk.session.busy:
            hint = "Type to steer it" if talk.working else "Ask for anything"
            self.composer.placeholder = f" {hint}"
            for part in self._parts:
                part.update()
        self._painted = state
        wanted = bool(queue) or not talk.session.busy
        if wanted and not (self._wanted or self.app_focus):
            self.bell()  # the user is in another window
        self._wanted = wanted

    @property
    def _flashed(self) -> str:
        return self._flash[0] if time.monotonic() < self._flash[1] else ""

    def _paint_question(self, width: int) -> list[Strip]:
        if not self.approvals.queue or isinstance(self.screen, Dialog):
            return []
        room = self.size.height - 10 - max(self.composer.size.height, 1)
        return self.approvals.paint(width, room, len(self.conversation.session.pending_approvals))

    def _paint_activity(self, width: int) -> list[Strip]:
        return status.activity(self.conversation, self._flashed, self.view.expanded, width)

    def _paint_foot(self, width: int) -> list[Strip]:
        return self.completion.paint(width) or status.status_bar(self.conversation, width)

    # Completion

    def _agents(self) -> Mapping[str, str]:
        return {a.name: a.description for a in self.conversation.session.outfitter.offer.agents}

    def _files(self) -> Sequence[str]:
        async def find() -> None:
            with suppress(DeputeError):  # there are none
                self._paths = await self.conversation.session.glob("**/*")
            self._paths_due = time.monotonic() + LISTING_KEPT
            self.complete(afresh=True)

        if time.monotonic() > self._paths_due:
            self._paths_due = inf
            self.spawn(find())
        return self._paths

    def complete(self, afresh: bool = False) -> None:
        self.completion.look_at(
            "" if self.composer.recalled else self.composer.before_cursor, afresh
        )
        self._suggestions.update()

    def on_text_area_selection_changed(self) -> None:
        self.complete()

    def on_text_area_changed(self) -> None:
        self.complete()

    # Keys

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            if isinstance(self.screen, Dialog) or isinstance(event, events.Paste):
                self.approvals.typed()
            if not self._starting.done() and self.keyboard.typed_ahead(event):
                return
        await super().on_event(event)

    def on_text_selected(self) -> None:
        if text := self.screen.get_selected_text():
            self.copy_to_clipboard(text)
            self.flash(f"Copied {count(len(text), 'character')}")

    def action_stop(self) -> None:
        self.keyboard.stop()
