"""Events as rows: their encoding, and what each one changes in the derived tables."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter

import msgspec

from depute.core.errors import JournalError
from depute.core.events import (
    ApprovalAnswered,
    ApprovalAsked,
    CallFinished,
    Event,
    Prompted,
    Refused,
    Replied,
    Rerouted,
    RunFinished,
    RunStarted,
    SessionOpened,
    Spent,
)
from depute.core.messages import Usage
from depute.core.text import one_line
from depute.journal.store import Statement

SEARCHED_OF_TOP = 2000  # characters of each prompt and answer of a top run
SEARCHED_OF_CHILD = 200  # characters of each message to a child

_LATEST_START = (
    "session = ? AND id = ? AND seq = (SELECT MAX(seq) FROM runs WHERE session = ? AND id = ?)"
)
_EVENTS = "INSERT INTO events VALUES (?, ?, ?, ?)"
_TOUCH = """INSERT INTO sessions (id, created, updated) VALUES (?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET updated = excluded.updated"""
_OPEN = "UPDATE sessions SET workspace = ?, source = ?, owner = COALESCE(owner, ?) WHERE id = ?"
# The top run starts just before its session's terms are recorded.
_OWN = "UPDATE runs SET owner = ? WHERE session = ? AND id = session AND owner IS NULL"
_TITLE = "UPDATE sessions SET title = ? WHERE id = ? AND title IS NULL"
_WORDS = "INSERT INTO words VALUES (?, ?)"
_START = """INSERT INTO runs
    (session, id, seq, parent, agent, model, description, item, day, started, status, owner)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'running', (SELECT owner FROM sessions WHERE id = ?))"""
_SPEND = f"""UPDATE runs SET turns = turns + ?, input_tokens = input_tokens + ?,
    cached_tokens = cached_tokens + ?, output_tokens = output_tokens + ?,
    usd = COALESCE(usd + ?, usd, ?) WHERE {_LATEST_START}"""
_REVIVE = f"UPDATE runs SET status = 'running' WHERE status = 'interrupted' AND {_LATEST_START}"
_REROUTE = f"UPDATE runs SET model = ? WHERE {_LATEST_START}"
_FINISH = f"UPDATE runs SET status = ?, seconds = ? - started, report_seq = ? WHERE {_LATEST_START}"
# A top run that only held direct children is nobody's call, so it falls on no day.
_HELD = f"""UPDATE runs SET day = -1 WHERE {_LATEST_START} AND turns = 0 AND input_tokens = 0
    AND EXISTS (SELECT 1 FROM runs child WHERE child.session = runs.session
        AND child.seq > runs.seq)"""
_DECIDE = """INSERT INTO decisions
    (session, request, moment, kind, subject, detail, run, agent, owner)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, (SELECT owner FROM sessions WHERE id = ?))"""
_ANSWER = """UPDATE decisions SET moment = ?, kind = ?, detail = ?, actor = ?
    WHERE session = ? AND request = ?"""

_encoder = msgspec.json.Encoder(enc_hook=repr)
_run_of = attrgetter("run")


def statements_for(session: str, events: Sequence[Event], dormant: set[str]) -> list[Statement]:
    """What stores these events, which have their `seq`.

    `dormant` holds the runs whose last driver died. One leaves it by recording something.
    """
    statements: list[Statement] = []
    touched = False
    for run, group in groupby(events, _run_of):
        chunk = list(group)
        try:
            body = _encoder.encode(chunk)
        except UnicodeEncodeError:
            from depute.core import lenient_json

            body = lenient_json.encode(msgspec.to_builtins(chunk, enc_hook=repr))
            chunk = decode(body)
        if run in dormant:
            dormant.remove(run)
            if not any(type(event) is RunStarted for event in chunk):
                statements.append((_REVIVE, (session, run, session, run)))
        last = chunk[-1].seq
        statements.append((_EVENTS, (session, run, last, body)))
        for event in chunk:
            if type(event) is Replied:
                statements.append(_spend(session, run, 1, event.reply.usage))
            elif type(event) is CallFinished:
                if event.outcome.denied:
                    call = f"{event.tool} {event.summary}"
                    statements.append(_decide(session, event, None, call, event.outcome.text))
            elif type(event) is Spent:
                statements.append(_spend(session, run, 0, event.usage))
            elif type(event) in (SessionOpened, RunStarted, Rerouted, Prompted, RunFinished):
                touched = True
                statements += _milestone(session, event, last)
            elif type(event) in (ApprovalAsked, ApprovalAnswered, Refused):
                statements += _decision(session, event)
    if touched or events[0].seq == 1:
        statements.insert(0, (_TOUCH, (session, events[0].at, events[-1].at)))
    return statements


def decode(body: bytes) -> list[Event]:
    try:
        return _decoder().decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise JournalError(f"The journal holds an event that cannot be read: {error}") from None


def column(text: str) -> str:
    """Text as a column can hold it: no NUL, and no stray surrogate from a file name."""
    return text.encode(errors="replace").decode().replace("\0", "")


@cache
def _decoder() -> msgspec.json.Decoder[list[Event]]:
    return msgspec.json.Decoder(list[Event])


def _spend(session: str, run: str, turns: int, usage: Usage) -> Statement:
    tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens
    return _SPEND, (turns, *tokens, usage.usd, usage.usd, session, run, session, run)


def _milestone(session: str, event: Event, row: int) -> list[Statement]:
    run = event.run
    match event:
        case SessionOpened():
            opened = _OPEN, (event.workspace, event.source, event.user, session)
            return [opened, (_OWN, (event.user, session))] if event.user else [opened]
        case RunStarted(spec=spec, at=at):
            names = spec.agent.name, spec.model, column(spec.description)
            item = spec.item and column(spec.item)
            values = session, run, event.seq, spec.parent, *names, item, int(at // 86_400), at
            return [(_START, (*values, session))]
        case Rerouted():
            return [(_REROUTE, (event.model, session, run, session, run))]
        case Prompted(text=text, origin="user" | "parent"):
            searched = SEARCHED_OF_TOP if run == session else SEARCHED_OF_CHILD
            title = one_line(text, 120)
            return [(_TITLE, (title, session)), _words(session, text[:searched])]
        case RunFinished(report=report):
            finish = _FINISH, (report.status, event.at, row, session, run, session, run)
            if run != session:
                return [finish]
            words = [_words(session, report.text[:SEARCHED_OF_TOP])] if report.text else []
            return [(_HELD, (session, run, session, run)), finish, *words]
    return []


def _decision(session: str, event: Event) -> list[Statement]:
    match event:
        case ApprovalAsked():
            return [_decide(session, event, event.id, f"{event.tool} {event.summary}", "")]
        case ApprovalAnswered(answer=answer):
            kind, detail = ("refused", event.message) if answer == "no" else ("approved", answer)
            return [(_ANSWER, (event.at, kind, one_line(detail, 300), event.by, session, event.id))]
        case Refused():
            return [_decide(session, event, None, event.tool, event.reason)]
    return []


def _decide(session: str, event: Event, request: str | None, call: str, why: str) -> Statement:
    what = "asked" if request else "denied", one_line(call, 200), one_line(why, 300)
    return _DECIDE, (session, request, event.at, *what, event.run, event.agent, session)


def _words(session: str, text: str) -> Statement:
    return _WORDS, (session, column(text).casefold())
