import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from textual import events

from depute.sdk.settings.levels import load_settings
from depute.sdk.settings.trust import remember_choice
from depute.tui.app import Terminal


class User:
    """Drives the app through Textual's pilot, and reads what is on the screen."""

    def __init__(self, app, pilot):
        self.app, self.pilot, self.press = app, pilot, pilot.press

    @property
    def session(self):
        return self.app.conversation.session

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.strips)

    def line(self, text):
        return next(line for line in self.screen.split("\n") if text in line)

    def style_of(self, text):
        return next(part.style for strip in self.strips for part in strip if text in part.text)

    async def type(self, text):
        """In one burst, as a fast typist's keys arrive."""
        for letter in text:
            self.app.post_message(events.Key(letter, letter))
        await self.pilot.pause()

    async def send(self, text):
        await self.type(text)
        await self.press("enter")

    async def until(self, holds):
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline, f"\n{self.screen}"
            await asyncio.sleep(0.03)

    async def see(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def gone(self, text):
        await self.until(lambda: text not in self.screen)

    async def idle(self):
        await self.until(lambda: not self.session.busy and "Working" not in self.screen)

    async def pick(self, label, key="enter"):
        """Move a menu's cursor to the row that holds `label`, and press a key there."""
        await self.see(label)
        for _ in range(30):
            if any("❯" in line and label in line for line in self.screen.split("\n")):
                return await self.press(key)
            await self.press("down")
        pytest.fail(self.screen)


@pytest.fixture
def terminal(project):
    """`async with terminal(**session_arguments) as user`, at 80x24."""

    @asynccontextmanager
    async def start(first=False, size=(80, 24), **arguments):
        if not first:
            remember_choice(load_settings(project))
        app = Terminal(workspace=project, **arguments)
        async with app.opened(), app.run_test(size=size) as pilot:
            yield User(app, pilot)

    return start
