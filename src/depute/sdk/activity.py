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
            if isinstance(event, ev.Replied):
                self._spend(activity, event.reply.usage)
            elif isinstance(event, ev.Spent):
                self._spend(activity, event.usage)
            elif doing := _doing(event):
                activity.doing, activity.since = doing, event.at
                activity.calls += isinstance(event, ev.CallFinished)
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
    parts = count(report.receipt.tool_calls, "tool call"), usage_label(report.usage)
    return " · ".join((*parts, duration_label(seconds)))


def map_line(progress: ev.MapProgress) -> str:
    """`40/200 · 2 failed · 1.2M tokens · $0.80, about $4.00 in all`."""
    failed = f" · {progress.failed:,} failed" if progress.failed else ""
    line = f"{progress.done:,}/{progress.total:,}{failed} · {usage_label(progress.usage)}"
    if progress.usage.usd and progress.done < progress.total:
        line += f", about {cost_label(progress.usage.usd / progress.done * progress.total)} in all"
    return line
