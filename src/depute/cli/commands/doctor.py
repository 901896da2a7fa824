"""`depute doctor`: check the set-up, and say how to fix it."""

import argparse
import sys

from depute.cli.options import add_workspace
from depute.core.errors import UsageError
from depute.core.text import printable
from depute.sdk.checkup import Finding, check_up
from depute.sdk.history.export import to_json
from depute.sdk.settings.levels import load_settings

_MARKS = {"ok": "✓", "warning": "!", "error": "✗"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_workspace(parser)
    parser.add_argument("--model", help="check this model instead of the default")
    parser.add_argument("--sandbox", choices=("auto", "external"), help="as for `depute run`")
    parser.add_argument("--ping", action="store_true", help="send the model one tiny request")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


async def main(args: argparse.Namespace) -> int:
    flags = {"models": {"default": args.model}, "sandbox": {"kind": args.sandbox}}
    try:
        settings = load_settings(args.workspace, overrides=flags)
    except UsageError as error:
        fix = "Correct it and run `depute doctor` again: the other checks depend on the settings."
        findings, status = [Finding("settings", "error", str(error), fix)], 2
    else:
        findings = await check_up(settings, args.ping, _notify)
        status = int(any(finding.status == "error" for finding in findings))
    if args.json:
        print(to_json({"checks": findings}))
        return status
    for finding in findings:
        print(printable(f"{_MARKS[finding.status]} {finding.part:<9} {finding.detail}"))
        if finding.fix:
            print(printable(f"{'':11} Fix: {finding.fix}"))
    return status


def _notify(text: str) -> None:
    print(printable(text), file=sys.stderr)
