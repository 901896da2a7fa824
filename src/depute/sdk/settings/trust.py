"""What the user has agreed to in a workspace: its trusted content, and lasting approvals.

Both are kept under the home folder, where the project cannot write them.
"""

import os
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from depute.core.errors import UsageError
from depute.core.files import write_atomic
from depute.core.grant import Mode
from depute.sdk.settings.file import changing, read_table

if TYPE_CHECKING:
    from depute.sdk.settings.levels import Settings


class Consent(msgspec.Struct, omit_defaults=True):
    workspace: str = ""
    trusted: dict[str, str] | None = None  # each power's digest, by name. None: never trusted
    allow: list[str] = []
    asked: bool = False  # the terminal UI has offered trust, and does not again
    mode: Mode | None = None  # in which the terminal UI starts here


def read_consent(home: Path, workspace: Path) -> Consent:
    path = _consent_path(home, workspace)
    try:
        return msgspec.convert(table, Consent) if (table := read_table(path)) else Consent()
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it.") from None


def remember_rules(settings: "Settings", rules: Sequence[str]) -> None:
    """Allow these from now on, in this workspace."""
    with changing(_consent_path(settings.home, settings.workspace)):
        consent = read_consent(settings.home, settings.workspace)
        consent.allow = list(dict.fromkeys([*consent.allow, *rules]))
        _save(settings, consent)


def grant_trust(settings: "Settings", digests: Mapping[str, str]) -> None:
    """Trust exactly the powers that the user was shown."""
    with changing(_consent_path(settings.home, settings.workspace)):
        consent = read_consent(settings.home, settings.workspace)
        consent.trusted = dict(digests)
        _save(settings, consent)


def remember_choice(settings: "Settings", mode: Mode | None = None) -> None:
    """Note that the user was asked about this workspace, and the mode that they chose for it."""
    with changing(_consent_path(settings.home, settings.workspace)):
        consent = read_consent(settings.home, settings.workspace)
        consent.asked, consent.mode = True, mode or consent.mode
        _save(settings, consent)


def revoke_trust(home: Path, workspace: Path) -> bool:
    """Forget the trust and the lasting approvals. False if there were none."""
    path = _consent_path(home, workspace)
    if existed := path.exists():
        with changing(path):
            path.unlink(missing_ok=True)
    return existed


def workspace_key(workspace: Path) -> str:
    """Names a workspace's files under the home folder."""
    return sha256(os.fsencode(workspace)).hexdigest()[:32]


def _consent_path(home: Path, workspace: Path) -> Path:
    return home / f"workspaces/{workspace_key(workspace)}.json"


def _save(settings: "Settings", consent: Consent) -> None:
    consent.workspace = str(settings.workspace).encode(errors="replace").decode()
    data = msgspec.json.format(msgspec.json.encode(consent))
    write_atomic(_consent_path(settings.home, settings.workspace), data, 0o600)
