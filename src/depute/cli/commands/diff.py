"""`depute diff RUN`"""

import argparse
import sys

from depute.cli.options import add_workspace
from depute.core.text import printable
from depute.sdk.history.changes import RunChanges
from depute.sdk.settings.levels import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a session's id, or any run's")
    add_workspace(parser)


async def main(args: argparse.Namespace) -> int:
    changes = await RunChanges.load(load_settings(args.workspace), args.run)
    patch = (await changes.diff()).encode(errors="surrogateescape")
    if sys.stdout.isatty():
        print(printable(patch.decode(errors="replace")), end="", flush=True)
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    notes = [f"Uncertain, as another writer was at work: {path}" for path in changes.uncertain]
    notes += [f"The work of {run} was not merged: see {ref}" for run, ref in changes.refs.items()]
    for note in notes or ([] if patch else ["It changed no files."]):
        print(printable(note), file=sys.stderr)
    return 0
