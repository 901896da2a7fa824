import argparse
import asyncio
import logging
import signal
import sys

from depute.core.errors import UsageError
from depute.core.extras import missing_extra
from depute.core.grant import MODES
from depute.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--name", help="how reports call this worker (default: its host and process id)")
    add("--slots", type=int, default=16, metavar="N", help="runs at once (default: 16)")
    add(
        "--grace",
        type=float,
        default=25.0,
        metavar="SECONDS",
        help="after SIGTERM, the time that runs get to end before they move on (default: 25)",
    )
    add = parser.add_argument_group("its own ceiling, whatever callers grant").add_argument
    add("--mode", choices=MODES, type=str.lower, help="the loosest mode of any run here")
    add("--deny", metavar="RULE", action="append", default=[], help="refuse in every mode")
    add("--sandbox", choices=("auto", "external"), help="external: depute already runs in one")


async def main(args: argparse.Namespace) -> int:
    if problem := missing_extra("remote", "depute worker"):
        raise UsageError(problem)
    from depute.sdk.remote.worker import Worker

    logging.basicConfig(format="%(name)s: %(message)s")
    stop = asyncio.Event()

    def drain(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        _say(f"Draining: no new runs, and {args.grace:g} s for those under way.")
        stop.set()

    worker = Worker(
        name=args.name,
        slots=args.slots,
        grace=args.grace,
        mode=args.mode,
        deny=args.deny,
        settings={"sandbox": {"kind": args.sandbox}} if args.sandbox else {},
        notify=_say,
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, drain, number)
    await worker.serve(stop)
    return 0


def _say(text: str) -> None:
    print(f"depute: {printable(text)}", file=sys.stderr, flush=True)
