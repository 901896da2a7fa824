"""Figures, and the log of who decided and changed what."""

from time import time
from typing import Annotated, Literal

from fastapi import Query
from msgspec import Struct

from depute.core.journal import Figures, LogEntry
from depute.sdk.history.audit import read_log
from depute.web.routing import Ctx, Paged, Routes

routes = Routes("dashboard")

Kind = Literal["approved", "refused", "denied", "changed"]


class Dashboard(Struct):
    first_day: int  # days since 1970, UTC
    last_day: int
    figures: list[Figures]


class Log(Struct):
    entries: list[LogEntry]
    next: int | None


@routes("GET /dashboard", "run")
async def get_dashboard(ctx: Ctx, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Dashboard:
    """Totals of the runs that have ended, for each agent, model, outcome and day."""
    today = int(time() // 86_400)
    figures = await ctx.history.journal.figures(since_day=today - days + 1, user=ctx.user.scope)
    return Dashboard(today - days + 1, today, figures)


@routes("GET /log", None)
async def get_log(ctx: Ctx, page: Paged, kind: Kind | None = None) -> Log:
    """Newest first: decisions in sessions that the user sees, and with view-agents, changes."""
    kinds = {"approved", "refused", "denied"} if ctx.user.may("run") else set()
    kinds |= {"changed"} if ctx.user.may("view-agents") else set()
    entries = await read_log(
        ctx.site.settings(),
        ctx.history.journal,
        user=ctx.user.scope,
        kinds=kinds & {kind} if kind else kinds,
        limit=page.end + 1,
    )
    return Log(*page.of(entries))
