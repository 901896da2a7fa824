"""Progress on standard error: a line for each thing that ends, and at a terminal a live view."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from depute.core import events as ev
from depute.core.labels import status_label, status_mark
from depute.core.text import one_line, printable, some
from depute.engine.digest import doubts
from depute.sdk.activity import Activity, Board, map_line, outcome_line

if TYPE_CHECKING:
    from depute.cli.live import LiveView


class Progress:
    def __init__(self, quiet: bool, hints: bool = True) -> None:
        self._quiet, self._hints = quiet, hints
        self._board = Board()
        self._live: LiveView | None = None
        self._ending: list[tuple[str, str]] = []  # the top run's lines, which follow its answer
        self._held: list[tuple[str, str]] | None = None

    def __enter__(self) -> None:
        if sys.stderr.isatty() and not self._quiet:
            from depute.cli.live import LiveView

            self._live = LiveView(self._board)

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.close()
        for text, style in self._ending:
            self.line(text, style)

    def line(self, text: str, style: str = "") -> None:
        if self._held is not None:
            self._held.append((text, style))
        elif self._live:
            self._live.print(printable(text), style)
        else:
            with suppress(OSError):  # a closed log must not end the work
                sys.stderr.write(f"{printable(text)}\n")

    def warn(self, text: str) -> None:
        self.line(f"depute: {text}", "yellow")

    @contextmanager
    def aside(self, stream: TextIO) -> Iterator[None]:
        """Leave the terminal to somebody else for a while."""
        if self._held is not None or not stream.isatty():
            yield
            return
        held: list[tuple[str, str]] = []
        self._held = held
        if self._live:
            self._live.hide()
        try:
            yield
        finally:
            self._held = None
            for text, style in held:
                self.line(text, style)
            if self._live:
                self._live.show()

    def hear(self, event: ev.Event) -> None:
        if not (activity := self._board.hear(event)):
            return
        is_top = activity.spec.parent is None
        if isinstance(event, ev.RunFinished) and is_top:
            self._ending = self._summary(activity, event)
        elif self._quiet:
            pass
        elif isinstance(event, ev.CallFinished):
            if event.outcome.denied:
                why = one_line(event.outcome.text, 400)
                self._say(activity, f"! {event.agent}: {event.tool} refused. {why}", "yellow")
            elif is_top and event.tool != "Agent":
                mark = "✗" if event.outcome.is_error else "·"
                self.line(f"{mark} {event.tool} {one_line(event.summary, 100)}", "dim")
        elif isinstance(event, ev.RunStarted):
            if not (is_top or self._live or event.spec.item is not None):
                self._say(activity, f"→ {activity.title}")
        elif isinstance(event, ev.RunFinished):
            self._ended(activity, event)
        elif isinstance(event, ev.Notice):
            self._say(activity, f"… {event.agent}: {one_line(event.text, 200)}", "dim")
        elif isinstance(event, ev.MapProgress) and event.done:
            step = event.total if self._live else max(1, event.total // 20)
            if event.done % step == 0 or event.done == event.total:
                self.line(f"map: {map_line(event)}")

    def _say(self, activity: Activity, text: str, style: str = "") -> None:
        self.line("  " * max(activity.level - 1, 0) + text, style)

    def _ended(self, activity: Activity, event: ev.RunFinished) -> None:
        report = event.report
        good = report.status == "completed"
        problems = [*filter(None, [report.error]), *doubts(report)]
        # A map that is stopped says so once, and not for each item.
        if report.item is None or (problems and not event.resumable):
            status = "" if good else f"{report.status.replace('_', ' ')} · "
            facts = status + outcome_line(report, event.at - activity.started)
            line = f"{status_mark(report.status)} {activity.title} · {facts}"
            self._say(activity, line, "green" if good else "red")
            if changed := report.receipt.files_changed:
                self._say(activity, f"  changed {some(changed)}", "dim")
            for problem in problems:
                self._say(activity, f"  {one_line(problem, 400)}", "yellow")

    def _summary(self, activity: Activity, event: ev.RunFinished) -> list[tuple[str, str]]:
        report = event.report
        lines = [(f"depute: {one_line(report.error, 2000)}", "red")] if report.error else []
        if self._quiet or (report.status == "failed" and not report.usage.tokens):
            return lines
        facts = outcome_line(report, event.at - activity.started)
        lines.append((f"{status_label(report.status)} · {facts} · {report.model}", "bold"))
        if changed := report.receipt.files_changed:
            lines.append((f"  changed {some(changed)}", "dim"))
        lines += [(f"  {note}", "yellow") for note in (*doubts(report), *report.receipt.notes)]
        if self._hints:
            lines.append((f"  details: depute sessions show {report.id}", "dim"))
        if self._hints and event.resumable:
            lines.append((f"  carry on: depute resume {report.id}", "dim"))
        return lines
