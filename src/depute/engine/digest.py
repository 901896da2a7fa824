"""A report as the parent's model reads it: the status, the receipt, then the text."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from depute.core.report import Report
from depute.core.text import count, one_line, some

PAGE = 12_000  # characters of a report that are returned at once
MAP_WHOLE = 200_000  # characters up to which a map's reports all come whole
MAP_CUT = 40_000  # of their texts, once they have to be cut
ENVELOPE = 220  # the usual size of a digest without its text
FETCH = "AgentControl report"  # the call that returns more
OPENING = "<report "
STOPPED = "over_budget", "cancelled"  # endings that say nothing about the work itself


def doubts(report: Report) -> list[str]:
    """What a reader should know before believing the text."""
    receipt = report.receipt
    outcomes = {run.command: run.exit_code for run in receipt.commands}  # the last of each counts
    checks = {run.command: run.exit_code for run in receipt.checks}
    failed = [_exit(command, code) for command, code in outcomes.items() if code != 0]
    cited = [f"{c.path}:{c.line} ({c.status})" for c in receipt.citations if c.status != "seen"]
    merge = receipt.merge
    parts = {
        "failed check": [_exit(command, code) for command, code in checks.items() if code != 0],
        "failed": failed,
        "denied": list(dict.fromkeys(denial.tool for denial in receipt.denied)),
        "doubtful citations": cited,
        "conflicts": list(merge.conflicts) if merge else [],
        "not merged, kept at": [merge.ref] if merge and merge.ref else [],
        "ignored by git, so not merged": list(merge.ignored) if merge else [],
        "perhaps changed": receipt.files_uncertain,
    }
    return [f"{label}: {some(items)}" for label, items in parts.items() if items]


def facts(report: Report) -> list[str]:
    receipt = report.receipt
    changed = list({path: None for run in report.walk() for path in run.receipt.files_changed})
    parts = [count(receipt.tool_calls, "tool call")]
    if report.children:
        parts.append(count(len(report.children), "subagent"))
    if receipt.files_read:
        parts.append(f"read {count(len(receipt.files_read), 'file')}")
    if passed := [f"`{one_line(c.command, 60)}`" for c in receipt.commands if c.exit_code == 0]:
        parts.append(f"ran {some(passed[::-1], 3)}")
    parts.append(f"changed {some(changed, 10) or 'no files'}")
    if receipt.checks and receipt.checks[-1].exit_code == 0:
        parts.append("check passed")
    if receipt.merge and receipt.merge.status == "merged":
        parts.append("merged")
    if receipt.untrusted:
        parts.append("read untrusted text")
    return [*parts, *receipt.notes]


def answer(report: Report) -> str:
    return report.text if report.output is None else msgspec.json.encode(report.output).decode()


def digest(report: Report, offset: int = 0, page: int = PAGE, fetch: str = FETCH) -> str:
    text = answer(report)
    lines = [f"Receipt: {'; '.join([*doubts(report), *facts(report)])}"]
    if report.item is not None:
        lines.insert(0, f"Item: {one_line(report.item, 200)}")
    if report.error:
        lines.append(f"Error: {one_line(report.error, 600)}")
    lines.append(text[offset : offset + page])
    if (end := offset + page) < len(text):
        lines.append(f"[{len(text) - end} more characters: {fetch}, offset {end}]")
    # A child's text must not be able to pose as another report or receipt.
    body = "\n".join(lines).replace("</report", "<\\/report").replace("<report", "<\\report")
    return f'{OPENING}id="{report.id}" status="{report.status}">\n{body}\n</report>'


def never_began(report: Report) -> bool:
    return report.status in STOPPED and not report.turns


def map_digest(reports: Sequence[Report], window: int, fetch: str = FETCH) -> str:
    """Failures first, then doubtful reports, then the rest, with as much of each as fits.

    It takes at most a character for each token of the reader's `window`: about a third of it.
    """
    tally = Counter(report.status for report in reports)
    lines = [f"{count(len(reports), 'item')}: {', '.join(f'{n} {s}' for s, n in tally.items())}."]
    idle: dict[str, list[str]] = {}  # items that never began, by the reason
    ordered = []
    for report in sorted(reports, key=lambda r: (r.status == "completed", not doubts(r))):
        if never_began(report):
            idle.setdefault(one_line(report.error or "", 300), []).append(report.item or "")
        else:
            ordered.append(report)
    lines += [
        f"{count(len(items), 'item')} not done ({some(items)}). {why}"
        for why, items in idle.items()
    ]
    room, page = min(window, MAP_WHOLE), PAGE
    sizes = [min(len(report.text), PAGE) for report in ordered]
    if sum(sizes) > (for_texts := room - ENVELOPE * len(ordered)):
        page = max(200, fair_share(sizes, min(for_texts, MAP_CUT)))
        room = min(room, 2 * MAP_CUT)
    for shown, report in enumerate(ordered):
        lines.append(digest(report, page=page, fetch=fetch))
        if (room := room - len(lines[-1])) < 0:
            lines[-1] = (
                f"[{len(ordered) - shown} more reports. {fetch} gives each by id: "
                f"{report.id.rpartition('-')[0]}-N, where N counts items from 0.]"
            )
            break
    return "\n".join(lines)


def fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest cap under which all fit. Whatever is shorter than it stays whole."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return max(share, 0)
        room -= size
    return max(sizes, default=0)


def _exit(command: str, code: int | None) -> str:
    return f"`{one_line(command, 60)}` ({'no exit status' if code is None else f'exit {code}'})"
