"""JSON with half a character in it, which msgspec refuses. It is slow, so try msgspec first.

A file's name, a model's token, and a string that JavaScript has shortened can each hold one.
"""

import json
from typing import Any


def encode(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def mend(data: bytes) -> bytes:
    """Raises ValueError if it is not JSON at all."""
    return encode(json.loads(data.decode("utf-8-sig", "replace")))
