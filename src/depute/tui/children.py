"""A subagent as one live line, and a map as one line with a bar."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from textual.strip import Strip

from depute.core import events as ev
from depute.core.labels import cost_label, duration_label, short_number, status_mark
from depute.core.report import Report
from depute.core.text import clip, count, one_line, some
from depute.engine.digest import STOPPED, doubts
from depute.sdk.activity import Activity, map_line
from depute.tui import ink
from depute.tui.blocks import Block, Call, Indented, Look, laid_out
from depute.tui.ink import ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, Part

WIDE = 100  # columns from which the figures are spelled out
TROUBLES = 3  # items of a map that are shown for what went wrong
FEW_ITEMS = 8  # the tree folds away the sound, finished items of a larger map
REPORT_LINES = 6


class Branch(Block):
    """What a run started, below the line that stands for it."""

    group = "children"

    def __init__(self, run_id: str, parent: Branch | None) -> None:
        self.id, self.parent = run_id, parent
        self.below: list[Branch] = []
        self.live = True
        if parent:
            parent.below.append(self)
            parent.changed()

    def headline(self, width: int) -> Strip:
        raise NotImplementedError

    def changed(self) -> None:
        super().changed()
        if self.parent:
            self.parent.changed()

    def listed(self) -> list[Branch]:
        return self.below

    def walk(self, lead: str = "") -> Iterator[tuple[str, Branch]]:
        """All below it, each with the lines that draw the tree."""
        for branch in (listed := self.listed()):
            last = branch is listed[-1]
            yield lead + ("└ " if last else "├ "), branch
            yield from branch.walk(lead + ("  " if last else "│ "))


class Child(Branch):
    def __init__(self, activity: Activity, parent: Branch | None) -> None:
        super().__init__(activity.spec.id, parent)
        self.activity, self.spec = activity, activity.spec
        self.background = self.spec.background
        self.task = ""
        self.steps: list[Call] = []
        self.report: Report | None = None
        self.problems: list[str] = []
        self._resumable = False

    @property
    def status(self) -> str:
        if self.live:
            return "queued" if self.activity.doing == "queued" else "running"
        if not self.report or (self.report.status == "cancelled" and self._resumable):
            return "interrupted"
        return self.report.status

    def restart(self, activity: Activity) -> None:
        activity.usage, activity.calls = self.activity.usage, self.activity.calls
        self.activity, self.live, self.report, self.problems = activity, True, None, []
        self.changed()

    def finish(self, report: Report | None, resumable: bool = True) -> None:
        self.live, self.report, self._resumable = False, report, resumable
        if report:
            self.problems = doubts(report)
            said = report.status == "cancelled" or (
                report.status == "check_failed" and self.problems
            )
            if report.error and not said:
                self.problems.insert(0, report.error)
        for step in self.steps:
            step.stop()
        self.changed()

    def headline(self, width: int) -> Strip:
        spec, activity, status = self.spec, self.activity, self.status
        name = f" {one_line(spec.agent.name, 24)} ", BOLD
        if status == "queued":
            return ink.row(width, ("○", DIM), name, (spec.description, ""), right=[(status, DIM)])
        if not self.live:
            style = DOUBT if self.problems else GOOD
            style = {"completed": style, "cancelled": DIM, "interrupted": DIM}.get(status, BAD)
            word = "done" if status == "completed" else status.replace("_", " ")
            mark = "!" if style == DOUBT else status_mark(status)
            right = [(word, style), (self._figures(width), DIM)]
            return ink.row(width, (mark, style), name, (spec.description, ""), right=right)
        doing = activity.doing
        if doing == "waiting" or doing.startswith(("Agent ", "AgentMap ")):
            doing = "waiting for subagents"
        last = self.steps[-1] if self.steps and doing == "thinking" else None
        facts = ["background"] * self.background + [count(activity.calls, "call")]
        facts.append(elapsed(time.time() - activity.started))
        return ink.row(
            width,
            (ink.spinner(), ACCENT),
            name,
            (ink.cut(spec.description, width // 3), ""),
            (" · ", DIM),
            (doing, DOUBT if doing == "waiting for approval" else ACCENT),
            (f" after {last.tool} {last.summary[:200]}" if last else "", DIM),
            right=[("  ".join(facts), DIM)],
        )

    def _figures(self, width: int) -> str:
        usage = self.report.usage if self.report else self.activity.usage
        calls = self.report.receipt.tool_calls if self.report else self.activity.calls
        model = short_model(self.spec.model)
        used, tokens, cost = count(calls, "call"), short_number(usage.tokens), cost_label(usage.usd)
        if width < WIDE:
            return f"  {ink.cut(model, 12)}  {used}  {tokens} tok  {cost}"
        return f"  {ink.cut(model, 22)}  {used:>8}  {tokens:>5} tokens  {cost:>7}"

    def draw(self, look: Look) -> list[Strip]:
        inner = replace(look, width=look.width - 2)
        width, report, body = inner.width, self.report, []
        if look.expanded:
            task = ink.prose(clip(self.task, 2000), width - 2, DIM)
            body += ink.behind(ink.shortened(task, 2, width - 2), ("→ ", DIM))
            body += [ink.row(width, *step.heading()) for step in self.steps]
        for block in laid_out(self.below, look.expanded):
            body += block.lines(inner)
        if report and look.expanded and report.text:
            text = ink.prose(clip(report.text.strip(), 4000), width - 2)
            body += ink.behind(ink.shortened(text, REPORT_LINES, width - 2), ("← ", DIM))
        if report and (changed := report.receipt.files_changed):
            checks = report.receipt.checks
            passed = " · check passed" if checks and checks[-1].exit_code == 0 else ""
            body.append(ink.row(width, (f"changed {some(changed)}", DIM), (passed, GOOD)))
        for problem in self.problems:
            style = DOUBT if self.status == "completed" else BAD
            body += ink.prose(one_line(problem, 400), width, style, ("↳ ", style))
        return [self.headline(look.width), *ink.behind(body, ("  ", ""))]


class Fanout(Branch):
    def __init__(self, plan: ev.MapPlanned, parent: Branch | None) -> None:
        super().__init__(f"{plan.run}.{plan.key}", parent)
        self._agent = one_line(plan.task.agent.name, 24)
        self.task = one_line(plan.task.prompt, 2000)
        self.unfolded = False  # the tree shows all its items
        self.progress = ev.MapProgress(map=self.id, total=len(plan.items))
        self._troubled: dict[Child, None] = {}
        self._items: list[Block] = []

    @property
    def unstarted(self) -> int:
        return self.progress.total - len(self.below)

    def listed(self) -> list[Branch]:
        if self.unfolded or len(self.below) <= FEW_ITEMS:
            return self.below
        return [item for item in self.below if item.live or item in self._troubled]

    def tally(self, child: Child, sign: int) -> None:
        """Count an item that ended, or with -1 one that starts again."""
        self.progress.done += sign
        self.progress.failed += sign * (child.status != "completed")
        self.progress.stopped += sign * (child.status in ("interrupted", *STOPPED))
        self._troubled.pop(child, None)
        if sign > 0 and child.problems:
            self._troubled[child] = None
        self.live = self.live or sign < 0

    def headline(self, width: int) -> Strip:
        progress = self.progress
        mark: Part = (ink.spinner(), ACCENT)
        ended = progress.done - progress.stopped
        if not self.live:
            failed, stopped = progress.failed + self.unstarted, progress.stopped + self.unstarted
            progress = replace(progress, failed=failed, stopped=stopped)
            mark = ("!", DOUBT) if self._troubled else ("✓", GOOD)
            if failed:
                mark = ("✗", BAD) if self._troubled else ("■", DIM)
        length = 24 if width >= WIDE else 12
        filled = length * ended // max(progress.total, 1)
        estimates = self.live and progress.done  # of the whole cost, which needs a first item
        line = map_line(progress) if estimates else map_line(replace(progress, total=progress.done))
        return ink.row(
            width,
            mark,
            (f" {self._agent} ×{progress.total:,} ", BOLD),
            ("━" * filled, mark[1]),
            ("─" * (length - filled), DIM),
            (f" {ended:,}/{progress.total:,}", ""),
            (line[line.index(" ") :], DIM),
        )

    def draw(self, look: Look) -> list[Strip]:
        lines = [self.headline(look.width)]
        if not look.expanded:
            worst = sorted(self._troubled, key=lambda child: child.status == "completed")
            lines += [line for child in worst[:TROUBLES] for line in Indented(child).lines(look)]
            if len(worst) > TROUBLES:
                more = f"  … {len(worst) - TROUBLES:,} more to look at (Ctrl+T)"
                lines.append(ink.row(look.width, (more, DOUBT)))
        return lines

    def expansion(self) -> Sequence[Block]:
        self._items += map(Indented, self.below[len(self._items) :])
        return self._items


def elapsed(seconds: float) -> str:
    """In whole seconds, so that a line does not flicker."""
    return f"{int(seconds)}s" if seconds < 60 else duration_label(seconds)


def short_model(name: str) -> str:
    return name.rpartition("/")[2].removeprefix("claude-")
