"""Any run of a session: its report, events, transcript and changes."""

from typing import Annotated

from fastapi import Header, Query
from fastapi.responses import StreamingResponse
from msgspec import Struct
from msgspec.structs import replace
from starlette.exceptions import HTTPException

from depute.core.errors import UsageError
from depute.core.events import session_of
from depute.core.journal import RunRow
from depute.core.report import Report
from depute.core.text import clip
from depute.sdk.history.changes import RunChanges
from depute.sdk.history.transcript import Step
from depute.web import markdown
from depute.web.routes.sessions import check_own
from depute.web.routing import Context, Ctx, Paged, Routes

routes = Routes("runs")

MAX_PATCH = 2_000_000  # characters
MAX_RENDERED = 200_000  # characters of a reply that are rendered as Markdown


class RunList(Struct):
    runs: list[RunRow]
    next: int | None


class Entry(Struct):
    step: Step
    html: str | None  # a reply's Markdown, safe to put in a page


class Transcript(Struct):
    entries: list[Entry]
    next: int | None


class Diff(Struct):
    patch: str
    uncertain: list[str]


async def _own_tree(ctx: Context, run: str) -> list[RunRow]:
    await check_own(ctx, session_of(run))
    try:
        return await ctx.history.tree(run)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None


async def _check_run(ctx: Context, run: str) -> None:
    await (check_own if run == session_of(run) else _own_tree)(ctx, run)


@routes("GET /runs/{id}", "run")
async def get_run(ctx: Ctx, id: str, children: bool = True) -> Report:
    """Its report. Until it ends, the status is `running`, or `interrupted` after a crash."""
    await _check_run(ctx, id)
    report = await ctx.history.report(id)
    return report if children else replace(report, children=[])


@routes("GET /runs/{id}/events", "run")
async def stream_events(
    ctx: Ctx,
    id: str,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int, Header(ge=0)] = 0,
    follow: Annotated[bool, Query(description="Stay open when the run ends")] = False,
) -> StreamingResponse:
    """Server-sent events of the run and all below it, from the start or past an event's id."""
    await _check_run(ctx, id)

    def allowed() -> bool:
        return ctx.site.accounts.identify(ctx.token) is not None

    events = ctx.channels.follow(id, max(after, last_event_id), follow, allowed)
    return StreamingResponse(events, 200, {"x-accel-buffering": "no"}, "text/event-stream")


@routes("GET /runs/{id}/tree", "run")
async def get_tree(ctx: Ctx, id: str, page: Paged) -> RunList:
    """The run and all below it, each after its parent, with its own usage and times."""
    return RunList(*page.of(await _own_tree(ctx, id)))


@routes("GET /runs/{id}/transcript", "run")
async def get_transcript(ctx: Ctx, id: str, page: Paged) -> Transcript:
    await _check_run(ctx, id)
    steps, following = page.of(await ctx.history.transcript(id))
    return Transcript([Entry(step, _html(step)) for step in steps], following)


@routes("GET /runs/{id}/diff", "run")
async def get_diff(ctx: Ctx, id: str) -> Diff:
    """What it and those below it changed, as a patch."""
    await _check_run(ctx, id)
    changes = await RunChanges.load(ctx.site.settings(), id)
    return Diff(clip(await changes.diff(), MAX_PATCH, "see `depute diff`"), changes.uncertain)


@routes("POST /runs/{id}/cancel", "run", 204)
async def cancel_run(ctx: Ctx, id: str) -> None:
    """Stop it and all below it. A whole session can then be resumed."""
    await check_own(ctx, session_of(id))
    if not (live := ctx.driver.live.get(session_of(id))):
        raise HTTPException(409, "This server is not running that session.")
    if id == live.session.id:
        live.session.interrupt()
    elif not live.session.cancel(id):
        raise HTTPException(409, "That subagent is not running.")


def _html(step: Step) -> str | None:
    if step.kind == "reply" and step.text and len(step.text) <= MAX_RENDERED:
        return markdown.render(step.text)
    return None
