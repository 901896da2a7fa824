"""Blocking work on folders, kept off the event loop and out of its default threads."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from functools import cache, partial
from typing import ParamSpec, TypeVar

from depute.core.tasks import to_the_end

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _pool() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(32, "depute-folder")


def offload(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
    """A thread cannot be stopped, so a cancelled caller keeps its locks until the work is over."""
    loop = asyncio.get_running_loop()
    return to_the_end(loop.run_in_executor(_pool(), partial(work, *args, **kwargs)))
