"""The record. A run is its frozen spec plus these events; all else derives from them."""

from time import time
from typing import Any, Literal

from msgspec import Struct, field

from depute.core.agent import AgentSpec, Isolation, Task
from depute.core.config import Limits
from depute.core.grant import Grant, Mode
from depute.core.messages import Image, Reply, Usage
from depute.core.report import Command, Merge, Report
from depute.core.tool import Change, Outcome

Answer = Literal["once", "session", "always", "no"]


def session_of(run_id: str) -> str:
    """A child's id is `PARENT.TURN.POSITION`, so every id starts with its session's."""
    return run_id.partition(".")[0]


class RunSpec(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    parent: str | None = None
    agent: AgentSpec
    description: str = ""
    grant: Grant
    model: str
    effort: str | None = None
    max_turns: int | None = None
    timeout: float | None = None
    background: bool = False
    direct: bool = False  # the user started it, so no model awaits its report
    isolation: Isolation | None = None
    check: str | None = None
    attempts: int = 1
    fork_at: int | None = None  # the parent's turn whose context this run starts from
    output_schema: dict[str, Any] | None = None
    item: str | None = None
    untrusted: bool = False  # its parent had read untrusted text
    notes: tuple[str, ...] = ()


class BaseEvent(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    run: str = ""  # this and `agent` are set when the run records it
    agent: str = ""
    seq: int = 0  # set by the commit; it grows within a session. 0: live only, never stored
    at: float = field(default_factory=time)


class SessionOpened(BaseEvent, kw_only=True, tag="session_opened"):
    """The terms of a session, recorded whenever they change, so that a resume keeps them."""

    workspace: str
    mode: Mode
    allow: tuple[str, ...] = ()
    limits: Limits
    options: dict[str, Any] = {}  # its other flags, shaped like config.toml
    config_from: str | None = None
    source: str | None = None
    user: str | None = None


class Requested(BaseEvent, kw_only=True, tag="requested"):
    """A user request begins, and with it a new budget."""


class MapPlanned(BaseEvent, kw_only=True, tag="map_planned"):
    key: str
    direct: bool = False  # the user started it
    task: Task
    items: tuple[str, ...]
    final_check: str | None = None


class RunStarted(BaseEvent, kw_only=True, tag="run_started"):
    """Recorded again when a finished run is taken up again."""

    spec: RunSpec


class Rerouted(BaseEvent, kw_only=True, tag="rerouted"):
    """The run's own model could not be reached, so it runs on its parent's."""

    model: str
    effort: str | None = None
    note: str


class Phase(BaseEvent, kw_only=True, tag="phase"):
    """Live only: why a run is or is not making progress."""

    phase: Literal["queued", "running", "waiting"]


class Prompted(BaseEvent, kw_only=True, tag="prompted"):
    """A message was sent to a run. It enters the context at the next Delivered."""

    text: str
    images: tuple[Image, ...] = ()
    origin: Literal["user", "parent", "child", "harness"] = "user"
    child: str | None = None  # the background child whose report this is
    key: str | None = None  # a message with a key is sent once, even across a resume


class Collected(BaseEvent, kw_only=True, tag="collected"):
    """A call returns this child's report, so the waiting message that holds it is dropped."""

    child: str


class Closed(BaseEvent, kw_only=True, tag="closed"):
    """No resume will take up this child or map: it is over, or a new message left it behind."""

    id: str


class Delivered(BaseEvent, kw_only=True, tag="delivered"):
    """All waiting messages entered the context."""


class Tainted(BaseEvent, kw_only=True, tag="tainted"):
    """A run that had read untrusted text sent this one a message."""


class Delta(BaseEvent, kw_only=True, tag="delta"):
    """Live only: a piece of the reply that is streaming."""

    text: str
    thinking: bool = False


class Notice(BaseEvent, kw_only=True, tag="notice"):
    text: str
    retry: bool = False  # the deltas since the last reply are void


class Replied(BaseEvent, kw_only=True, tag="replied"):
    reply: Reply

    @property
    def usage(self) -> Usage:
        return self.reply.usage


class Spent(BaseEvent, kw_only=True, tag="spent"):
    """Usage that came with no reply: a summary, a broken stream, an external runtime's total."""

    usage: Usage


class ProgramStarted(BaseEvent, kw_only=True, tag="program_started"):
    """An external runtime's program takes a turn. Recorded again as more becomes known of it."""

    writes: bool = False
    session: str | None = None
    total: Usage = Usage()  # what that session has used so far
    so_far: tuple[Change, ...] = ()  # this turn's changes, which count only if depute is killed


class ProgramEnded(BaseEvent, kw_only=True, tag="program_ended"):
    answered: bool = False
    total: Usage = Usage()
    notes: tuple[str, ...] = ()  # for the receipt


class CallStarted(BaseEvent, kw_only=True, tag="call_started"):
    position: int  # in the latest reply's calls
    tool: str
    summary: str = ""
    effectful: bool = False  # it must not be run again blindly after a crash


class CallFinished(BaseEvent, kw_only=True, tag="call_finished"):
    position: int
    tool: str
    summary: str = ""
    outcome: Outcome


class MapProgress(BaseEvent, kw_only=True, tag="map_progress"):
    """Live only. The ids of the map's children start with `map` and a hyphen."""

    map: str
    total: int
    done: int = 0
    failed: int = 0
    stopped: int = 0  # of the failed: those that were cancelled, or that the budget had no room for
    usage: Usage = Usage()


class ApprovalAsked(BaseEvent, kw_only=True, tag="approval_asked"):
    id: str
    ancestors: tuple[str, ...] = ()  # agent names, from the top down
    tool: str
    summary: str
    preview: str = ""  # the diff or the command
    reason: str = ""
    rules: tuple[str, ...] = ()  # what "session" or "always" would allow
    contained: bool = False  # an ordinary edit or a sandboxed command, as edit mode would allow


class ApprovalAnswered(BaseEvent, kw_only=True, tag="approval_answered"):
    id: str
    answer: Answer
    message: str = ""
    by: str | None = None


class Compacted(BaseEvent, kw_only=True, tag="compacted"):
    """The context shrank. The steps apply in this order."""

    dropped: int = 0  # this many leading messages give way to `summary`
    summary: str = ""
    masked: int = 0  # tool results among this many leading messages lose their text
    cap: int | None = None  # every tool result and child's report is cut to this many characters


class Accounted(BaseEvent, kw_only=True, tag="accounted"):
    """What a command did, where no result says it: it was cancelled, or in the background."""

    changes: tuple[Change, ...] = ()
    command: Command | None = None


class Refused(BaseEvent, kw_only=True, tag="refused"):
    """The gate refused a run's check or merge."""

    tool: str
    reason: str


class Checked(BaseEvent, kw_only=True, tag="checked"):
    check: Command
    output: str = ""


class Merged(BaseEvent, kw_only=True, tag="merged"):
    merge: Merge
    changes: tuple[Change, ...] = ()


class Relayed(BaseEvent, kw_only=True, tag="relayed"):
    """A word between the caller of a remote run and its worker."""

    note: dict[str, Any]


class RunFinished(BaseEvent, kw_only=True, tag="run_finished"):
    report: Report  # without its children, which have events of their own
    resumable: bool = False  # an interruption or the budget stopped it, so `resume` carries on


Event = (
    SessionOpened
    | Requested
    | MapPlanned
    | RunStarted
    | Rerouted
    | Phase
    | Prompted
    | Collected
    | Closed
    | Delivered
    | Tainted
    | Delta
    | Notice
    | Replied
    | Spent
    | ProgramStarted
    | ProgramEnded
    | CallStarted
    | CallFinished
    | MapProgress
    | ApprovalAsked
    | ApprovalAnswered
    | Compacted
    | Accounted
    | Refused
    | Checked
    | Merged
    | Relayed
    | RunFinished
)
