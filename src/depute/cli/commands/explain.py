"""`depute explain`: what an agent may use, and why not more."""

import argparse
import json
import sys

import msgspec

from depute.cli.options import add_workspace
from depute.core.grant import MODES
from depute.core.text import printable
from depute.sdk.agents.explain import explain, explanation_lines
from depute.sdk.outfitter import Outfitter
from depute.sdk.settings.levels import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT")
    add_workspace(parser)
    parser.add_argument("--source", metavar="NAME", help="in a session from this source")
    parser.add_argument("--model", help="with this default model")
    parser.add_argument("--mode", choices=MODES, help="in this permission mode")
    parser.add_argument("--deny", action="append", metavar="RULE", help="with this deny rule")
    parser.add_argument("--allow", action="append", metavar="RULE", help="with this allow rule")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


async def main(args: argparse.Namespace) -> int:
    permissions = {"mode": args.mode, "deny": args.deny, "allow": args.allow}
    overrides = {"models": {"default": args.model}, "permissions": permissions}
    settings = load_settings(args.workspace, overrides=overrides)
    for warning in settings.warnings:
        _warn(warning)
    outfitter = Outfitter(settings, source=args.source, notify=_warn)
    try:
        explanation = await explain(outfitter, args.agent)
    finally:
        await outfitter.aclose()
    if args.json:
        print(json.dumps(msgspec.to_builtins(explanation)))
    else:
        print(printable("\n".join(explanation_lines(explanation))))
    return 0


def _warn(text: str) -> None:
    print(f"depute: {printable(text)}", file=sys.stderr)
