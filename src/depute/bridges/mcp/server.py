"""The server. Its calls share one session, so they share slots, merges and a budget."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from depute.bridges.mcp import results, tools
from depute.bridges.mcp.attend import Context, attend, can_ask, take_answers
from depute.bridges.mcp.job import Job
from depute.core.errors import DeputeError, UsageError
from depute.core.events import ApprovalAsked, Event, Replied, Spent, session_of
from depute.core.inheritance import META_KEY, PER_CALL, SPENT_KEY, VARIABLE
from depute.core.messages import Usage
from depute.core.text import one_line
from depute.policy.bounds import bounds_of
from depute.sdk.activity import Board
from depute.sdk.history.sessions import History
from depute.sdk.session import Session
from depute.sdk.settings.nesting import find_terms

MAX_LISTED = 200  # agents
MAX_KEPT = 1_000  # jobs that have ended. The journal still has the reports of older ones

Result = types.CallToolResult | types.InputRequiredResult


class Bridge:
    def __init__(self, arguments: Mapping[str, Any], patience: float) -> None:
        """`arguments` are the Session's. A call returns within `patience` seconds, done or not."""
        self._arguments, self._patience = arguments, patience
        self._shared = find_terms(None) == PER_CALL  # by the runs of a depute above
        self._sessions: dict[tuple[str | None, bool], asyncio.Task[tuple[Session, Board]]] = {}
        self._jobs: dict[str, Job] = {}
        self._unbilled = Usage()  # to the depute above
        self._exits = AsyncExitStack()

    async def serve(self) -> None:
        server: Server[Any] = Server(
            "depute",
            version=version("depute"),
            instructions=tools.INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def aclose(self) -> None:
        await asyncio.gather(*self._sessions.values(), return_exceptions=True)
        await self._exits.aclose()

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools.listing())

    async def _call_tool(self, context: Context, call: types.CallToolRequestParams) -> Result:
        result = await self._answer(context, call)
        if self._shared and isinstance(result, types.CallToolResult) and self._unbilled != Usage():
            result.meta, self._unbilled = {SPENT_KEY: msgspec.to_builtins(self._unbilled)}, Usage()
        return result

    async def _answer(self, context: Context, call: types.CallToolRequestParams) -> Result:
        if call.name not in tools.ARGUMENTS:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {one_line(call.name)!r}.")
        # Models often send null for an argument that they mean to leave out.
        sent = {name: value for name, value in (call.arguments or {}).items() if value is not None}
        try:
            given = msgspec.convert(sent, tools.ARGUMENTS[call.name], strict=False)
        except msgspec.ValidationError as error:
            return results.result(f"Wrong arguments for {call.name}: {error}", failed=True)
        try:
            if call.request_state is not None:
                return await self._go_on(context, call)
            match given:
                case tools.ListAgents():
                    return _list_agents((await self._session(context))[0], given.query)
                case tools.Dispatch() | tools.Map():
                    job = await self._start(context, given)
                    return job.result() if given.background else await self._own(context, job)
                case tools.Status():
                    return await self._status(context, given)
                case _:
                    assert isinstance(given, tools.Cancel)
                    return await self._cancel(context, given.id.strip())
        except DeputeError as error:
            return results.result(str(error), failed=True)

    # Sessions

    async def _session(self, context: Context) -> tuple[Session, Board]:
        """Opened by the first call, so that a missing key is an answer and not a dead server."""
        terms = (context.meta or {}).get(META_KEY) if self._shared else None
        key = (
            (terms if isinstance(terms, str) and terms.startswith("{") else None),
            can_ask(context),
        )
        opening = self._sessions.get(key)
        if not opening or (opening.done() and opening.exception()):
            opening = self._sessions[key] = asyncio.create_task(self._open(*key))
        return await asyncio.shield(opening)

    async def _open(self, terms: str | None, asks: bool) -> tuple[Session, Board]:
        session = Session(
            **self._arguments,
            approve=_leave_pending if asks else None,
            env=os.environ | {VARIABLE: terms} if terms else None,
        )
        await self._exits.enter_async_context(session)
        board = Board()
        session.subscribe(board.hear)
        session.subscribe(self._count)
        return session, board

    def _count(self, event: Event) -> None:
        if isinstance(event, Replied | Spent):
            self._unbilled += event.usage

    # Jobs

    async def _start(self, context: Context, given: tools.Dispatch | tools.Map) -> Job:
        session, board = await self._session(context)
        how = msgspec.structs.asdict(given)
        del how["background"]
        if isinstance(given, tools.Dispatch):
            job = Job(session, board, await session.start(**how))
        else:
            if (pattern := how.pop("glob")) is not None and given.items is None:
                how["items"] = await session.glob(pattern)
            elif pattern is not None or not given.items:
                raise UsageError("Give either items, with at least one, or glob.")
            job = Job(session, board, await session.start_map(**how))
        self._jobs[job.id] = job
        if len(self._jobs) > 2 * MAX_KEPT:
            for old in [each for each in self._jobs.values() if each.ended.done()][:-MAX_KEPT]:
                del self._jobs[old.id]
        return job

    async def _own(self, context: Context, job: Job, rounds: int = 0) -> Result:
        """Wait for a job that ends if the call is cancelled."""
        try:
            return await attend(context, job, self._patience, rounds) or job.result()
        except asyncio.CancelledError:
            job.stop()
            raise

    async def _go_on(self, context: Context, call: types.CallToolRequestParams) -> Result:
        """The same call again, with the user's answer."""
        rounds, _, run = (call.request_state or "").partition(" ")
        if not (job := self._jobs.get(run)) or not (rounds.isascii() and rounds.isdigit()):
            raise UsageError("That requestState is not from this server. Make the call afresh.")
        take_answers(job, call.input_responses or {})
        if call.name != "status":
            return await self._own(context, job, int(rounds[:9]))
        return _told(await attend(context, job, self._patience, int(rounds[:9])) or job.result())

    async def _status(self, context: Context, given: tools.Status) -> Result:
        if not (run := (given.id or "").strip()):
            live = [job for job in self._jobs.values() if not job.ended.done()]
            text = "\n".join(f"{job.id}: {job.progress()}" for job in live)
            rows = [results.running(job.id, job.progress()) for job in live]
            return results.result(text or "Nothing is running.", {"running": rows})
        if not (job := self._jobs.get(run)):
            return _told(await self._recall(context, run, given.offset))
        patience = self._patience if given.wait else 0
        return _told(await attend(context, job, patience) or job.result(given.offset))

    async def _cancel(self, context: Context, run: str) -> Result:
        if job := self._jobs.get(run):
            job.stop()
            await asyncio.wait([job.ended])
            return _told(job.result())
        if (job := self._holder(run)) and (child := job.session.child(run)):
            return _told(results.of_report(await child.cancel()))
        return _told(await self._recall(context, run))

    def _holder(self, run: str) -> Job | None:
        return next((job for job in self._jobs.values() if job.holds(run)), None)

    async def _recall(self, context: Context, run: str, offset: int = 0) -> Result:
        """A run below a job, or one that an earlier server started in this workspace."""
        if (job := self._holder(run)) and job.session.child(run):
            return results.of_running(run, job.progress(run))
        settings = (job.session if job else (await self._session(context))[0]).settings
        async with History(settings.home, settings.env) as history:
            row = await history.journal.session(session_of(run))
            # Another session may have read what the run above this depute may not.
            if not row or row.workspace != str(settings.workspace) or (settings.nested and not job):
                raise UsageError(f"There is no run {one_line(run)}. status lists what is running.")
            return results.of_report(await history.report(run), offset)


async def _leave_pending(request: ApprovalAsked) -> None:
    """A call that waits for the run puts the question, since only a call can reach the user."""
    await asyncio.Event().wait()


def _told(answer: Result) -> Result:
    """A call that only asks how something ended has not failed, however that was."""
    if isinstance(answer, types.CallToolResult):
        answer.is_error = False
    return answer


def _list_agents(session: Session, query: str) -> types.CallToolResult:
    offer, bounds = session.outfitter.offer, bounds_of(session.outfitter.grant, "Agent")
    found = offer.find(query, MAX_LISTED) if query.strip() else offer.agents
    agents = [agent for agent in found if not bounds.why_not_name(agent.name)]
    rows = [
        {"name": agent.name, "description": one_line(agent.description, 300)}
        for agent in agents[:MAX_LISTED]
    ]
    lines = [f"{row['name']}: {row['description']}" for row in rows]
    if more := len(agents) - len(rows):
        lines.append(f"[{more:,} more; give a query]")
    return results.result("\n".join(lines) or "No agent matches.", {"agents": rows, "more": more})
