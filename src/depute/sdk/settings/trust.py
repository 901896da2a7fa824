"""What the user has agreed to in a workspace: its trusted content, and lasting approvals.

Both are kept under the home folder, where the project cannot write them.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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

MAX_BYTES = 1 << 30  # it has a digest for each agent file, so it outgrows the limit on settings


class Consent(msgspec.Struct, omit_defaults=True):
    workspace: str = ""
    trusted: dict[str, str] | None = None  # each power's digest, by name. None: never trusted
    allow: list[str] = []
    asked: bool = False  # the terminal UI has offered trust, and does not again
    mode: Mode | None = None  # in which the terminal UI starts here


def read_consent(home: Path, workspace: Path) -> Consent:
    path = _consent_path(home, workspace)
    try:
        table = read_table(path, MAX_BYTES)
        return msgspec.convert(table, Consent) if table else Consent()
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it.") from None


def remember_rules(settings: "Settings", rules: Sequence[str]) -> None:
    """Allow these from now on, in this workspace."""
    with _editing(settings) as consent:
        consent.allow = list(dict.fromkeys([*consent.allow, *rules]))


def grant_trust(settings: "Settings", digests: Mapping[str, str]) -> None:
    """Trust exactly the powers that the user was shown."""
    with _editing(settings) as consent:
        consent.trusted = dict(digests)


def remember_choice(settings: "Settings", mode: Mode | None = None) -> None:
    """Note that the user was asked about this workspace, and the mode that they chose for it."""
    with _editing(settings) as consent:
        consent.asked, consent.mode = True, mode or consent.mode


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


@contextmanager
def _editing(settings: "Settings") -> Iterator[Consent]:
    with changing(path := _consent_path(settings.home, settings.workspace)):
        consent = read_consent(settings.home, settings.workspace)
        yield consent
        consent.workspace = str(settings.workspace).encode(errors="replace").decode()
        write_atomic(path, msgspec.json.format(msgspec.json.encode(consent)), 0o600)
