import argparse
from math import inf

from depute.cli.options import add_session
from depute.core.errors import UsageError

WAIT = 50.0  # many clients give up on a tool after 60 s


def configure(parser: argparse.ArgumentParser) -> None:
    add_session(parser)
    add = parser.add_argument_group("the server").add_argument
    add(
        "--wait",
        type=float,
        default=WAIT,
        metavar="SECONDS",
        help=f"then a call returns, and its work goes on (default: {WAIT:g}; 0: never)",
    )
    add("--total-usd", type=float, metavar="N", help="dollars over the server's whole life")
    add("--total-tokens", type=int, metavar="N", help="tokens over the server's whole life")


async def main(args: argparse.Namespace) -> int:
    from depute.cli.stdio import checked_arguments, serve

    for name in ("wait", "total_usd", "total_tokens"):
        if not (getattr(args, name) or 0) >= 0:
            raise UsageError(f"--{name.replace('_', '-')} takes a number that is not negative.")
    totals = {"max_usd": args.total_usd, "max_tokens": args.total_tokens}
    budget = {name: most for name, most in totals.items() if most is not None}
    arguments = checked_arguments(args) | {"budget": budget or None}
    from depute.bridges.mcp.server import Bridge

    return await serve(Bridge(arguments, args.wait or inf))
