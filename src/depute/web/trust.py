"""Trust is tied to content, so the console vouches for the changes that it makes itself."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from depute.agents.builtins import SETTABLE
from depute.agents.fields import field_of
from depute.sdk.settings.powers import SCRIPT, Power, powers_of
from depute.sdk.settings.trust import grant_trust, read_consent
from depute.web.accounts import User
from depute.web.site import Site

_PROGRAM_FIELDS = {"hooks", "command", "runtime", "mcp_servers", "credentials"}


@contextmanager
def keeping_trust(site: Site, user: User) -> Iterator[list[str]]:
    """Add to the list what was changed: a file's path, or the start of a setting's dotted key.

    Nothing else is vouched for, since a run may be writing to the project meanwhile.
    """
    before, changed = site.settings(), list[str]()
    yield changed
    if not before.trusted or (now := site.settings()).trusted:
        return
    known = read_consent(now.home, now.workspace).trusted or {}
    names = tuple(name.removeprefix(f"{now.project}/") + "." for name in changed)

    def is_theirs(power: Power) -> bool:
        if power.name.startswith(SCRIPT):  # one that a new command names
            return user.may("admin") and power.name not in known
        return f"{power.name}.".startswith(names) and (user.may("admin") or _starts_nothing(power))

    powers = filter(is_theirs, powers_of(now.project, now.guarded))
    grant_trust(now, known | {power.name: power.digest for power in powers})


def _starts_nothing(power: Power) -> bool:
    if power.name.startswith("agents."):
        return field_of(power.name.rpartition(".")[2]) in SETTABLE
    return _PROGRAM_FIELDS.isdisjoint(json.loads(power.detail or "{}"))
