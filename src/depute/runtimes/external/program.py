"""What depute must know of each kind of external program."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from typing import ClassVar

from msgspec import Struct

from depute.core.agent import AgentSpec
from depute.core.messages import Usage
from depute.runtimes.external.channel import Channel
from depute.runtimes.external.relay import Relay
from depute.runtimes.external.terms import Terms
from depute.workspace.folder import Folder


class Brief(Struct, frozen=True):
    """What one launch is told."""

    role: str
    news: str  # for a program that resumes its own conversation
    story: str  # for one that starts afresh: the task, and anything that has happened since

    @property
    def whole(self) -> str:
        """For a program that has no place for a system prompt."""
        return f"{self.role}\n<task>\n{self.story}\n</task>"


class Program:
    """One launch of a program, for one agent in one folder."""

    names: ClassVar[Sequence[str]] = ()  # on the PATH
    install: ClassVar[str] = ""
    sign_in: ClassVar[str]
    contained: ClassVar[bool] = True  # see `terms_for`
    private_home: ClassVar[bool] = True  # HOME is its `state` folder
    # The project's settings for it. They could start servers or loosen its sandbox.
    concealed: ClassVar[Sequence[str]] = ()
    exit_wait: ClassVar[float] = 2.0  # seconds that it gets, after answering, to save and end

    def __init__(self, agent: AgentSpec, folder: Folder, terms: Terms, model: str | None) -> None:
        self.agent, self.folder, self.terms, self.model = agent, folder, terms, model

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def setting(self) -> str:
        """The terms, in the program's own words."""
        raise NotImplementedError

    def credentials(self) -> Sequence[str]:
        """Its own variables, and its own files, which start with `~/` or `/`."""
        return self.agent.credentials

    def variables(self) -> dict[str, str]:
        """The credentials that it gets in its environment."""
        env = self.folder.env
        return {name: env[name] for name in self.credentials() if name in env}

    def why_signed_out(self) -> str | None:
        """The remedy, if no credentials are to be seen. It may have others, so it still starts."""
        return None

    def remembers(self, state: str, session: str) -> bool:
        return os.path.isdir(state)

    def prepare(self, state: str, brief: Brief) -> dict[str, str]:
        """Ready the folder that it keeps between launches, and give any variables for it."""
        return {}

    def arguments(self, brief: Brief, cwd: str, session: str | None) -> list[str]:
        return []

    async def talk(self, channel: Channel, relay: Relay, brief: Brief, cwd: str) -> None:
        """Return once it has answered. Any other ending raises Failed or Halt."""
        raise NotImplementedError

    def logged(self, state: str, session: str | None) -> tuple[Usage, str | None]:
        """The usage and the model in its own files, which its stream may lack. Runs in a thread."""
        return Usage(), None

    def tidy(self) -> None:
        """After it has ended."""

    def usage_since(self, before: Usage, reported: Usage) -> Usage:
        """This launch's share. Some programs report totals for the whole conversation."""
        return reported

    @property
    def words(self) -> Sequence[str]:
        """Its `command` from the program on, without a leading `env NAME=VALUE`."""
        if (words := self.agent.command)[:1] != ("env",):
            return words
        rest = tuple(dropwhile(re.compile(r"\w+=").match, words[1:]))
        return rest if rest and not rest[0].startswith("-") else words

    def in_home(self, path: str) -> str:
        """Empty, if the path is in a home folder and the session has none."""
        if not path.startswith("~/"):
            return path
        return os.path.join(home, path[2:]) if (home := self.folder.user_home) else ""


@contextmanager
def tolerating(relay: Relay, kind: object) -> Iterator[None]:
    """An event of a known kind but another shape counts as unknown."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        relay.skip(kind)


def tokens(usage: dict[str, object], name: str) -> int:
    value = usage.get(name)
    return value if isinstance(value, int) and 0 < value < 10**15 else 0
