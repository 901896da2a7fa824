"""The entry point. A command's module is imported only when it is the one that runs."""

import argparse
import gc
import io
import os
import sys
from importlib import import_module

from depute.core.errors import DeputeError, UsageError
from depute.core.text import printable

COMMANDS = {
    "run": "Run one task, headless",
    "map": "Run one subagent for each item",
    "resume": "Carry on a session that was interrupted or ran out of budget",
    "sessions": "List, show, export, archive, restore and delete conversations",
    "diff": "Show the changes that a run made",
    "undo": "Take back the changes that a run made",
    "agents": "List, create and manage subagents",
    "explain": "Say what an agent may use, and why not more",
    "mcp": "Serve the subagents to another agent, over MCP on standard input and output",
    "acp": "Run as an editor's agent, over ACP on standard input and output",
    "trust": "Trust this project's settings",
    "doctor": "Check the set-up",
    "serve": "Start the web console and the HTTP API",
    "users": "Add, list and revoke the users of the web console",
    "worker": "Do the work of subagents that others start with --remote",
    "demo": "Take a short tour with a scripted model",
    "completion": "Print a script for shell completion",
}
_OWN_OPTIONS = ("-h", "--help", "--version")


def build_parser(loaded: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="depute", description="A coding agent built around subagents."
    )
    if not loaded or (loaded[0].startswith("-") and loaded[0] not in _OWN_OPTIONS):
        from depute.cli.commands import terminal

        terminal.configure(parser)
        parser.set_defaults(main=terminal.main)
        return parser
    parser.epilog = (
        "Without a command, depute opens its terminal UI. That takes -C, --model, --mode, "
        "--session and the permissions and limits of `depute run`."
    )
    if loaded[0] in _OWN_OPTIONS:
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"depute {version('depute')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    known = [name for name in loaded if name in COMMANDS]
    for name in known or COMMANDS:
        command = commands.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])
        if known:
            module = import_module(f"depute.cli.commands.{name}")
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def main() -> None:
    # Imports make many objects that never die, and a fan-out many that die without cycles.
    gc.set_threshold(50_000, 20, 20)
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # it was closed, as by `>&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow locale must not end in a traceback
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser(sys.argv[1:2]).parse_args()
    import asyncio

    try:
        with asyncio.Runner(loop_factory=getattr(args, "new_loop", None)) as runner:
            status = runner.run(args.main(args))
        sys.stdout.flush()
    except DeputeError as error:
        print(f"depute: {printable(str(error))}", file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        sys.stdout = None  # or the flush at exit would fail too
        status = 141
    except OSError as error:
        sys.stdout = None
        status = _explain(error)
    gc.freeze()  # spares the interpreter a last collection
    sys.exit(status)


def _explain(error: OSError) -> int:
    """Say what the system refused, and return the exit status."""
    try:
        os.getcwd()
    except FileNotFoundError:
        print("depute: The current folder no longer exists.", file=sys.stderr)
        return 2
    print(f"depute: {printable(str(error))}", file=sys.stderr)
    return 1
