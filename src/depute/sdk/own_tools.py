"""depute's own operations as tools. They see what the run's user, workspace and grant see."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from depute.agents.offer import Offer
from depute.core.errors import ToolError, UsageError
from depute.core.events import session_of
from depute.core.text import clip, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool
from depute.engine.digest import digest
from depute.policy.bounds import bounds_of
from depute.policy.grants import why_not_named
from depute.sdk.history.sessions import History
from depute.sdk.settings.levels import Settings

A = TypeVar("A")

MAX_ROWS = 50
MAX_TEXT = 30_000  # characters of a report


class Search(Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(description="Words to look for; leave out for all")] = ""


class RunId(Struct, forbid_unknown_fields=True):
    id: Annotated[str, Meta(description="A session's or a subagent's id")]


class Operation(Tool[A]):
    def __init__(self, settings: Settings, offer: Offer, user: str | None) -> None:
        self._settings, self._offer, self._user = settings, offer, user

    def prepare(self, arguments: A, caller: Caller) -> Action:
        async def run(permit: Permit) -> Outcome:
            return await self.answer(arguments, caller)

        shown = msgspec.json.encode(arguments).decode()
        return Action(Intent(self.name, "query", one_line(shown)), run)

    async def answer(self, arguments: A, caller: Caller) -> Outcome:
        raise NotImplementedError

    def _history(self) -> History:
        return History(self._settings.home, self._settings.env)


class ListAgents(Operation[Search]):
    name = "mcp__depute__list_agents"
    description = "Lists the subagents that this session offers."
    arguments = Search

    async def answer(self, arguments: Search, caller: Caller) -> Outcome:
        offer, bounds = self._offer, bounds_of(caller.grant, "Agent")
        found = offer.find(arguments.query, MAX_ROWS) if arguments.query.strip() else offer.agents
        agents = [agent for agent in found if not bounds.why_not_name(agent.name)]
        lines = [f"{agent.name}: {one_line(agent.description, 200)}" for agent in agents[:MAX_ROWS]]
        if more := len(agents) - len(lines):
            lines.append(f"[{more:,} more; give a query]")
        return Outcome("\n".join(lines) or "No agent matches.")


class SearchSessions(Operation[Search]):
    name = "mcp__depute__search_sessions"
    description = "Finds the user's sessions in this workspace, newest first: id, status, title."
    arguments = Search

    async def answer(self, arguments: Search, caller: Caller) -> Outcome:
        async with self._history() as history:
            rows = await history.journal.sessions(
                workspace=str(self._settings.workspace),
                user=self._user,
                search=arguments.query,
                limit=MAX_ROWS,
            )
        lines = [f"{row.id} ({row.status}) {row.title}" for row in rows]
        return Outcome("\n".join(lines) or "No session matches.")


class ReadReport(Operation[RunId]):
    name = "mcp__depute__read_report"
    description = "Reads the report and receipt of one of the user's runs in this workspace."
    arguments = RunId

    async def answer(self, arguments: RunId, caller: Caller) -> Outcome:
        run = arguments.id.strip()
        absent = ToolError(f"This user has no run {one_line(run)} in this workspace.")
        async with self._history() as history:
            session = await history.journal.session(session_of(run))
            if not session or session.workspace != str(self._settings.workspace):
                raise absent
            if self._user not in (None, session.user):
                raise absent
            try:
                report = await history.report(run)
            except UsageError:
                raise absent from None
        receipts = [each.receipt for each in report.walk()]
        # A report can quote whatever its run read.
        blind = why_not_named(caller.grant, "Read")
        for path in (path for receipt in receipts for path in receipt.files_read):
            if blind or caller.view.hides(path):
                raise ToolError("That run read files that this run may not read.")
        children = [f"{each.id} {each.agent} ({each.status})" for each in report.children]
        text = "\n".join([digest(report), *children[:MAX_ROWS]])
        return Outcome(clip(text, MAX_TEXT), untrusted=any(each.untrusted for each in receipts))


OPERATIONS = ListAgents, SearchSessions, ReadReport
