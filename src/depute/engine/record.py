"""A run's state, derived from its events by the same code while it runs and when it is replayed."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from depute.core import events as ev
from depute.core.messages import Message, Reply, ToolCall, ToolResult, Usage, UserMessage
from depute.core.report import Denial, Report
from depute.core.tool import Outcome
from depute.engine.receipt import Evidence


class Record:
    def __init__(self, spec: ev.RunSpec, parent: "Record | None" = None) -> None:
        self.spec = spec
        self.parent = parent
        self.evidence = Evidence()
        self.usage = Usage()
        self.turns = 0
        self.first_turn = 0  # `turns` when it got its latest task; the turn limit counts from here
        self._fresh = True  # it has not replied since it was last started
        self.text = ""
        self._cut_off = False  # the output limit ended `text`, so the next reply continues it
        self.asked: list[str] = []  # what the user or its parent has told it
        self.summaries = 0
        self.last_reply: Reply | None = None
        self.reply_due = False
        self.inbox: list[ev.Prompted] = []
        self.keys: frozenset[str] = frozenset()
        self.calls: tuple[ToolCall, ...] = ()  # of the latest reply, until all are answered
        self.outcomes: dict[int, Outcome] = {}
        self.in_flight: dict[int, ev.CallStarted] = {}  # effectful calls with no outcome yet
        self.failures: dict[tuple[str, str], int] = {}  # turns that a call failed in, unbroken
        self.reports: dict[str, Report] = {}  # of children that have ended
        self.unfinished: dict[str, Record] = {}  # children that a resume would carry on
        self.maps: dict[str, tuple[str, ...]] = {}  # the items of each map, by its key
        self.open_maps: dict[str, ev.MapPlanned] = {}  # its model's, by id, while items are left
        self.program: ev.ProgramStarted | None = None  # an external runtime's latest launch
        self.launched = False  # and it has not been seen to end
        self.ended: ev.RunFinished | None = None
        self.evidence.untrusted = spec.untrusted
        if parent and spec.fork_at is not None:
            self.evidence.seen |= parent.evidence.seen
            self.evidence.versions |= parent.evidence.versions

    @property
    def report(self) -> Report | None:
        if self.ended is None:
            return None
        return replace(self.ended.report, usage=self.usage, children=list(self.reports.values()))

    def awaits(self, child: str) -> bool:
        """Whether the call that started this child or map still has no result."""
        turn, position = child.rsplit(".", 2)[1:]
        started_now = bool(self.calls) and int(turn) == self.turns
        return started_now and int(position.partition("-")[0]) not in self.outcomes

    def message_from(self, child: str) -> ev.Prompted | None:
        """The latest report of a child that waits to be read."""
        return next((message for message in reversed(self.inbox) if message.child == child), None)

    def apply(self, event: ev.Event) -> Sequence[Message]:
        """Take in an event, and return the messages that it adds to the context."""
        match event:
            case ev.CallStarted():
                if event.effectful:
                    self.in_flight[event.position] = event
            case ev.CallFinished():
                return self._answered(event)
            case ev.Replied():
                return self._replied(event.reply)
            case ev.Prompted():
                self.inbox.append(event)
                if event.key:
                    self.keys |= {event.key}
                if self._fresh and event.origin in ("user", "parent"):  # a new task
                    self.text, self.first_turn = "", self.turns
            case ev.Delivered():
                waiting, self.inbox, self.reply_due = self.inbox, [], True
                self.asked += [m.text for m in waiting if m.origin in ("user", "parent")]
                return [UserMessage(message.text, message.images) for message in waiting]
            case ev.RunStarted():
                self._started(event.spec)
            case ev.RunFinished():
                self._finished(event)
            case ev.Collected():
                collected = self.message_from(event.child)
                self.inbox = [message for message in self.inbox if message is not collected]
            case ev.Closed():
                self.unfinished.pop(event.id, None)
                self.open_maps.pop(event.id, None)
            case ev.MapPlanned():
                self.maps[event.key] = event.items
                if not event.direct:
                    self.open_maps[f"{self.spec.id}.{event.key}"] = event
            case ev.Rerouted():
                notes = (*self.spec.notes, event.note)
                self.spec = replace(self.spec, model=event.model, effort=event.effort, notes=notes)
            case ev.ProgramStarted():
                self.program, self.launched = event, True
            case ev.ProgramEnded():
                self.program = self.program and replace(self.program, total=event.total)
                self.launched, self.reply_due = False, not event.answered
                noted = dict.fromkeys((*self.spec.notes, *event.notes))
                self.spec = replace(self.spec, notes=tuple(noted))
            case ev.Compacted():
                self.summaries += bool(event.dropped)
            case ev.Tainted():
                self.evidence.untrusted = True
            case ev.Spent():
                self._spend(event.usage)
            case ev.Accounted():
                self.evidence.add_changes(event.changes)
                self.evidence.commands += [event.command] if event.command else []
            case ev.Refused():
                self.evidence.denied.append(Denial(event.tool, event.reason))
            case ev.Checked():
                self.evidence.checks.append(event.check)
            case ev.Merged():
                self.evidence.merge = event.merge
                self.evidence.add_changes(event.changes)
        return ()

    def _started(self, spec: ev.RunSpec) -> None:
        if not (self.ended and self.ended.resumable):
            self.first_turn = self.turns
        self.spec, self.ended, self._fresh = spec, None, True
        self.evidence.untrusted |= spec.untrusted
        self.failures.clear()
        if self.parent:
            self.parent.unfinished[spec.id] = self

    def _replied(self, reply: Reply) -> Sequence[Message]:
        begun = self.text + reply.text if self._cut_off else reply.text
        self.text = begun or self.text
        self._cut_off = reply.stop == "length" and bool(begun) and not reply.calls
        self.turns += 1
        self._fresh = False
        self.last_reply, self.calls, self.reply_due = reply, reply.calls, False
        self._spend(reply.usage)
        return (reply,)

    def _answered(self, event: ev.CallFinished) -> Sequence[Message]:
        self.evidence.add(event.tool, event.outcome)
        self.in_flight.pop(event.position, None)
        self.outcomes[event.position] = event.outcome
        if len(self.outcomes) < len(self.calls):
            return ()
        results = [
            ToolResult(call.id, outcome.text, outcome.is_error, outcome.images)
            for position, call in enumerate(self.calls)
            for outcome in (self.outcomes[position],)
        ]
        if all(result.is_error for result in results):
            for key in {(call.name, call.arguments) for call in self.calls}:
                self.failures[key] = self.failures.get(key, 0) + 1
        else:
            self.failures.clear()
        self.calls, self.reply_due = (), True
        self.outcomes.clear()
        return results

    def _spend(self, usage: Usage) -> None:
        self.usage += usage
        if self.parent:
            self.parent._spend(usage)

    def _finished(self, event: ev.RunFinished) -> None:
        self.ended = event
        if (parent := self.parent) and (report := self.report):
            parent.reports[report.id] = report
            if not event.resumable:
                parent.unfinished.pop(report.id, None)
            if not self.spec.direct:
                parent.evidence.seen |= self.evidence.seen
                parent.evidence.untrusted |= self.evidence.untrusted


def replay(events: Iterable[ev.Event]) -> Record | None:
    """The record of the first run in `events`, with all that its descendants add to it."""
    records: dict[str, Record] = {}
    for event in events:
        if isinstance(event, ev.RunStarted) and event.run not in records:
            records[event.run] = Record(event.spec, records.get(event.spec.parent or ""))
        if record := records.get(event.run):
            record.apply(event)
    return next(iter(records.values()), None)
