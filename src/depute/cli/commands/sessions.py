"""`depute sessions`: conversations, always with their children."""

import argparse
import os
import sys

from depute.cli import session_text
from depute.cli.confirm import add_yes, confirmed
from depute.core.errors import UsageError
from depute.core.files import write_atomic
from depute.core.text import count, one_line
from depute.sdk.history.costs import costs_by
from depute.sdk.history.export import to_json, with_transcripts
from depute.sdk.history.sessions import History

PAGE = 30  # sessions listed at a terminal
LATEST = "a run's id, or the start of a session's (default: this workspace's latest)"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("-C", dest="workspace", metavar="DIR", help="keep to this workspace")
        action.add_argument("--json", action="store_true", help="print one JSON document")
        return action

    action = add("list", "List conversations, the most recently used first")
    action.add_argument("search", nargs="*", metavar="WORD", help="only those that hold them all")
    action.add_argument("--archived", action="store_true", help="only the archived ones")
    action.add_argument("--all", action="store_true", help="the archived ones too")
    action.add_argument(
        "--limit", type=_count, metavar="N", help=f"(default at a terminal: {PAGE})"
    )
    action.add_argument("--offset", type=_count, default=0, metavar="N", help="skip the first N")

    action = add("show", "Show a run's tree, cost, transcript and receipt")
    action.add_argument("id", nargs="?", metavar="ID", help=LATEST)
    action.add_argument("--all", action="store_true", help="every child's transcript too")
    action.add_argument("--full", action="store_true", help="whole results and arguments, thinking")

    action = add("export", "Write a run and all below it as Markdown or JSON")
    action.add_argument("id", nargs="?", metavar="ID", help=LATEST)
    action.add_argument("--format", choices=("markdown", "json"), help="(default: by FILE's name)")
    action.add_argument("-o", "--output", metavar="FILE", help="(default: standard output)")

    for name, summary in (
        ("archive", "Hide conversations from the list"),
        ("restore", "Bring archived conversations back"),
        ("delete", "Delete conversations from disk, for good"),
    ):
        action = add(name, summary)
        action.add_argument("ids", nargs="+", metavar="ID")
        add_yes(action)


async def main(args: argparse.Namespace) -> int:
    action = {"list": _list, "show": _show, "export": _export}.get(args.action, _change)
    async with History() as history:
        return await action(history, args)


async def _list(history: History, args: argparse.Namespace) -> int:
    paged = args.limit is None and sys.stdout.isatty() and not args.json
    rows = await history.journal.sessions(
        workspace=args.workspace and os.path.realpath(args.workspace),
        archived=None if args.all else args.archived,
        search=" ".join(args.search),
        limit=PAGE + 1 if paged else args.limit,
        offset=args.offset,
    )
    if args.json:
        print(to_json({"sessions": rows}))
    elif not rows:
        print("No sessions found.")
    else:
        print(session_text.listing(rows[:PAGE] if paged else rows))
        if paged and rows[PAGE:]:
            print(f"There are more: add --offset {args.offset + PAGE}, or --limit N.")
    return 0


async def _show(history: History, args: argparse.Namespace) -> int:
    run = await _chosen(history, args)
    session, report = await history.session(run), await history.report(run)
    told = list(report.walk()) if args.all else [report]
    steps = {each.id: await history.transcript(each.id) for each in told}
    costs = costs_by(await history.journal.costs(run))
    if args.json:
        print(to_json(with_transcripts(report, steps) | {"session": session, "cost": costs}))
        return 0
    seconds = {row.id: row.seconds for row in await history.tree(run) if row.finished}
    print(session_text.heading(session))
    print(session_text.tree(report, seconds, everything=args.all))
    print(session_text.cost_tables(costs), end="")
    for each in told:
        if steps[each.id] or each.error or not each.children:
            print(session_text.story(each, steps[each.id], args.full))
    if report.children and not args.all:
        print(f"\nFor a child's steps: depute sessions show {report.children[0].id}, or add --all.")
    return 0


async def _export(history: History, args: argparse.Namespace) -> int:
    implied = args.json or (args.output or "").lower().endswith(".json")
    form = args.format or ("json" if implied else "markdown")
    text = await history.export(await _chosen(history, args), form)  # type: ignore[arg-type]
    if args.output in (None, "-"):
        print(text, end="")
        return 0
    try:
        if os.path.exists(args.output) and not os.path.isfile(args.output):
            raise UsageError(f"{args.output} is not an ordinary file.")
        write_atomic(args.output, text.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {args.output}: {error.strerror}.") from None
    return 0


async def _change(history: History, args: argparse.Namespace) -> int:
    named = [await history.whole_session(await history.resolve(typed)) for typed in args.ids]
    rows = [await history.session(session) for session in dict.fromkeys(named)]
    what = f'{rows[0].id} "{one_line(rows[0].title, 40)}"'
    what = count(len(rows), "session") if rows[1:] else what
    if agents := sum(row.agents for row in rows):
        what += f" with {count(agents, 'subagent')}"
    if args.action == "delete":
        if not confirmed(args, f"Delete {what}, for good?"):
            return 1
        await history.delete(*(row.id for row in rows))
    else:
        for row in rows:
            await (history.archive if args.action == "archive" else history.restore)(row.id)
    done = f"{args.action}d"
    print(to_json({done: [row.id for row in rows]}) if args.json else f"{done.title()} {what}.")
    return 0


async def _chosen(history: History, args: argparse.Namespace) -> str:
    if args.id is not None:
        return await history.resolve(args.id)
    if latest := await history.journal.latest_session(os.path.realpath(args.workspace or ".")):
        return latest
    raise UsageError("This workspace has no session. See `depute sessions list`.")


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
