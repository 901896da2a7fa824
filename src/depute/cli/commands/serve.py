"""`depute serve`: the web console and the HTTP API."""

import argparse
import asyncio
import signal
import sys

from depute.cli.options import add_session, session_arguments
from depute.core.errors import UsageError
from depute.core.extras import missing_extra
from depute.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=7433, help="0 picks a free one (default: 7433)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="one more name that browsers may reach it by, as behind a proxy",
    )
    add_session(parser)


async def main(args: argparse.Namespace) -> int:
    if problem := missing_extra("web", "The web console"):
        raise UsageError(problem)
    from depute.web.guard import LOOPBACK
    from depute.web.server import serving
    from depute.web.site import Site

    told: set[str] = set()

    def warn(text: str) -> None:
        if text not in told:
            told.add(text)
            print(f"depute: {printable(text)}", file=sys.stderr, flush=True)

    site = Site(session_arguments(args), warn)
    for warning in site.settings().warnings:
        warn(warning)
    if args.host not in LOOPBACK:
        warn("Tokens cross the network as plain text unless a proxy adds TLS.")
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(site, args.host, args.port, args.allow_host) as address:
        print(printable(f"Serving {site.workspace} in {site.mode(None)} mode. Ctrl-C stops it."))
        print(f"Sign in: {address}/#token={site.accounts.operator_token()}", flush=True)
        await stop.wait()
    return 0
