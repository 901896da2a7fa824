"""What `mcp` and `acp` share: they speak a protocol on standard input and output."""

import argparse
import asyncio
import os
import signal
import sys
from typing import Any, Protocol

from depute.cli.options import session_arguments
from depute.core.text import printable
from depute.sdk.options import as_table
from depute.sdk.settings.levels import load_settings


class Bridge(Protocol):
    async def serve(self) -> None: ...
    async def aclose(self) -> None: ...


def checked_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """For each Session. Wrong options are refused now, since sessions open later."""
    given = session_arguments(args)
    limits = "max_usd", "max_tokens", "max_agents", "max_parallel", "max_turns", "timeout"
    options = as_table(
        given["settings"],
        permissions={name: given[name] for name in ("allow", "deny")},
        limits={name: given[name] for name in limits},
    )
    load_settings(args.workspace or ".", overrides=options)
    return given | {"notify": _warn}


def _warn(text: str) -> None:
    print(f"depute: {printable(text)}", file=sys.stderr, flush=True)


async def serve(bridge: Bridge) -> int:
    """Until the client leaves or a signal comes. Either way all runs stop, and are recorded."""
    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[int] = loop.create_future()

    def hear(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        if not signalled.done():
            signalled.set_result(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, hear, number)
    serving = asyncio.create_task(bridge.serve())
    endings: list[asyncio.Future[Any]] = [serving, signalled]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    await bridge.aclose()
    if not serving.done():
        os._exit(128 + signalled.result())  # a thread may be blocked on standard input
    serving.result()
    return 0
