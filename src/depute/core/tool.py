"""The Tool port. A tool first says what a call would do, and acts only once the gate agrees."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec
from msgspec import Struct

from depute.core.errors import ToolError
from depute.core.grant import Grant
from depute.core.messages import Image, Usage
from depute.core.report import Command
from depute.core.schema import schema_of

Access = Literal["sandbox", "network", "host"]


class Place(Struct, frozen=True, gc=False):
    """A path after links are resolved."""

    real: str  # where it is on disk
    name: str  # relative to the workspace, or absolute when it lies outside
    inside: bool  # within the workspace or an added folder
    spelled: str | None = None  # `name` before links were resolved, if that differs


class Intent(Struct, frozen=True, omit_defaults=True):
    """All that the gate needs to judge a call."""

    tool: str
    kind: Literal[
        "read",  # reads or lists `places`
        "edit",  # changes `places`
        "command",  # runs `command` with `access`
        "fetch",  # gets `url`
        "search",  # asks a search engine
        "query",  # a read-only MCP tool or Python function
        "act",  # any other MCP tool or Python function, or a vague call of the runtime `name`
        "delegate",  # starts, steers or awaits children
        "runtime",  # starts the external runtime `name`, which may change `places`, with `access`
        "internal",  # touches only the run's own state
    ]
    summary: str = ""  # the main argument, for progress lines: a path, a command, a pattern
    places: tuple[Place, ...] = ()
    command: str = ""
    access: Access = "sandbox"
    url: str = ""
    private: bool = False  # `url` resolves to an address that is not public
    name: str = ""  # the skill or agent that is asked for


class Permit(Struct, frozen=True):
    """The terms on which the gate lets a call run."""

    read_only: bool = False  # a command gets the workspace read-only


class Shown(Struct, frozen=True, array_like=True, gc=False):
    """Lines of a file that the model was shown, both ends included."""

    path: str
    first: int
    last: int


class Change(Struct, frozen=True, omit_defaults=True):
    """One path's change. `before` and `after` name stored contents; None means absent."""

    path: str
    before: str | None = None
    after: str | None = None
    uncertain: bool = False


class Outcome(Struct, omit_defaults=True):
    """A call's result for the model, and the evidence for the receipt."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    read: tuple[str, ...] = ()
    shown: tuple[Shown, ...] = ()
    versions: dict[str, str] | None = None  # path -> the version that the run now knows
    changes: tuple[Change, ...] = ()
    command: Command | None = None
    denied: bool = False
    untrusted: bool = False  # the text came from the web or an MCP server
    spent: Usage | None = None  # by a depute below, which this budget pays for


class Action(Struct):
    """A call that is ready for the gate. Making one has no side effect."""

    intent: Intent
    run: Callable[[Permit], Awaitable[Outcome]]
    preview: Callable[[], str] | None = None  # what an approver sees, such as a diff
    arguments: str | None = None  # what hooks see, where the call wraps another tool's


class View(Protocol):
    """The paths that a run's rules keep from it, for tools that reach many paths at once."""

    def hides(self, name: str) -> bool:
        """Whether a `Place.name` is secret or denied, and so stays out of search and the shell."""

    def protects(self, name: str) -> bool:
        """Whether a sandboxed command must not write it: git internals, settings, denied edits."""

    def denied_elsewhere(self) -> list[str]:
        """Globs for the paths outside the workspace that deny rules spell out."""


class Caller(Protocol):
    """The run that makes a call, as a tool sees it."""

    @property
    def id(self) -> str: ...
    @property
    def grant(self) -> Grant: ...
    @property
    def view(self) -> View: ...
    @property
    def sees_images(self) -> bool: ...
    @property
    def versions(self) -> dict[str, str]:
        """Every `Outcome.versions` so far, merged. It survives a resume."""

    def account(self, changes: tuple[Change, ...], command: Command | None = None) -> None:
        """Add to the receipt from a call that was cancelled, or that has already returned."""

    async def permit(self, intent: Intent, preview: Callable[[], str] | None = None) -> Permit:
        """Pass a further step, such as a redirect, through the gate. Raises Denied."""


A = TypeVar("A")


class Tool(Generic[A]):
    name: str
    description: str
    arguments: type[A]  # describe a field with Annotated[..., msgspec.Meta(description=...)]
    writes: bool = False  # it can change things, so read-only agents are not offered it
    offered: bool = True  # False: callable, but its schema is looked up on demand

    @cached_property
    def schema(self) -> dict[str, Any]:
        return schema_of(self.arguments)

    def parse(self, text: str) -> A:
        try:
            return msgspec.json.decode(text or "{}", type=self.arguments, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(f"Wrong arguments for {self.name}: {error}") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(
                f"The arguments for {self.name} are not valid JSON ({error}). Send the call again."
            ) from None

    def prepare(self, arguments: A, caller: Caller) -> Action:
        """Raises ToolError for a call that cannot work. It must not reveal what a path holds."""
        raise NotImplementedError
