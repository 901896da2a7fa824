"""`depute explain`: what an agent may use, and why not more."""

import argparse
import json
import sys
from collections.abc import Iterator

import msgspec

from depute.cli.options import add_workspace
from depute.core.grant import MODES
from depute.core.text import printable
from depute.sdk.explain import Explanation, explain
from depute.sdk.outfitter import Outfitter
from depute.sdk.settings import load_settings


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
        print(printable("\n".join(_lines(explanation))))
    return 0


def _warn(text: str) -> None:
    print(f"depute: {printable(text)}", file=sys.stderr)


def _lines(it: Explanation) -> Iterator[str]:
    yield (
        f"{it.agent} is available." if it.available else f"{it.agent} is not available. {it.reason}"
    )
    effort = f", effort {it.effort}" if it.effort else ""
    declared = "inherits" if it.declared_tools is None else ", ".join(it.declared_tools) or "none"
    rows = [
        ("File", it.path),
        ("Model", f"{it.declared_model or 'inherit'} -> {it.model or 'none'}{effort}"),
        ("", it.model_note),
        ("Mode", it.mode + (", read-only: commands may only observe" if it.read_only else "")),
        ("Declares", declared),
        ("Gets", ", ".join(it.tools) or "no tools"),
        ("Servers", ", ".join(it.mcp_servers)),
        ("Skills", ", ".join(it.skills)),
        *(("Bound", bound) for bound in it.bounds),
        *(("Warning", warning) for warning in it.warnings),
    ]
    yield ""
    yield from (f"{label:9} {value}" for label, value in rows if value)
    if it.missing:
        yield "\nMissing"
        width = min(max(len(item.tool) for item in it.missing), 24)
        yield from (f"  {item.tool:{width}}  {item.reason}" for item in it.missing)
