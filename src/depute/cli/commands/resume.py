import argparse
import os
from contextlib import aclosing

from depute.cli.headless import Headless
from depute.cli.options import add_output, add_session
from depute.core.errors import UsageError
from depute.sdk.history.sessions import open_journal
from depute.sdk.settings.levels import find_homes


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session (default: this workspace's latest)")
    add("--retry-failed", action="store_true", help="in a map, run the items that failed again")
    add_session(parser)
    add_output(parser, "print the report as JSON; for a map, one a line")


async def main(args: argparse.Namespace) -> int:
    headless = Headless(args, session=args.id or await _latest(args.workspace or "."))
    async with headless.open() as session:
        before = session.report
        report = await session.resume(retry_failed=args.retry_failed)
        items = [] if report.turns else [r for r in report.children if r.item is not None]
        if report == before:
            failed = not args.retry_failed and any(r.status != "completed" for r in items)
            hint = " --retry-failed runs its failed items again." if failed else ""
            headless.progress.warn(f"Session {session.id} ended as {report.status} before.{hint}")
        for each in items or [report]:
            headless.print(each)
    return headless.exit_status or int(report.status != "completed")


async def _latest(workspace: str) -> str:
    async with aclosing(open_journal(find_homes()[0], os.environ)) as journal:
        if session := await journal.latest_session(os.path.realpath(workspace)):
            return session
    raise UsageError("This workspace has no session to resume. See `depute sessions list`.")
