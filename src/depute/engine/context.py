"""The messages that a run's model sees, derived from its events."""

from collections.abc import Iterable

from depute.core import events as ev
from depute.core.journal import Journal
from depute.core.messages import Message, Reply, ToolResult, UserMessage
from depute.engine.digest import FETCH, OPENING, fair_share
from depute.engine.record import Record

MASK_KEEPS = 160  # characters: enough for a report's id and the start of its receipt
CUT = "\n[cut to fit the context; {}]"
FORKED = "You are now a fork of this conversation. This call's result went to the original."


async def load_context(journal: Journal, run: str, until_turn: int | None = None) -> list[Message]:
    """With `until_turn`, the context as a fork made in that turn finds it."""
    messages: list[Message] = []
    record = None
    for event in await journal.events(run):
        if record is None and isinstance(event, ev.RunStarted):
            record = Record(spec := event.spec)
            if spec.parent and spec.fork_at:
                messages = await load_context(journal, spec.parent, spec.fork_at)
        if record is None:
            continue
        messages += record.apply(event)
        if isinstance(event, ev.Compacted):
            messages = compacted(messages, event)
        if record.turns == until_turn:
            return messages + [ToolResult(call.id, FORKED) for call in record.calls]
    return messages


def compacted(messages: list[Message], step: ev.Compacted) -> list[Message]:
    if step.dropped:
        messages = [UserMessage(step.summary), *messages[step.dropped :]]
    masked = [shortened(message, MASK_KEEPS) for message in messages[: step.masked]]
    messages = masked + messages[step.masked :]
    return messages if step.cap is None else [shortened(m, step.cap) for m in messages]


def is_output(message: Message) -> bool:
    """Whether it came from a tool or a child, and so can be had again."""
    if isinstance(message, UserMessage):
        return message.text.startswith(OPENING)
    return isinstance(message, ToolResult)


def shortened(message: Message, limit: int) -> Message:
    if isinstance(message, Reply) or not is_output(message):
        return message
    if len(message.text) <= limit and not message.images:
        return message
    if message.text.startswith(OPENING):
        text = _cut_reports(message.text, limit)
    else:
        text = message.text[:limit] + CUT.format("ask for less")
    if len(text) >= len(message.text) and not message.images:
        return message
    if isinstance(message, UserMessage):
        return UserMessage(text)
    return ToolResult(message.call_id, text, message.is_error)


def _cut_reports(text: str, limit: int) -> str:
    """One call may return several. Each then gets a share, so that the last are not lost."""
    note, reports = CUT.format(f"{FETCH} has it"), text.split(f"\n{OPENING}")
    room = limit - len(note + OPENING) * (len(reports) - 1)
    if (share := fair_share([len(report) for report in reports], room)) < MASK_KEEPS:
        return text[:limit] + note
    return f"\n{OPENING}".join(r if len(r) <= share else r[:share] + note for r in reports)


def as_text(messages: Iterable[Message]) -> str:
    parts = []
    for message in messages:
        if isinstance(message, Reply):
            calls = "".join(f"\n{call.name} {call.arguments[:500]}" for call in message.calls)
            parts.append(f"<assistant>{message.text}{calls}</assistant>")
        else:
            role = "result" if is_output(message) else "user"
            parts.append(f"<{role}>{message.text}</{role}>")
    return "\n".join(parts)
