"""A session's events as the protocol's updates, the same when they happen and when replayed.

The top agent's words stream, and each of its calls is a tool call. So is each subagent, at any
depth, with its progress and then its report. A map is one call, however many items it has.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from acp import schema

from depute.bridges.acp.content import KINDS, announced, arguments_of, text, verbatim
from depute.bridges.wording import progress_line, question
from depute.core import events as ev
from depute.core.messages import Reply, ToolCall, Usage
from depute.core.report import Report
from depute.core.text import one_line
from depute.engine.digest import doubts, facts
from depute.sdk.activity import Activity, Board, map_line
from depute.tools.todo import TodoArguments


class Updates:
    def __init__(self, session: str, workspace: str, window: Callable[[], int]) -> None:
        self._top, self._workspace, self._window = session, workspace, window
        self._context, self._spent = 0, Usage()
        self._board = Board()
        self._turn = 0
        self._streamed = False  # the reply under way has come as deltas
        self._gap = ""  # an editor would run two replies together if no call came between them
        self._calls: dict[str, ToolCall] = {}  # the top agent's unanswered ones, by id
        self._unstarted: dict[str, str] = {}  # their tools' names, until the gate lets them run
        self._known: set[str] = set()  # the ids that the editor has been told of
        self._open: set[str] = set()
        self._children: set[str] = set()
        self._lines: dict[str, str] = {}
        self.asked: dict[str, str] = {}  # the tool call that each waiting approval is shown on

    def of(self, event: ev.Event, replayed: bool = False) -> Iterator[Any]:
        activity = self._board.hear(event)
        if isinstance(event, ev.ApprovalAsked | ev.ApprovalAnswered) and not replayed:
            yield from self._approval(event)
        if isinstance(event, ev.MapProgress) and event.map in self._open:
            yield self._change(event.map, content=verbatim(map_line(event)))
        elif event.run == self._top:
            yield from self._of_top(event, replayed)
        elif activity and "-" not in event.run:  # an item of a map, or a run below one
            yield from self._of_child(event, activity, replayed)
        if isinstance(event, ev.Replied | ev.Spent):
            yield from self._usage(event, replayed)

    def leftovers(self) -> Iterator[Any]:
        """End the calls that a stop or a crash left open."""
        for call in sorted(self._open):
            yield self._change(call, status="failed")

    def _of_top(self, event: ev.Event, replayed: bool) -> Iterator[Any]:
        match event:
            case ev.Prompted(origin="user") if replayed:
                kind: Any = "user_message_chunk"
                yield schema.UserMessageChunk(session_update=kind, content=text(event.text))
            case ev.Delta():
                self._streamed |= not event.thinking
                yield said(event.text, thinking=True) if event.thinking else self._say(event.text)
            case ev.Notice() if not replayed:
                self._streamed &= not event.retry
                yield said(f"\n\n[{one_line(event.text, 300)}]\n\n", thinking=not event.retry)
            case ev.Replied():
                yield from self._replied(event.reply, replayed)
            case ev.CallStarted() if (call := self._id(event)) in self._calls:
                self._unstarted.pop(call, None)
                yield self._change(call, status="in_progress", title=_title(event))
            case ev.CallFinished() if (call := self._id(event)) in self._calls:
                yield from self._answered(call, event)
            case ev.RunFinished():
                self._streamed, self._gap = False, ""

    def _say(self, words: str) -> Any:
        gap, self._gap = self._gap, ""
        return said(gap + words)

    def _usage(self, event: ev.Replied | ev.Spent, replayed: bool) -> Iterator[Any]:
        """Of the whole tree. A depute above charges it to its own budget."""
        usage = event.usage
        self._spent += usage
        if event.run == self._top and isinstance(event, ev.Replied):
            self._context = usage.tokens
        if replayed or usage == Usage():
            return
        counts = schema.Usage(
            total_tokens=usage.tokens,
            input_tokens=usage.input_tokens,
            cached_read_tokens=usage.cached_tokens,
            output_tokens=usage.output_tokens,
        )
        yield schema.SessionUpdateTokenUsage(session_update="token_usage", usage=counts)
        usd = self._spent.usd
        yield schema.UsageUpdate(
            session_update="usage_update",
            used=self._context,
            size=self._window(),
            cost=None if usd is None else schema.Cost(amount=usd, currency="USD"),
        )

    def _id(self, event: ev.CallStarted | ev.CallFinished) -> str:
        """Also the id of the child that the call starts, if it does."""
        return f"{self._top}.{self._turn}.{event.position}"

    def _replied(self, reply: Reply, replayed: bool) -> Iterator[Any]:
        if replayed and reply.thinking:
            yield said(reply.thinking, thinking=True)
        if reply.text and not self._streamed:
            yield self._say(reply.text)
        self._gap = "\n\n" if reply.stop == "end" and not reply.calls else ""
        self._turn += 1
        self._streamed = False
        self._calls = {f"{self._top}.{self._turn}.{at}": it for at, it in enumerate(reply.calls)}
        self._unstarted = {call_id: call.name for call_id, call in self._calls.items()}
        for call_id, call in self._calls.items():
            yield self._begin(announced(call_id, call, self._workspace))

    def _answered(self, call_id: str, event: ev.CallFinished) -> Iterator[Any]:
        call, outcome = self._calls.pop(call_id), event.outcome
        self._unstarted.pop(call_id, None)
        if call_id in self._children:  # it ends with its child, which may be in the background
            return
        keeps_diff = KINDS.get(call.name) == "edit" and not outcome.is_error
        yield self._change(
            call_id,
            status="failed" if outcome.is_error else "completed",
            title=_title(event),
            content=None if keeps_diff else verbatim(outcome.text),
        )
        if call.name == "TodoWrite" and not outcome.is_error:
            todos = msgspec.convert(arguments_of(call), TodoArguments, strict=False).todos
            entries = [
                schema.PlanEntry(content=todo.content, priority="medium", status=todo.status)
                for todo in todos
            ]
            yield schema.AgentPlanUpdate(session_update="plan", entries=entries)

    def _of_child(self, event: ev.Event, activity: Activity, replayed: bool) -> Iterator[Any]:
        run = event.run
        if isinstance(event, ev.RunStarted):
            self._children.add(run)
            yield self._show(run, "↳ " * (activity.level - 1) + activity.title, "in_progress")
        elif isinstance(event, ev.RunFinished):
            self._lines.pop(run, None)
            report = event.report
            status = "completed" if report.status == "completed" else "failed"
            yield self._change(run, status=status, content=verbatim(_account(report)))
        elif replayed or isinstance(event, ev.Delta):
            return
        elif (line := progress_line(activity)) != self._lines.get(run):
            self._lines[run] = line
            yield self._change(run, content=verbatim(line))

    def _approval(self, event: ev.ApprovalAsked | ev.ApprovalAnswered) -> Iterator[Any]:
        if isinstance(event, ev.ApprovalAnswered):
            if self.asked.pop(event.id, None) == event.id:
                status = "failed" if event.answer == "no" else "completed"
                yield self._change(event.id, status=status)
            return
        calls = [call for call, tool in self._unstarted.items() if tool == event.tool]
        # Edits and commands keep their order. Among other calls it could be any.
        certain = len(calls) == 1 or KINDS.get(event.tool) == "edit"
        self.asked[event.id] = (
            calls[0] if event.run == self._top and calls and certain else event.id
        )
        if self.asked[event.id] == event.id:
            yield self._show(event.id, question(event), "pending", KINDS.get(event.tool, "other"))

    def _show(self, call: str, title: str, status: Any, kind: Any = "other") -> Any:
        if call in self._known:
            self._open.add(call)
            return self._change(call, title=title, status=status)
        return self._begin(
            schema.ToolCallStart(
                session_update="tool_call", tool_call_id=call, title=title, status=status, kind=kind
            )
        )

    def _begin(self, start: schema.ToolCallStart) -> schema.ToolCallStart:
        self._known.add(start.tool_call_id)
        self._open.add(start.tool_call_id)
        return start

    def _change(self, call: str, **fields: Any) -> schema.ToolCallProgress:
        if fields.get("status") in ("completed", "failed"):
            self._open.discard(call)
        given = {name: value for name, value in fields.items() if value is not None}
        return schema.ToolCallProgress(
            session_update="tool_call_update", tool_call_id=call, **given
        )


def said(words: str, thinking: bool = False) -> Any:
    if thinking:
        return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text(words))
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=text(words))


def _title(event: ev.CallStarted | ev.CallFinished) -> str:
    return one_line(f"{event.tool} {event.summary}", 200)


def _account(report: Report) -> str:
    head = "; ".join([report.status, *doubts(report), *facts(report)])
    return "\n\n".join(filter(None, (head, report.error, report.text)))
