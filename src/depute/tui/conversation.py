"""The session behind the screen: it opens one, follows its events, and carries out requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Any

from depute.core import events as ev
from depute.core.errors import UsageError
from depute.core.labels import short_number
from depute.sdk.attachments import images_in
from depute.sdk.commands import UserCommand, as_typed, user_commands
from depute.sdk.history.sessions import History
from depute.sdk.session import Session
from depute.sdk.settings.file import Table
from depute.sdk.settings.merge import merge
from depute.tui.approval import Approvals
from depute.tui.blocks import Block, Drawn, Note, warning
from depute.tui.ink import DIM
from depute.tui.status import welcome
from depute.tui.story import Story

RECALLED_SESSIONS = 5  # whose messages the input's history holds
HEAVY = "aiohttp", "depute.tui.markdown"  # modules that the first reply needs


class Conversation:
    session: Session
    story: Story
    history: History

    def __init__(self, arguments: Mapping[str, Any], approvals: Approvals) -> None:
        """`arguments` are those of Session."""
        self._arguments, self._approvals = dict(arguments), approvals
        self._exits = AsyncExitStack()
        self._in_turn = asyncio.Lock()  # nothing is sent while the session is being changed
        self._compaction: asyncio.Task[int] | None = None
        self._warm = False
        self._commands: dict[str, UserCommand] | None = None
        self.stale: Table | None = None  # settings to take up once the work under way has ended
        self.undone: set[int] = set()  # requests that were taken back

    async def open(self, session_id: str | None) -> None:
        """Go over to this session, or to a new one. If that raises, nothing has changed."""
        async with self._in_turn, AsyncExitStack() as exits:
            early: list[Block] = []
            say: Callable[[Block], None] = early.append
            arguments: dict[str, Any] = self._arguments | {"session": session_id}
            if hasattr(self, "session"):
                arguments["mode"] = self.session.mode
            session = Session(
                **arguments,
                approve=self._approve,
                on_limit=self._approvals.go_on,
                notify=lambda text: say(warning(text)),
            )
            await exits.enter_async_context(session)
            history = History(session.settings.home, session.settings.env)
            await exits.enter_async_context(history)
            story = Story(session.id)
            story.add(Drawn(lambda width: welcome(session, width)))
            if session_id:
                story.replay(await history.journal.events(session.id, below=True), live=False)
            story.blocks += early
            say = story.add
            session.subscribe(story.hear, deltas=True)
            self.session, self.story, self.history = session, story, history
            self._commands = None
            self._arguments["workspace"] = session.settings.workspace
            self._exits, earlier = exits.pop_all(), self._exits
            await earlier.aclose()

    async def close(self) -> None:
        self.interrupt()
        await self._exits.aclose()

    @property
    def commands(self) -> dict[str, UserCommand]:
        if self._commands is None:
            self._commands = user_commands(
                self.session.outfitter, lambda text: self.story.add(warning(text))
            )
        return self._commands

    @property
    def working(self) -> bool:
        """Whether the main agent is at work itself."""
        return self.story.working and self.session.busy

    @property
    def compacting(self) -> bool:
        return bool(self._compaction and not self._compaction.done())

    @property
    def can_retry(self) -> bool:
        if self.session.busy or not self.story.begun:
            return False
        return self.story.ending is None or self.story.ending.resumable

    async def warm_up(self) -> None:
        """Import in a thread, since on the loop it would stall typing."""
        for module in () if self._warm else HEAVY:
            await asyncio.to_thread(import_module, module)
        self._warm = True

    async def send(self, text: str) -> None:
        await self.catch_up()
        async with self._in_turn:
            await self.warm_up()
            images = images_in(text, self.session)
            request = await self.session.send(text, images=images)
        await request.wait()  # it raises if the journal fails, of which no event can tell

    async def retry(self) -> None:
        await self.catch_up()
        if not self.can_retry:
            raise UsageError("There is nothing to retry.")
        story = self.story
        story.working = True
        try:
            await self.session.resume()
        except UsageError:
            story.working = self.session.busy
            raise

    def interrupt(self) -> None:
        if self._compaction:
            self._compaction.cancel()
        self.session.interrupt()

    async def compact(self) -> None:
        async with self._in_turn:
            before = self.story.context
            self._compaction = work = asyncio.create_task(self.session.compact())
            await asyncio.wait([work])
            if work.cancelled():
                self.story.add(Note("Interrupted.", DIM, "■"))
                return
            self.story.context = work.result()
            sizes = f"{short_number(before)} tokens, and is now about {short_number(work.result())}"
            self.story.add(Note(f"It was {sizes}.", DIM, " "))

    async def reload(self, settings: Table | None = None) -> None:
        """Take up changed files, and `settings` over them: now, or when the session is idle."""
        self.stale = merge(self.stale or {}, settings or {})
        if self.session.busy:
            self.story.add(Note("That applies once the work under way has ended.", DIM, "…"))
        await self.catch_up()

    async def catch_up(self) -> None:
        async with self._in_turn:
            if self.stale is not None and not self.session.busy:
                settings, self.stale, self._commands = self.stale, None, None
                await self.session.reload(settings)
                self._arguments["settings"] = merge(self._arguments.get("settings") or {}, settings)
                if "default" in settings.get("models", {}):
                    self._arguments["model"] = None
                self.story.blocks[0].changed()
                self.story.version += 1

    def forget_warnings(self, about: str) -> None:
        blocks = self.story.blocks
        blocks[:] = [each for each in blocks if not (isinstance(each, Note) and about in each.text)]

    @asynccontextmanager
    async def story_of(self, run: str) -> AsyncIterator[Story]:
        """A child's whole story, kept up to date while this is open."""
        story, meanwhile = Story(run), list[ev.Event]()
        hear: Callable[[ev.Event], None] = meanwhile.append

        def listen(event: ev.Event) -> None:
            if event.run == run or event.run.startswith(f"{run}."):
                hear(event)

        unsubscribe = self.session.subscribe(listen, deltas=True)
        try:
            past = await self.history.journal.events(run, below=True)
            newer = [event for event in meanwhile if event.seq > (past[-1].seq if past else 0)]
            story.replay([*past, *newer], live=self.story.children[run].live)
            hear = story.hear
            yield story
        finally:
            unsubscribe()

    async def earlier_messages(self) -> list[str]:
        """What the user sent lately in this workspace, oldest first."""
        journal, workspace = self.history.journal, str(self.session.settings.workspace)
        messages: list[str] = []
        for row in reversed(await journal.sessions(workspace=workspace, limit=RECALLED_SESSIONS)):
            prompts = (e for e in await journal.events(row.id) if isinstance(e, ev.Prompted))
            messages += [as_typed(each.text) for each in prompts if each.origin == "user"]
        return list(dict.fromkeys(reversed(messages)))[::-1]

    def _approve(self, request: ev.ApprovalAsked) -> Awaitable[Any]:
        child = self.story.children.get(request.run)
        return self._approvals.approve(request, child.spec.description if child else "")
