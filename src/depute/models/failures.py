"""Why one attempt at a request failed, and what that calls for."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

Kind = Literal[
    "busy",  # a rate limit or overload: queue and try again
    "broken",  # a server error or a cut stream: try again
    "dropped",  # closed before any answer, as a connection that was kept open may be
    "stalled",
    "unreachable",
    "overflow",
    "key",
    "missing",  # no such model or path
    "invalid",  # the request is at fault, perhaps only by an optional parameter
    "fatal",
]

_OVERFLOW = (
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long"
    r"|request_too_large|maximum (prompt length|number of tokens)|reduce the length"
)
_WINDOW = (
    r"(?:maximum (?:context|prompt) length (?:is|of)|context size \(|tokens allowed \("
    r"|tokens > |\d \+ \d+ >|limit of|: Limit|n_ctx\":)\s*(\d{3,})"
)
_NO_CREDIT = r"insufficient_quota|credit balance|billing_(error|hard_limit)|spend_limit"
_BUSY = r"overloaded|rate[_ ]limit|resource_exhausted|slow_down|too many requests"


class Failure(Exception):
    def __init__(self, kind: Kind, detail: str, wait: float | None = None) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.wait = kind, detail, wait
        self.window: int | None = None


def refusal(status: int | None, body: bytes, headers: Mapping[str, str]) -> Failure:
    """From an error response, or with no status from an error event in a stream."""
    whole = body.decode(errors="replace")
    try:
        error = _innermost(msgspec.json.decode(body))
    except (msgspec.DecodeError, UnicodeDecodeError):
        error = {"message": re.sub(r"<[^<>]*>", " ", whole)}
    detail = str(error.get("message") or error.get("detail") or whole).strip()
    if status:
        detail = f"HTTP {status}: {detail}" if detail else f"HTTP {status}"
    elif isinstance(code := error.get("code"), int) and 400 <= code < 600:
        status = code
    failure = Failure(_kind(status, whole.lower()), detail, _retry_after(headers))
    if failure.kind == "overflow" and (found := re.search(_WINDOW, f"{detail} {whole}")):
        failure.window = int(found[1])
    return failure


def _innermost(error: Any) -> dict[str, Any]:
    if isinstance(error, list) and error:
        return _innermost(error[0])
    if not isinstance(error, dict):
        return {"message": error}
    inner = error.get("error") or error.get("response")
    return _innermost(inner) if inner else error


def _kind(status: int | None, text: str) -> Kind:
    if status == 402 or re.search(_NO_CREDIT, text):
        return "fatal"
    if status == 429 and "request too large" in text:  # for the account's quota, however idle
        return "overflow"
    if status in (429, 503, 529):
        return "busy"
    if status in (401, 403) or re.search(r"api_key_invalid|valid api key|authentication_e", text):
        return "key"
    if status == 413 or re.search(_OVERFLOW, text):
        return "overflow"
    if status == 404:
        return "missing"
    if status is None and re.search(_BUSY, text):
        return "busy"
    if status in (400, 422) or (status is None and "invalid_" in text):
        return "invalid"
    return "broken" if status is None or status in (408, 409) or status >= 500 else "fatal"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else None
