"""What one run was told, said and did, as a person reads it."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from depute.core import events as ev
from depute.core.report import Command, Receipt
from depute.core.text import count


class Step(Struct, omit_defaults=True):
    kind: Literal["prompt", "thinking", "reply", "call", "check", "note"]
    at: float
    text: str | None = None  # for a call its result, which is None while there is none
    origin: str = ""  # who sent a prompt
    tool: str = ""
    summary: str = ""  # a call's main argument, or a check's command
    arguments: str = ""
    failed: bool = False


def steps_of(events: Iterable[ev.Event]) -> list[Step]:
    steps: list[Step] = []
    calls: dict[int, Step] = {}  # of the latest reply, by position
    asked: dict[str, str] = {}
    for event in events:
        at = event.at
        match event:
            case ev.Prompted():
                images = f"\n[{count(len(event.images), 'image')}]" if event.images else ""
                steps.append(Step("prompt", at, event.text + images, origin=event.origin))
            case ev.Replied(reply=reply):
                if reply.thinking:
                    steps.append(Step("thinking", at, reply.thinking))
                if reply.text:
                    steps.append(Step("reply", at, reply.text))
                calls = {
                    position: Step("call", at, tool=call.name, arguments=call.arguments)
                    for position, call in enumerate(reply.calls)
                }
                steps += calls.values()
            case ev.CallStarted() | ev.CallFinished():
                if event.position not in calls:  # an external runtime's
                    calls[event.position] = Step("call", at, tool=event.tool)
                    steps.append(calls[event.position])
                call = calls[event.position]
                call.summary = event.summary or call.summary
                if isinstance(event, ev.CallFinished):
                    call.text, call.failed = event.outcome.text, event.outcome.is_error
                    del calls[event.position]
            case ev.Checked(check=check):
                failed = check.exit_code != 0
                steps.append(Step("check", at, event.output, summary=check.command, failed=failed))
            case ev.ApprovalAsked():
                asked[event.id] = f"{event.tool} {event.summary}"
            case ev.ApprovalAnswered():
                answer = "Refused" if event.answer == "no" else f"Approved ({event.answer})"
                by = f" by {event.by}" if event.by else ""
                steps.append(Step("note", at, f"{answer}{by}: {asked.get(event.id, 'a call')}"))
            case ev.Notice():
                steps.append(Step("note", at, event.text))
            case ev.Compacted():
                steps.append(Step("note", at, "The context was shortened to fit the window."))
    return steps


def receipt_lines(receipt: Receipt) -> Iterator[tuple[str, list[str]]]:
    """Each part of a receipt that has something to say, under its label."""

    def ran(command: Command) -> str:
        code = command.exit_code
        return f"{command.command}  ({'outcome unknown' if code is None else f'exit {code}'})"

    merge = receipt.merge
    parts = {
        "tool calls": [str(receipt.tool_calls)],
        "read": receipt.files_read,
        "changed": receipt.files_changed,
        "maybe changed": receipt.files_uncertain,
        "ran": list(map(ran, receipt.commands)),
        "checked": list(map(ran, receipt.checks)),
        "denied": [f"{denial.tool}: {denial.reason}" for denial in receipt.denied],
        "cited": [f"{each.path}:{each.line} ({each.status})" for each in receipt.citations],
        "merge": [" ".join((merge.status, merge.ref or "", *merge.conflicts))] if merge else [],
        "notes": receipt.notes + ["It read untrusted text."] * receipt.untrusted,
    }
    return ((label, entries) for label, entries in parts.items() if entries)
