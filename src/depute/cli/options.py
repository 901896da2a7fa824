"""Options that several commands share."""

import argparse
from typing import Any

from depute.core.errors import UsageError
from depute.core.grant import MODES

FAULTS = ("denied", "citation")


def add_workspace(parser: argparse.ArgumentParser, default: str | None = ".") -> None:
    parser.add_argument(
        "-C", dest="workspace", metavar="DIR", default=default, help="the workspace (default: here)"
    )


def add_session(parser: argparse.ArgumentParser) -> None:
    """What `session_arguments` reads."""
    add_workspace(parser, None)
    parser.add_argument("--model", metavar="PROVIDER/NAME", help="the default model")
    parser.add_argument("--source", metavar="NAME", help="a [sources.NAME] from settings")
    parser.add_argument(
        "--config-from", metavar="REF", help="read agents and settings from a commit"
    )
    parser.add_argument("--remote", action="store_true", help="run subagents on `depute worker`s")

    add = parser.add_argument_group("permissions").add_argument
    add("--mode", choices=MODES, type=str.lower, help="what runs without asking (default: ask)")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--allow", metavar="RULE", help="allow without asking, e.g. 'Bash(git diff:*)'", **many)
    add("--deny", metavar="RULE", help="refuse in every mode, e.g. 'Read(secrets/**)'", **many)
    add("--add-dir", metavar="DIR", help="one more folder that agents may use", **many)
    add("--sandbox", choices=("auto", "external"), help="external: depute already runs in one")

    add = parser.add_argument_group("limits").add_argument
    add("--max-usd", type=float, metavar="N", help="dollars for the whole tree (default: 20)")
    add("--max-tokens", type=int, metavar="N", help="tokens for the whole tree")
    add("--max-agents", type=int, metavar="N", help="subagents in all (default: 100)")
    add("--max-parallel", type=int, metavar="N", help="subagents at once (default: 16)")
    add("--max-turns", type=int, metavar="N", help="for each agent that sets none (default: 50)")
    add("--timeout", type=float, metavar="SECONDS", help="for each subagent (default: 1800)")


def session_arguments(args: argparse.Namespace) -> dict[str, Any]:
    from os.path import abspath

    same = "workspace model mode allow deny source config_from timeout remote"
    limits = "max_usd max_tokens max_agents max_parallel max_turns"
    arguments = {name: getattr(args, name) for name in f"{same} {limits}".split()}
    arguments["add_dirs"] = [abspath(folder) for folder in args.add_dir]
    arguments["settings"] = {"sandbox": {"kind": args.sandbox}} if args.sandbox else {}
    return arguments


def add_output(parser: argparse.ArgumentParser, json_help: str) -> None:
    group = parser.add_argument_group("output")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--json", action="store_true", help=json_help)
    either.add_argument("--events", action="store_true", help="print each event as a line of JSON")
    group.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    group.add_argument(
        "--fail-on",
        type=_faults,
        default=(),
        metavar="denied,citation",
        help="exit with 1 if any receipt holds a denial, or a doubtful citation",
    )


def add_task(parser: argparse.ArgumentParser) -> None:
    """What `task_arguments` reads."""
    add = parser.add_argument_group("the task").add_argument
    add("--isolation", choices=["worktree"], help="work in a private copy, merged back at the end")
    add("--check", metavar="COMMAND", help="must pass before the work counts as done")
    add("--output-schema", metavar="FILE", help="a JSON Schema that the answer must fit")


def task_arguments(args: argparse.Namespace) -> dict[str, Any]:
    output = None
    if given := args.output_schema:
        from depute.cli.inputs import parse_json, read_text

        inline = given.lstrip().startswith("{")
        source = "--output-schema" if inline else given
        if not isinstance(
            output := parse_json(given if inline else read_text(given), source), dict
        ):
            raise UsageError(f"{source}: a JSON Schema is an object.")
    return {"isolation": args.isolation, "check": args.check, "output": output}


def _faults(text: str) -> tuple[str, ...]:
    names = tuple(name.strip().lower().removesuffix("s") for name in text.split(","))
    if not set(names) <= set(FAULTS):
        raise argparse.ArgumentTypeError(f"choose among {', '.join(FAULTS)}")
    return names
