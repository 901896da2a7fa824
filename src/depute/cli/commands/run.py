import argparse

from depute.cli.headless import Headless
from depute.cli.options import add_output, add_session, add_task, task_arguments
from depute.core.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", nargs="?", default="", help="the task; - reads it from standard input")
    add("--agent", metavar="NAME", help="give the task straight to this subagent")
    add("--session", metavar="ID", help="continue this conversation")
    add(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="a field of a template source's prompt",
    )
    add_session(parser)
    add_task(parser)
    add_output(parser, "print the report as one JSON document")


async def main(args: argparse.Namespace) -> int:
    prompt = args.prompt
    if prompt == "-":
        from depute.cli.inputs import read_text

        prompt = read_text("-")
    if not (prompt.strip() or args.source):
        raise UsageError('Give a prompt, as in: depute run "Explain this project"')
    if bad := [field for field in args.set if "=" not in field]:
        raise UsageError(f"--set takes KEY=VALUE, not {bad[0]!r}.")
    fields = dict(field.split("=", 1) for field in args.set)
    task = task_arguments(args)
    headless = Headless(args, session=args.session, agent=args.agent)
    async with headless.open() as session:
        headless.print(await session.run(prompt, fields=fields, **task))
    return headless.exit_status
