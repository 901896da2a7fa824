"""Spotting credentials that were pasted into a definition."""

import re

_KINDS = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY",
    "an API key": r"\b(?:sk-[\w-]{20,}|AIza[\w-]{35}|[rs]k_live_\w{16,}|hf_[A-Za-z0-9]{30,})",
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "an access token": r"\b(?:gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|npm_[A-Za-z0-9]{30,}|xox[abprs]-[\w-]{15,}|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,})",
    "a password in a URL": r"://[^\s:/@]{1,100}:((?=[^\s@]{0,100}\d)[^\s:/@${<]{8,100})@",
    "a password or token": r"(?i)(?:(?:secret|token|passw(?:or)?d|(?:api|access|secret)[_ -]?key)"
    r"['\"]? {0,3}[:=] {0,3}['\"]?|bearer )((?=[\w/+-]{0,200}\d)[\w/+-]{16,200})",
}
_PLACEHOLDER = (
    r"(?i:your|placeholder|change.?me|redacted|xxxx|^(?:test|example|sample))"
    r"|^(?:[a-z]{1,10}_){3,}\d*$"  # words, as in my_secret_key_123
)


def find_secrets(text: str) -> list[tuple[int, str]]:
    """(line, kind) for each line that seems to hold one. The secret itself is never returned."""
    found: dict[int, str] = {}
    for kind, pattern in _KINDS.items():
        line, counted = 1, 0
        for match in re.finditer(pattern, text):
            if not re.search(_PLACEHOLDER, match[match.lastindex or 0]):
                line, counted = line + text.count("\n", counted, match.start()), match.start()
                found.setdefault(line, kind)
    return sorted(found.items())
