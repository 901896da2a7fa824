"""What a caller and a worker say to each other. Each note is a `Relayed` event of the run."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from depute.core import events as ev
from depute.core.agent import AgentSpec, Hook
from depute.core.config import Limits, ModelFacts, Tiers
from depute.core.grant import Grant, Mode
from depute.core.report import Status
from depute.core.tool import Intent
from depute.core.workspace import Work
from depute.engine.halt import Halt
from depute.runtimes.remote.surroundings import Surroundings


class Setup(Struct, frozen=True, kw_only=True):
    """What a worker needs of the caller's settings. It holds no key, address or MCP setting."""

    workspace: str
    surroundings: Surroundings
    user_home: str | None
    limits: Limits
    models: Tiers
    model_info: dict[str, ModelFacts]
    hooks: tuple[Hook, ...]
    network: bool
    servers: tuple[str, ...]  # the names of its MCP servers
    agents: dict[str, AgentSpec]  # on offer
    builtins: dict[str, AgentSpec]
    one_offs: bool


class Brief(Struct, frozen=True):
    """What siblings share."""

    system: str
    grant: Grant
    parent: ev.RunSpec | None
    versions: dict[str, str]  # of the files that a fork knows from its parent


class Ending(Struct, frozen=True):
    status: Status
    error: str | None
    resumable: bool

    @staticmethod
    def of(halt: Halt) -> "Ending":
        return Ending(halt.status, halt.error, halt.resumable)

    @property
    def halt(self) -> Halt:
        return Halt(self.status, self.error, self.resumable)


class _Note(Struct, tag=True, tag_field="kind", omit_defaults=True):
    pass


# From the caller


class Rules(_Note):
    mode: Mode
    allow: tuple[str, ...]
    can_ask: bool  # somebody answers approvals
    can_raise: bool  # and the question at a limit
    streaming: bool  # somebody listens to deltas


class Sent(_Note):
    """A handoff begins."""

    id: str
    work: Work
    writes: bool
    setup: str  # this and `brief` name parcels
    brief: str
    rules: Rules


class Mail(_Note):
    to: str
    message: ev.Prompted  # with a key, by which its run takes it once


class Stop(_Note):
    run: str
    ending: Ending


class Answer(_Note):
    id: str
    refusal: str | None


class TakenBack(_Note):
    """A handoff is over, and its files are with the caller."""


# From the worker


class Claimed(_Note):
    worker: str


class Checkpoint(_Note):
    run: str  # whose worktree it is
    work: Work


class MayI(_Note):
    id: str
    run: str
    grant: Grant
    intent: Intent
    preview: str


class MoreBudget(_Note):
    id: str
    meter: str
    limit: float


class Returned(_Note):
    id: str
    ending: Ending
    output: Any = None
    streamed: str = ""
    notes: tuple[str, ...] = ()


Question = MayI | MoreBudget
Note = Rules | Sent | Mail | Stop | Answer | TakenBack | Claimed | Checkpoint | Question | Returned


def relayed(run: str, agent: str, note: Note) -> ev.Relayed:
    return ev.Relayed(run=run, agent=agent, note=msgspec.to_builtins(note))


def note_in(event: ev.Relayed) -> Note:
    note: Note = msgspec.convert(event.note, Note)
    return note


class State:
    """Of one handoff. Both sides derive it from the notes, live or after a crash."""

    def __init__(self, sent: Sent) -> None:
        self.sent, self.rules = sent, sent.rules
        self.worker: str | None = None
        self.checkpoints: dict[str, Work] = {}
        self.mail: list[Mail] = []
        self.stops: dict[str, Ending] = {}
        self.questions: dict[str, Question] = {}
        self.returned: Returned | None = None

    def apply(self, note: Note) -> None:
        match note:
            case Rules():
                self.rules = note
            case Mail():
                self.mail.append(note)
            case Stop():
                self.stops[note.run] = note.ending
            case Claimed():
                self.worker = note.worker
                self.questions.clear()  # whoever asked is gone
            case Checkpoint():
                self.checkpoints[note.run] = note.work
            case MayI() | MoreBudget():
                self.questions[note.id] = note
            case Answer():
                self.questions.pop(note.id, None)
            case Returned() if note.id == self.sent.id:
                self.returned = note


def advance(states: dict[str, State], run: str, note: Note) -> None:
    if isinstance(note, Sent):
        states[run] = State(note)
    elif isinstance(note, TakenBack):
        states.pop(run, None)
    elif state := states.get(run):
        state.apply(note)


def open_handoffs(events: Iterable[ev.Event]) -> dict[str, State]:
    """By run."""
    states: dict[str, State] = {}
    for event in events:
        if isinstance(event, ev.Relayed):
            advance(states, event.run, note_in(event))
    return states
