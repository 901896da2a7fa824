"""Asking before something that cannot be taken back."""

import argparse
import sys

from depute.cli.blocking import interruptible
from depute.core.errors import UsageError


def add_yes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def confirmed(args: argparse.Namespace, question: str) -> bool:
    if args.yes:
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"{question} There is nobody to ask, so add --yes to confirm.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    with interruptible():
        return sys.stdin.readline().strip().lower() in ("y", "yes")
