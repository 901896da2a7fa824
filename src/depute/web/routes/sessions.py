"""Conversations and dispatches: starting, steering and keeping them."""

from typing import Annotated, Any

from fastapi import Response
from msgspec import Struct
from pydantic import Field
from starlette.exceptions import HTTPException

from depute.core.agent import MAX_ATTEMPTS, Isolation
from depute.core.events import Answer, ApprovalAsked
from depute.core.grant import Mode
from depute.core.journal import SessionRow
from depute.core.report import Report
from depute.core.text import one_line
from depute.engine.approvals import Decision
from depute.web.routing import Body, Context, Ctx, Paged, Routes, Text, answer

routes = Routes("sessions")


class SessionList(Struct):
    sessions: list[SessionRow]
    next: int | None
    waiting: list[str]  # the ids of those that wait for an approval


class ApprovalList(Struct):
    approvals: list[ApprovalAsked]
    next: int | None


class Started(Struct):
    id: str
    session: str


class Terms(Body):
    source: str | None = None
    mode: Mode | None = Field(None, description="No looser than the server's")


class NewSession(Terms):
    prompt: str = ""
    fields: dict[str, str] = Field({}, description="For the prompt of a template source")


class Dispatch(Terms):
    subagent_type: str | None = None
    prompt: str
    description: str = ""
    output: dict[str, Any] | None = Field(None, description="A JSON Schema for the answer")
    isolation: Isolation | None = None
    check: str | None = None
    attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)] = 1
    fork: bool | None = None
    system_prompt: str | None = None
    tools: list[str] | None = None
    wait: bool = Field(True, description="false: answer 202 at once, and let it ask for approvals")


class Message(Body):
    text: str


class Reply(Body):
    answer: Answer
    message: str = ""


async def check_own(ctx: Context, session: str) -> None:
    """Another user's session looks like none at all."""
    if not await ctx.history.journal.has_session(session, ctx.user.scope):
        raise HTTPException(404, f"There is no session {one_line(session)}.")


@routes("GET /sessions", "run")
async def list_sessions(
    ctx: Ctx, page: Paged, search: Text = "", archived: bool = False
) -> SessionList:
    """The most recently used first, with those that the command line started."""
    rows = await ctx.history.journal.sessions(
        user=ctx.user.scope,
        archived=archived,
        search=search,
        limit=page.limit + 1,
        offset=page.offset,
    )
    shown, live = rows[: page.limit], ctx.driver.live
    waiting = [row.id for row in shown if row.id in live and live[row.id].session.pending_approvals]
    return SessionList(shown, page.end if len(rows) > page.limit else None, waiting)


@routes("POST /sessions", "run", 201)
async def start_session(ctx: Ctx, body: NewSession) -> SessionRow:
    """Send the main agent its first message. It goes on working after the answer."""
    async with ctx.driver.start(ctx.user, mode=body.mode, source=body.source) as session:
        await session.send(body.prompt, fields=body.fields)
    return await ctx.history.session(session.id)


@routes("POST /dispatch", "run", answers={200: Report, 202: Started})
async def dispatch(ctx: Ctx, body: Dispatch) -> Report | Response:
    """Run one subagent, and answer with its report. Calls that need approval are refused."""
    arguments = body.model_dump(exclude={"source", "mode", "wait"})
    terms = ctx.driver.start(ctx.user, mode=body.mode, source=body.source, asks=not body.wait)
    async with terms as session:
        child = await session.start(**arguments)
        if not body.wait:
            return answer(Started(child.id, session.id), 202)
        return await child.wait()


@routes("GET /sessions/{id}", "run")
async def get_session(ctx: Ctx, id: str) -> SessionRow:
    await check_own(ctx, id)
    return await ctx.history.session(id)


@routes("POST /sessions/{id}/messages", "run", 202)
async def send_message(ctx: Ctx, id: str, body: Message) -> Started:
    """Carry on the conversation. While the main agent works, this steers it."""
    await check_own(ctx, id)
    async with ctx.driver.reopen(id) as session:
        await session.send(body.text)
    return Started(id, id)


@routes("POST /sessions/{id}/resume", "run", 202)
async def resume_session(ctx: Ctx, id: str) -> Started:
    """Carry on a session that was cancelled, was interrupted or ran out of budget."""
    await check_own(ctx, id)
    await ctx.driver.resume(id)
    return Started(id, id)


@routes("GET /sessions/{id}/approvals", "run")
async def list_approvals(ctx: Ctx, id: str, page: Paged) -> ApprovalList:
    """The calls that wait for an answer."""
    await check_own(ctx, id)
    live = ctx.driver.live.get(id)
    return ApprovalList(*page.of(live.session.pending_approvals if live else []))


@routes("POST /sessions/{id}/approvals/{request}", "run", 204)
async def answer_approval(ctx: Ctx, id: str, request: str, body: Reply) -> None:
    """A yes to a call that is not `contained` takes admin, and so does `always`."""
    await check_own(ctx, id)
    live = ctx.driver.live.get(id)
    asked = [each for each in live.session.pending_approvals if each.id == request] if live else []
    if not (live and asked):
        raise HTTPException(409, "That call no longer waits for an answer here.")
    if body.answer == "always":
        ctx.require("admin", "An approval for every later session")
    if body.answer != "no" and not asked[0].contained:
        ctx.require("admin", "Approving more than an ordinary edit or a sandboxed command")
    live.session.answer(request, Decision(body.answer, body.message, ctx.user.name))


@routes("POST /sessions/{id}/archive", "run", 204)
async def archive_session(ctx: Ctx, id: str) -> None:
    await check_own(ctx, id)
    await ctx.history.archive(id)


@routes("POST /sessions/{id}/restore", "run", 204)
async def restore_session(ctx: Ctx, id: str) -> None:
    await check_own(ctx, id)
    await ctx.history.restore(id)


@routes("DELETE /sessions/{id}", "run", 204)
async def delete_session(ctx: Ctx, id: str) -> None:
    """With its subagents and its files, for good."""
    await check_own(ctx, id)
    await ctx.driver.closed(id)
    if await ctx.history.journal.is_driven(id):
        raise HTTPException(409, "The session is running. Cancel it first.")
    await ctx.history.delete(id)
    ctx.channels.close(id)
