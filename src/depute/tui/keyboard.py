"""What each key means on the main screen."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from textual import events

from depute.core.grant import Mode
from depute.tui import commands, status
from depute.tui.approval import GLANCE, QUIET
from depute.tui.dialogs import Dialog, Question

if TYPE_CHECKING:
    from depute.tui.app import Terminal

_STOP_BACKGROUND = "Press Esc again to stop the subagents in the background"
_SHORTCUTS = {"ctrl+t": "tree", "f2": "settings", "f1": "help", "ctrl+r": "retry"}


class Keyboard:
    def __init__(self, app: Terminal) -> None:
        self._app = app
        self._cycle: list[Mode] = ["ask", "edit", "plan"]  # bypass joins once it was chosen
        self._answers_from = time.monotonic() + GLANCE

    def press(self, event: events.Key) -> bool:
        """Whether the key meant something other than editing the input."""
        key = event.key
        if key in ("tab", "enter"):
            self._app.complete()  # the letters before it may have come in the same burst
        took = self._completion_key(key) or self._app.approvals.press(event)
        if not took:
            self._app.approvals.typed()
            took = self._key(key)
        if took:
            self._app.repaint()
        return took

    def _completion_key(self, key: str) -> bool:
        completion = self._app.completion
        if not completion.suggestions:
            return False
        if key in ("up", "down"):
            completion.move(1 if key == "down" else -1)
        elif key == "tab" or (key == "enter" and not completion.is_exact):
            self._app.composer.replace_before_cursor(len(completion.word), f"{completion.chosen} ")
            completion.dismiss()
        elif key == "escape":
            completion.dismiss()
        else:
            return False
        self._app.approvals.typed()
        return True

    def _key(self, key: str) -> bool:
        composer, session = self._app.composer, self._app.conversation.session
        match key:
            case "enter" if composer.before_cursor.endswith("\\"):
                composer.replace_before_cursor(1, "\n")
            case "enter":
                self._submit(composer.take())
            case "up" | "down":
                return composer.recall(up=key == "up")
            case "pageup" | "pagedown":
                self._app.view.go(key)
            case "ctrl+home" | "ctrl+end":
                self._app.view.go(key.removeprefix("ctrl+"))
            case "escape":
                self._escape()
            case "shift+tab":
                modes = self._cycle = list(dict.fromkeys([*self._cycle, session.mode]))
                session.mode = modes[(modes.index(session.mode) + 1) % len(modes)]
                self._app.flash(f"{session.mode}: {status.MODES[session.mode].lower()}")
            case "ctrl+o":
                self._app.view.expanded = not self._app.view.expanded
            case "ctrl+b":
                self._background()
            case "ctrl+d" if not composer.text:
                self._leave("Ctrl+D")
            case _ if key in _SHORTCUTS:
                self._app.spawn(commands.run(self._app, f"/{_SHORTCUTS[key]}"))
            case _:
                return key == "tab"
        return True

    def _submit(self, message: str) -> None:
        async def submit() -> None:
            try:
                await commands.run(self._app, message)
            except Exception:
                if not commands.is_bare(message):
                    self._app.composer.give_back(message)
                raise

        self._app.view.follow()
        if message.strip():
            self._app.spawn(submit())

    def _escape(self) -> None:
        talk = self._app.conversation
        if not talk.session.busy:
            self._app.view.follow()
        elif talk.working or talk.compacting or self._app.flash(_STOP_BACKGROUND):
            self._app.flash("")
            talk.interrupt()

    def _background(self) -> None:
        talk = self._app.conversation
        moved = [talk.session.background(child.id) for child in talk.story.tree.below if child.live]
        if not any(moved):
            self._app.flash(
                "The agent is waiting for no subagent that could move to the background"
            )

    def stop(self) -> None:
        """Ctrl+C."""
        if isinstance(self._app.screen, Dialog):
            self._app.screen.close(None)
        elif self._app.composer.text:
            self._app.composer.take()
        elif self._app.conversation.session.busy:
            self._app.conversation.interrupt()
        else:
            self._leave("Ctrl+C")

    def _leave(self, key: str) -> None:
        stopping = "stop the agents and " * self._app.conversation.session.busy
        if self._app.flash(f"Press {key} again to {stopping}leave"):
            self._app.exit()

    def typed_ahead(self, event: events.Key | events.Paste) -> bool:
        """A first start's questions come unbidden. What is typed over them is no answer."""
        if isinstance(self._app.screen, Question):
            return False
        if isinstance(event, events.Paste):
            self._app.composer.on_paste(event)
        elif event.is_printable and event.character:
            self._app.composer.put(event.character)
        else:
            return event.key == "enter" and event.time < self._answers_from
        self._answers_from = event.time + QUIET
        return True
