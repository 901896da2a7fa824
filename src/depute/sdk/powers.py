"""All that trusting a project would enable. Trust covers these and lapses when one changes."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct


class Power(Struct, frozen=True):
    name: str  # a setting's dotted key, or a file's path in the project
    detail: str  # what to show before asking
    digest: str


def powers_of(project: Path, held: dict[str, Any], home: Path) -> list[Power]:
    return [_power(key, value) for key, value in held.items()]


def _power(name: str, value: Any) -> Power:
    detail = json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)
    return Power(name, detail, sha256(ascii((name, detail)).encode()).hexdigest())
