"""One session in an editor: its updates go out in order, and its questions after them."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from acp import Client, RequestError, schema

from depute.bridges.acp.content import KINDS, message_of, verbatim
from depute.bridges.acp.updates import Updates, said
from depute.bridges.wording import choices, particulars, question
from depute.core import events as ev
from depute.core.errors import UsageError
from depute.engine.approvals import Decision
from depute.sdk.history.sessions import History
from depute.sdk.session import Session

_OPTION_KINDS: dict[str, Any] = {"once": "allow_once", "no": "reject_once"}
_STOPS: dict[str, Any] = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "max_turns": "max_turn_requests",
    "over_budget": "max_tokens",
}


class Conversation:
    def __init__(self, client: Client, arguments: Mapping[str, Any]) -> None:
        self._client, self._log = client, arguments["notify"]
        callbacks = {"approve": self._approve, "on_limit": self._go_on, "notify": self._warn}
        self.session = Session(**{**arguments, **callbacks})
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._warnings: list[str] = []  # shown with the next answer
        self._asked = asyncio.Event()
        self._cancels = 0
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        session = await self._exits.enter_async_context(self.session)
        self._updates = self._fresh_updates()
        self._sender = asyncio.create_task(self._send_all())
        self._exits.callback(self._sender.cancel)
        session.subscribe(self._hear, deltas=True)

    async def aclose(self) -> None:
        await self._exits.aclose()

    async def replay(self) -> None:
        """Send the whole conversation so far."""
        session, settings = self.session, self.session.settings
        if session.busy:
            raise UsageError("The session is still working.")
        async with History(settings.home, settings.env) as history:
            past = await history.journal.events(session.id, below=True)
        self._updates = self._fresh_updates()
        for event in past:
            self._hear(event, replayed=True)
        await self._settle()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        text, images = message_of(blocks)
        cancels = self._cancels
        top = await self.session.send(text, images=images)
        if cancels != self._cancels:
            self.session.interrupt()
        while self._warnings:
            self.tell(said(f"[{self._warnings.pop(0)}]\n\n"))
        report = await top.own()
        stop: Any = "cancelled" if cancels != self._cancels else _STOPS.get(report.status)
        if report.error and stop not in (None, "cancelled"):
            self.tell(said(f"\n\n[{report.error}]"))
        await self._settle()
        if stop is None:
            raise RequestError(-32603, report.error or report.status)
        return schema.PromptResponse(stop_reason=stop)

    def cancel(self) -> None:
        self._cancels += 1
        self.session.interrupt()

    def tell(self, update: Any) -> None:
        if not self._sender.done():  # else the session is closed, and a prompt would wait for ever
            self._outbox.put_nowait(update)

    def _fresh_updates(self) -> Updates:
        session, workspace = self.session, str(self.session.settings.workspace)
        return Updates(session.id, workspace, lambda: session.model.info.context_window)

    def _hear(self, event: ev.Event, replayed: bool = False) -> None:
        for update in self._updates.of(event, replayed):
            self.tell(update)
        if isinstance(event, ev.ApprovalAsked):
            self._asked.set()

    def _warn(self, text: str) -> None:
        self._log(text)
        if self._is_working:
            self.tell(said(f"\n\n[{text}]\n\n"))
        else:
            self._warnings.append(text)

    @property
    def _is_working(self) -> bool:
        return hasattr(self, "_updates") and self.session.busy

    async def _settle(self) -> None:
        for update in list(self._updates.leftovers()):
            self.tell(update)
        await self._outbox.join()

    async def _send_all(self) -> None:
        try:
            while True:
                update = await self._outbox.get()
                try:
                    with suppress(ConnectionError):  # the editor has left, and all will stop
                        await self._client.session_update(self.session.id, update)
                finally:
                    self._outbox.task_done()
        finally:
            while not self._outbox.empty():
                self._outbox.get_nowait()
                self._outbox.task_done()

    async def _approve(self, request: ev.ApprovalAsked) -> Decision:
        while request.id not in self._updates.asked:  # listeners hear of it once it is stored
            self._asked.clear()
            await self._asked.wait()
        call = schema.ToolCallUpdate(
            tool_call_id=self._updates.asked[request.id],
            title=question(request),
            kind=KINDS.get(request.tool, "other"),
            content=verbatim(particulars(request), limit=None),
        )
        return Decision(await self._ask(call, choices(request)))

    async def _go_on(self, reason: str) -> bool:
        call = schema.ToolCallUpdate(tool_call_id=f"limit-{os.urandom(5).hex()}", title=reason)
        answer = await self._ask(call, {"once": "Allow as much again", "no": "Stop"})
        return bool(answer == "once")

    async def _ask(self, call: schema.ToolCallUpdate, offered: Mapping[Any, str]) -> Any:
        options = [
            schema.PermissionOption(
                option_id=answer, name=name, kind=_OPTION_KINDS.get(answer, "allow_always")
            )
            for answer, name in offered.items()
        ]
        await self._outbox.join()
        response = await self._client.request_permission(self.session.id, call, options)
        answer = getattr(response.outcome, "option_id", None)
        return answer if answer in offered else "no"
