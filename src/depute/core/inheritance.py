"""What a run leaves to the programs that it starts, so that a depute among them is bound by it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from depute.core.config import Sandbox
from depute.core.grant import Layer, Mode

VARIABLE = "DEPUTE_PARENT"
# The value for an MCP server, which all runs share. Each call then carries its caller's terms.
PER_CALL = "per-call"
META_KEY = "depute/parent"
SPENT_KEY = "depute/spent"  # in a result: the Usage since the last result


class Inheritance(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    agent: str
    refusal: str | None = None  # why it may start no agent. The rest is then left out
    levels: int = 0  # of agents that may still be below it
    layers: tuple[Layer, ...] = ()
    mode: Mode = "plan"
    allow: tuple[str, ...] = ()
    folders: tuple[str, ...] | None = ()  # that may be the workspace. None: any
    add_dirs: tuple[str, ...] = ()
    sandbox: Sandbox = Sandbox()
    max_usd: float = 0.0
    max_tokens: int | None = None


# Gives the variable's value for the run that the current task works for. Tasks hand it down, and
# `workspace.programs.process.spawn` reads it, so no way of starting a program can forget it.
bequest: ContextVar[Callable[[], str] | None] = ContextVar("bequest", default=None)


@contextmanager
def bequeathing(terms: Callable[[], str]) -> Iterator[None]:
    """For work that one task does for several runs."""
    token = bequest.set(terms)
    try:
        yield
    finally:
        bequest.reset(token)
