import argparse

from depute.cli.headless import Headless
from depute.cli.inputs import read_items
from depute.cli.options import add_output, add_session, add_task, task_arguments
from depute.core.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--agent", metavar="NAME", required=True, help="the subagent that each item gets")
    add("--prompt", metavar="TEXT", required=True, help="the task, with {item} where each goes")
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--items", metavar="FILE", help="one item a line, or .json, .jsonl or .csv; - for stdin")
    either("--glob", metavar="PATTERN", help="each file that matches; *.py at any depth")
    add("--limit", type=int, metavar="N", help="a pilot: only the first N items")
    add("--final-check", metavar="COMMAND", help="must pass once, after the last item")
    add_session(parser)
    add_task(parser)
    add_output(parser, "print each report as a line of JSON, with its item")


async def main(args: argparse.Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise UsageError("--limit must be at least 1.")
    items = None if args.items is None else read_items(args.items)
    task = task_arguments(args) | {"final_check": args.final_check}
    headless = Headless(args)
    async with headless.open() as session:
        chosen = (items or await session.glob(args.glob))[: args.limit]
        async for report in session.map(args.agent, args.prompt, chosen, **task):
            headless.print(report)
        whole = session.report
    return headless.exit_status or int(bool(whole and whole.status != "completed"))
