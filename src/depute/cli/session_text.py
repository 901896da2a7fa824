"""Sessions as text for a terminal or a pipe."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from unicodedata import east_asian_width

from depute.cli.width import output_width
from depute.core.journal import SessionRow
from depute.core.labels import cost_label, duration_label, status_label, status_mark, usage_label
from depute.core.report import Report
from depute.core.text import count, one_line, printable
from depute.sdk.history.costs import Costs
from depute.sdk.history.transcript import Step, receipt_lines

CHILDREN = 40  # shown under one parent
LINES = 12  # shown of a result, or of one part of a receipt

_SENDERS = {"user": "User", "parent": "Parent", "child": "Child's report", "harness": "depute"}


def listing(rows: Sequence[SessionRow]) -> str:
    table = [("ID", "USED", "STATUS", "AGENTS", "COST", "FOLDER", "TITLE")]
    table += [
        (
            row.id,
            _when(row.updated),
            status_label(row.status),
            str(row.agents),
            "-" if row.usage.usd is None else cost_label(row.usage.usd),
            one_line(os.path.basename(row.workspace), 18),
            "[archived] " * row.archived + row.title,
        )
        for row in rows
    ]
    return _table(table, right=(3, 4))


def heading(session: SessionRow) -> str:
    facts = f"Session {session.id}", _when(session.created), session.workspace
    return printable(" · ".join(facts) + " · archived" * session.archived) + "\n"


def tree(report: Report, seconds: Mapping[str, float], everything: bool) -> str:
    def rows(run: Report, lead: str, indent: str) -> Iterator[tuple[str, ...]]:
        ending = "" if run.status == "completed" else f"{run.status.replace('_', ' ')}: "
        yield (
            f"{lead}{status_mark(run.status)} {one_line(run.agent, 30)}",
            run.id,
            count(run.receipt.tool_calls, "call"),
            usage_label(run.usage),
            duration_label(seconds[run.id]) if run.id in seconds else "",
            (ending + one_line(run.item or run.description)).removesuffix(": "),
        )
        shown = run.children
        if len(shown) > CHILDREN and not everything:
            shown = sorted(shown, key=lambda child: child.status == "completed")[:CHILDREN]
        hidden = len(run.children) - len(shown)
        for child in shown:
            last = child is shown[-1] and not hidden
            branch, below = ("└─ ", "   ") if last else ("├─ ", "│  ")
            yield from rows(child, indent + branch, indent + below)
        if hidden:
            yield f"{indent}└─ {hidden:,} more", "", "", "", "", ""

    return _table(list(rows(report, "", "")), right=(2, 3, 4))


def cost_tables(costs: Costs) -> str:
    table: list[tuple[str, ...]] = []
    for kind, entries in costs.items():
        if used := {name: cost for name, cost in entries.items() if cost["usage"].tokens}:
            title = f"Cost {kind.replace('_', ' ')}"
            table += [("",) * 6, (title, "runs", "input", "cached", "output", "cost")]
        for name, cost in used.items():
            usage = cost["usage"]
            numbers = cost["runs"], usage.input_tokens, usage.cached_tokens, usage.output_tokens
            cells = (f"{number:,}" for number in numbers)
            table.append((f"  {one_line(name, 50)}", *cells, cost_label(usage.usd)))
    return _table(table, right=(1, 2, 3, 4, 5)) + "\n" if table else ""


def story(run: Report, steps: Sequence[Step], full: bool) -> str:
    """One run's task, steps and receipt."""
    facts = run.agent, run.id, run.model, count(run.turns, "turn"), status_label(run.status)
    lines = ["", f"── {' · '.join(filter(None, facts))} ──"]
    for at, step in enumerate(steps):
        text = step.text or ""
        if step.kind == "prompt":
            sender = _SENDERS[step.origin] if at else "Task"
            lines += ["", f"{sender}:", *_indented(text, "  ")]
        elif step.kind == "reply" or (step.kind == "thinking" and full):
            lines += ["", "Thinking:" if step.kind == "thinking" else "Reply:"]
            lines += _indented(text, "  ")
        elif step.kind == "note":
            lines += ["", *_indented(text, "  ! ")]
        elif step.kind != "thinking":
            about = step.arguments if full else one_line(step.summary or step.arguments, 200)
            lines += ["", f"  {'✗' if step.failed else '→'} {step.tool or 'Check'} {about}"]
            result = _indented("(no result)" if step.text is None else text, "    │ ")
            lines += result if full else _cut(result, "    │ ")
    if run.error:
        lines += ["", "Error:", *_indented(run.error, "  ")]
    lines += ["", "Receipt:"]
    for label, entries in receipt_lines(run.receipt):
        entries = [one_line(entry, 100_000) for entry in entries]
        for at, entry in enumerate(entries if full else _cut(entries, "")):
            lines.append(f"  {'' if at else label:<13}  {entry}")
    return printable("\n".join(lines))


def _indented(text: str, margin: str) -> list[str]:
    return [(margin + line).rstrip() for line in text.strip("\n").splitlines()]


def _cut(lines: list[str], margin: str) -> list[str]:
    shown = [line if len(line) <= 300 else f"{line[:299]}…" for line in lines[: LINES + 1]]
    if len(lines) > LINES + 1:
        shown[LINES:] = [f"{margin}… {len(lines) - LINES:,} more (--full)"]
    return shown


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def _width(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(east_asian_width(c) in "WF" for c in text))


def _table(rows: Sequence[Sequence[str]], right: Sequence[int]) -> str:
    """Aligned columns. At a terminal the last one is cut to fit, if it is text."""
    last = len(rows[0]) - 1
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    room = output_width() - sum(widths[:-1]) - 2 * last
    lines = []
    for row in rows:
        cells = []
        for at, cell in enumerate(row):
            padding = " " * (widths[at] - _width(cell))
            if at in right:
                cells.append(padding + cell)
            else:
                cells.append(one_line(cell, max(room, 20)) if at == last else cell + padding)
        lines.append("  ".join(cells).rstrip())
    return printable("\n".join(lines))
