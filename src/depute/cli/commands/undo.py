"""`depute undo RUN`"""

import argparse

from depute.cli.commands import diff
from depute.core.text import count, printable
from depute.sdk.history.changes import RunChanges
from depute.sdk.settings.levels import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    diff.configure(parser)
    # Accepted for scripts that confirm everything. Undo never asks.
    parser.add_argument("--yes", action="store_true", help=argparse.SUPPRESS)


async def main(args: argparse.Namespace) -> int:
    changes = await RunChanges.load(load_settings(args.workspace), args.run)
    if paths := await changes.undo():
        print(
            printable("\n  ".join([f"Took back changes to {count(len(paths), 'file')}:", *paths]))
        )
    else:
        print("Nothing to undo: none of its changes is in the workspace.")
    return 0
