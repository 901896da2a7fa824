"""Tool results: the data for programs, and the same in brief for a model."""

from collections.abc import Sequence
from typing import Any

import msgspec
from mcp import types

from depute.core.messages import Usage
from depute.core.report import Report
from depute.core.text import one_line
from depute.engine.digest import digest, map_digest
from depute.sdk.batch import Batch

MAX_PAGE = 1_000_000  # bytes of a map's reports in one result
MAP_TEXT = 60_000  # characters; callers cut a longer result
FETCH = "status"


def result(text: str, data: Any = None, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=msgspec.to_builtins(data),
        is_error=failed,
    )


def of_report(report: Report, offset: int = 0) -> types.CallToolResult:
    lines = [digest(report, offset, fetch=FETCH), *_refusals([report])]
    return result("\n".join(lines), report, report.status != "completed")


def of_batch(batch: Batch, offset: int = 0) -> types.CallToolResult:
    ordered = sorted(batch.reports, key=lambda report: int(report.id.rpartition("-")[2]))
    page = _first_page(ordered[offset:])
    after = offset + len(page)
    data = {
        "id": batch.id,
        "status": batch.status,
        "error": batch.error,
        "total": batch.total,
        "usage": sum((report.usage for report in ordered), Usage()),
        "reports": page,
        "next_offset": after if after < len(ordered) else None,
    }
    lines = [f"Map {batch.id}: {batch.status}. {one_line(batch.error or '', 2000)}".strip()]
    lines += [map_digest(ordered[offset:], MAP_TEXT, FETCH), *_refusals(ordered[offset:])]
    return result("\n".join(lines), data, batch.status != "completed")


def _refusals(reports: Sequence[Report]) -> list[str]:
    """The user sees nothing of depute but this, and a reason names the flag that would allow it."""
    runs = (run for report in reports for run in report.walk())
    reasons = {denial.tool: denial.reason for run in runs for denial in run.receipt.denied}
    return [f"Denied {one_line(f'{tool}: {why}', 500)}" for tool, why in reasons.items()][:5]


def _first_page(reports: Sequence[Report]) -> Sequence[Report]:
    size = 0
    for taken, report in enumerate(reports):
        if (size := size + len(msgspec.json.encode(report))) > MAX_PAGE and taken:
            return reports[:taken]
    return reports


def running(run: str, progress: str) -> dict[str, str]:
    advice = f'Not done yet. Call status with id "{run}" for the result.'
    return {"id": run, "status": "running", "progress": progress, "next": advice}


def of_running(run: str, progress: str) -> types.CallToolResult:
    data = running(run, progress)
    return result(f"{data['next']}\n{progress}", data)
