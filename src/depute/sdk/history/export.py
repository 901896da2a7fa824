"""A conversation as a file. Markdown keeps every text in code, so none of it becomes markup."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from depute.core.journal import SessionRow
from depute.core.labels import status_label, usage_label
from depute.core.report import Report
from depute.core.text import count, one_line, printable
from depute.sdk.history.transcript import Step, receipt_lines

Transcripts = Mapping[str, list[Step]]


def to_json(value: Any) -> str:
    """In ASCII, so that it holds nothing that a terminal would act on."""
    return json.dumps(msgspec.to_builtins(value))


def with_transcripts(report: Report, steps: Transcripts) -> dict[str, Any]:
    plain = msgspec.structs.asdict(report)
    plain["children"] = [with_transcripts(child, steps) for child in report.children]
    return plain | ({"transcript": steps[report.id]} if report.id in steps else {})


def as_json(session: SessionRow, report: Report, steps: Transcripts) -> str:
    return to_json(with_transcripts(report, steps) | {"session": session}) + "\n"


def as_markdown(session: SessionRow, report: Report, steps: Transcripts) -> str:
    created = datetime.fromtimestamp(session.created, UTC)
    blocks = [
        f"# {_escaped(session.title) or 'Session'}",
        f"Session {session.id} in {_escaped(session.workspace)}, {created:%Y-%m-%d %H:%M} UTC.",
    ]
    for run in report.walk():
        blocks += _run(run, steps[run.id])
    return printable("\n\n".join(blocks)) + "\n"


def _run(run: Report, steps: list[Step]) -> Iterator[str]:
    yield f"## {_escaped(run.agent)} {run.id}"
    facts = status_label(run.status), run.model, count(run.turns, "turn"), usage_label(run.usage)
    yield _escaped(" · ".join(filter(None, (run.description, *facts))))
    for step in steps:
        if step.kind == "call":
            yield f"**{_escaped(step.tool)}**{' (failed)' if step.failed else ''}"
            yield _fenced(step.arguments or step.summary, "json" if step.arguments else "text")
        else:
            about = step.summary or (step.origin and f"from the {step.origin}")
            yield f"**{step.kind.title()}** {_escaped(about)}".rstrip()
        yield "No result was recorded." if step.text is None else _fenced(step.text)
    if run.error:
        yield "**Error**"
        yield _fenced(run.error)
    lines = (f"{label}: {each}" for label, part in receipt_lines(run.receipt) for each in part)
    yield "**Receipt**"
    yield _fenced("\n".join(lines))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~]", r"\\\g<0>", one_line(text, 300))


def _fenced(text: str, language: str = "text") -> str:
    text = printable(text).rstrip("\n")
    fence = "`" * max((len(run) + 1 for run in re.findall("`{3,}", text)), default=3)
    return f"{fence}{language}\n{text}\n{fence}"
