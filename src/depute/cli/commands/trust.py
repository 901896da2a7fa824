"""`depute trust`: show what a project's own files would enable, and agree to it."""

import argparse
import json
import os
from pathlib import Path

from depute.cli.confirm import add_yes, confirmed
from depute.cli.options import add_workspace
from depute.core.text import printable
from depute.sdk.settings.levels import find_homes, load_settings
from depute.sdk.settings.powers import powers_of
from depute.sdk.settings.trust import grant_trust, read_consent, revoke_trust


def configure(parser: argparse.ArgumentParser) -> None:
    add_workspace(parser)
    add_yes(parser)
    parser.add_argument(
        "--revoke", action="store_true", help='take back the trust and the "always" approvals'
    )


async def main(args: argparse.Namespace) -> int:
    if args.revoke:  # without loading settings, which may be broken by now
        workspace = Path(os.path.realpath(args.workspace))
        had = revoke_trust(find_homes()[0], workspace)
        _say(f"{workspace} {'is no longer' if had else 'was not'} trusted.")
        return 0
    settings = load_settings(args.workspace)
    consent = read_consent(settings.home, settings.workspace)
    powers = powers_of(settings.project, settings.guarded)
    if shown := [power for power in powers if power.detail]:
        _say(f"Trust lets {settings.workspace} use:\n")
        for power in shown:
            fresh = consent.trusted is not None and consent.trusted.get(power.name) != power.digest
            _say(f"  {_visible(power.name)}{'  (new or changed)' * fresh}")
            _say(f"      {_visible(power.detail)}")
        _say("\nIts hooks, servers and runtimes run as you. A change to any of this asks again.")
    else:
        _say(f"Nothing in {settings.workspace} needs trust now. Anything added later asks again.")
    if consent.allow:
        _say(f'You answered "always" here to: {", ".join(consent.allow)}')
    if not settings.trusted and not confirmed(args, "Trust this project?"):
        return 1
    grant_trust(settings, {power.name: power.digest for power in powers})
    _say("It is already trusted." if settings.trusted else "Trusted.")
    return 0


def _visible(text: str) -> str:
    """Nothing that the user agrees to may be hidden, so odd characters are spelled out."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def _say(text: str) -> None:
    print(printable(text), flush=True)
