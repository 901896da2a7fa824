"""Bare `depute`: the terminal UI."""

import argparse
import asyncio
import gc
import os
import signal
import sys

from depute.cli.options import add_session, session_arguments
from depute.core.errors import UsageError
from depute.tui.loop import new_loop


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--session", metavar="ID", help="continue this conversation")
    add_session(parser)
    parser.set_defaults(new_loop=new_loop)


async def main(args: argparse.Namespace) -> int:
    if not (os.isatty(0) and os.isatty(2)) or os.environ.get("TERM") == "dumb":
        raise UsageError(
            'The terminal UI needs a terminal. Without one, use `depute run "PROMPT"`, '
            "or see `depute --help`."
        )
    from depute.tui.app import Terminal

    app = Terminal(session=args.session, **session_arguments(args))
    async with app.opened():
        gc.freeze()  # what is loaded stays
        gc.set_threshold(4000, 3, 50)  # many short collections: typing would feel a long one
        sys.setswitchinterval(0.001)  # or each thread that computes would hold a key up for 5 ms
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)
        await app.run_async()
        stopped = app.conversation.session.busy
    if app.conversation.story.begun and os.isatty(2):
        if stopped:
            print("The agents are stopped. When you return, Ctrl+R carries on.", file=sys.stderr)
        print(f"Continue with: depute --session {app.conversation.session.id}", file=sys.stderr)
    return app.return_code or 0
