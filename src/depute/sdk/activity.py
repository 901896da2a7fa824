"""What each run of a session is doing now, folded from its events for a display."""

from msgspec import Struct

from depute.core import events as ev
from depute.core.labels import cost_label, duration_label, usage_label
from depute.core.messages import Usage
from depute.core.report import Report
from depute.core.text import count, one_line


class Activity(Struct):
    spec: ev.RunSpec
    started: float
    since: float  # when it began what it is doing
    doing: str = "thinking"
    calls: int = 0
    open_calls: dict[int, str] = {}  # what each is doing, by its position
    usage: Usage = Usage()  # its own and its children's

    @property
    def title(self) -> str:
        name, task = one_line(self.spec.agent.name, 40), one_line(self.spec.description, 60)
        return f"{name}: {task}" if task else name

    @property
    def level(self) -> int:
        return self.spec.id.count(".") // 2


class Board:
    def __init__(self) -> None:
        self.live: dict[str, Activity] = {}
        self.maps: dict[str, ev.MapProgress] = {}
        self.usage = Usage()

    def hear(self, event: ev.Event) -> Activity | None:
        """Returns the activity of the event's run."""
        if isinstance(event, ev.RunStarted):
            self.live[event.run] = Activity(event.spec, event.at, event.at)
        elif isinstance(event, ev.RunFinished):
            for cut_short in [key for key in self.maps if self.maps[key].run == event.run]:
                del self.maps[cut_short]
            return self.live.pop(event.run, None)
        elif isinstance(event, ev.MapProgress):
            self.maps[event.map] = event
            if event.done == event.total:
                del self.maps[event.map]
        if activity := self.live.get(event.run):
            if isinstance(event, (ev.Replied, ev.Spent)):
                self._spend(activity, event.usage)
            elif doing := _doing(event):
                activity.doing, activity.since = doing, event.at
                if isinstance(event, ev.CallStarted):
                    activity.open_calls[event.position] = doing
                elif isinstance(event, ev.CallFinished):
                    activity.calls += 1
                    activity.open_calls.pop(event.position, None)
                    activity.doing = next(reversed(activity.open_calls.values()), doing)
        return activity

    def _spend(self, activity: Activity | None, usage: Usage) -> None:
        self.usage += usage
        while activity:
            activity.usage += usage
            activity = self.live.get(activity.spec.parent or "")


def _doing(event: ev.Event) -> str | None:
    match event:
        case ev.CallStarted():
            return f"{event.tool} {event.summary[:200]}"
        case ev.CallFinished() | ev.ApprovalAnswered():
            return "thinking"
        case ev.Phase():
            return "thinking" if event.phase == "running" else event.phase
        case ev.ApprovalAsked():
            return "waiting for approval"
        case ev.Notice():
            return event.text
    return None


def outcome_line(report: Report, seconds: float) -> str:
    """`3 tool calls · 12.3k tokens · $0.04 · 4.2s`."""
    parts = [usage_label(report.usage), duration_label(seconds)]
    if report.turns or not report.usage.tokens:  # else it only stood over its children
        parts.insert(0, count(report.receipt.tool_calls, "tool call"))
    return " · ".join(parts)


def map_line(progress: ev.MapProgress) -> str:
    """`40/200 · 2 failed · 1.2M tokens · $0.80, about $4.00 in all`."""
    short = {"failed": progress.failed - progress.stopped, "not done": progress.stopped}
    parts = [f"{number:,} {label}" for label, number in short.items() if number]
    fraction = f"{progress.done - progress.stopped:,}/{progress.total:,}"
    line = " · ".join((fraction, *parts, usage_label(progress.usage)))
    if progress.usage.usd and progress.done < progress.total:
        line += f", about {cost_label(progress.usage.usd / progress.done * progress.total)} in all"
    return line
