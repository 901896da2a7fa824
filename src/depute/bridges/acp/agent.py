"""The protocol's methods. Each of an editor's sessions is one of depute's, with the same id."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, cast

from acp import PROTOCOL_VERSION, Agent, Client, RequestError, run_agent, schema

from depute.bridges.acp.content import servers_of
from depute.bridges.acp.conversation import Conversation
from depute.core.errors import DeputeError, UsageError
from depute.core.events import session_of
from depute.core.grant import Mode
from depute.sdk.history.sessions import History

PAGE = 100  # sessions
_MODES = {
    "plan": "Read and search only",
    "ask": "Ask before each change",
    "edit": "Edit the workspace and run sandboxed commands without asking",
    "bypass": "Ask nothing; grants and deny rules still hold",
}
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {"list": {}, "close": {}, "additionalDirectories": {}},
}


class Bridge:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """`arguments` are those of each Session."""
        self._arguments = arguments
        self._open: dict[str, Conversation] = {}

    async def serve(self) -> None:
        await run_agent(cast(Agent, self))  # the SDK refuses the methods that are left out

    async def aclose(self) -> None:
        conversations, self._open = self._open.values(), {}
        await asyncio.gather(*(each.aclose() for each in conversations))

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(_CAPABILITIES),
            agent_info=schema.Implementation(name="depute", version=version("depute")),
            auth_methods=[],
        )

    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        with _as_protocol_error():
            conversation = await self._begin(None, request)
        return schema.NewSessionResponse(
            session_id=conversation.session.id, modes=_modes(conversation)
        )

    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        with _as_protocol_error():
            if session_id not in self._open:
                async with History() as history:
                    known = await history.journal.session(session_of(session_id))
                if not known or known.id != session_id:
                    raise RequestError.session_not_found(session_id)
            conversation = self._open.get(session_id) or await self._begin(session_id, request)
            await conversation.replay()
        return schema.LoadSessionResponse(modes=_modes(conversation))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_protocol_error():
            if cursor and not (cursor.isdecimal() and len(cursor) < 10):
                raise UsageError("That cursor is not from this agent.")
            offset, folder = int(cursor or 0), cwd and (self._arguments["workspace"] or cwd)
            async with History() as history:
                rows = await history.journal.sessions(
                    workspace=folder and os.path.realpath(folder), limit=PAGE + 1, offset=offset
                )
        sessions = [
            schema.SessionInfo(
                session_id=row.id,
                cwd=row.workspace,
                title=row.title,
                updated_at=datetime.fromtimestamp(row.updated, UTC).isoformat(),
            )
            for row in rows[:PAGE]
        ]
        more = str(offset + PAGE) if rows[PAGE:] else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=more)

    async def close_session(self, session_id: str, **_: Any) -> None:
        conversation = self._find(session_id)
        del self._open[session_id]
        await conversation.aclose()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _as_protocol_error():
            self._find(session_id).session.mode = cast(Mode, mode_id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _as_protocol_error():
            return await self._find(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self._open.get(session_id):
            conversation.cancel()

    async def _begin(self, session: str | None, request: Mapping[str, Any]) -> Conversation:
        given, added = self._arguments, request.get("additional_directories") or []
        if not all(map(os.path.isabs, (request["cwd"], *added))):
            raise UsageError("A session's folders must be absolute paths.")
        servers = servers_of(request.get("mcp_servers") or ())
        own = {
            "session": session,
            "workspace": given["workspace"] or request["cwd"],
            "add_dirs": [*given["add_dirs"], *added],
            "settings": given["settings"] | ({"mcp": servers} if servers else {}),
        }
        conversation = Conversation(self._client, {**given, **own})
        await conversation.open()
        self._open[conversation.session.id] = conversation
        return conversation

    def _find(self, session: str) -> Conversation:
        if session not in self._open:
            raise RequestError.session_not_found(session)
        return self._open[session]


def _modes(conversation: Conversation) -> schema.SessionModeState:
    modes = [
        schema.SessionMode(id=mode, name=mode.title(), description=meaning)
        for mode, meaning in _MODES.items()
    ]
    return schema.SessionModeState(current_mode_id=conversation.session.mode, available_modes=modes)


@contextmanager
def _as_protocol_error() -> Iterator[None]:
    try:
        yield
    except DeputeError as error:
        raise RequestError(
            -32602 if isinstance(error, UsageError) else -32603, str(error)
        ) from None
