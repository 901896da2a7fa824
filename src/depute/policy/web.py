"""Verdicts on fetching a URL."""

import re
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from depute.core.text import fold
from depute.core.tool import Intent
from depute.policy.bounds import bounds_of
from depute.policy.rules import Rule
from depute.policy.verdict import ALLOW, TAINTED, Standing, Verdict, ask, deny


def judge_fetch(standing: Standing, intent: Intent, suspect: bool) -> Verdict:
    """`suspect`: the run has read untrusted text, and this URL appeared nowhere."""
    host, port, path = _address(intent.url)
    if not host:
        return deny("That is not a valid URL. Give one such as https://example.com/page.")

    def matches(rule: Rule, wide: bool = False) -> bool:
        if rule.pattern is None:
            return True
        wanted, wanted_port, prefix = _address(_as_url(rule.pattern))
        if not (fnmatchcase(host, wanted) or (wide and fnmatchcase(host, "*." + wanted))):
            return False
        return wanted_port in (None, port) and (wide or _is_under(path, prefix))

    bounds = bounds_of(standing.grant, intent.tool)
    reason = bounds.why_denied(host, lambda rule: matches(rule, wide=True))
    if reason := reason or bounds.why_out_of_scope(host, matches):
        return deny(reason)
    rules = [rule for rule in standing.allowed if rule.names(fold(intent.tool)) and matches(rule)]
    wanted = f"WebFetch(domain:{f'[{host}]' if ':' in host else host})"
    if intent.private and not any(_is_specific(rule) for rule in rules):
        return deny(f"{host} is a private address. The user can allow it with --allow '{wanted}'.")
    if standing.mode == "bypass":
        return ALLOW
    if suspect:
        return ask(f"This URL appeared nowhere and could carry data out, and {TAINTED}.")
    return ALLOW if rules else ask(f"Fetching from {host}, a new domain, needs approval.", wanted)


def find_urls(text: str) -> set[str]:
    """Each URL in a text, with and without the punctuation that may only surround it."""
    urls = set()
    for url in re.findall(r"https?://[^\s<>\"`]+", text):
        for piece in url.split("]("):  # a Markdown link whose text is a URL too
            bare = piece.rstrip(".,;:!?'*")
            urls |= {piece, bare, bare.removesuffix(")"), re.split(r"[)\]']", bare)[0]}
    return set(map(url_key, urls))


def url_key(url: str) -> str:
    """A fragment is never sent."""
    return url.partition("#")[0].removesuffix("/")


def _as_url(pattern: str) -> str:
    pattern = pattern.removeprefix("domain:").strip()
    if "://" in pattern:
        return "//" + pattern.partition("://")[2]
    is_bare_ipv6 = pattern.count(":") > 1 and "[" not in pattern
    return f"//[{pattern}]" if is_bare_ipv6 else "//" + pattern.removesuffix(":*")


def _address(url: str) -> tuple[str, int | None, str]:
    """Host, port and path. The host is empty where URL parsers could disagree about it."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if not host.isascii():
            host = host.encode("idna").decode()
        if re.search(r"[\\\s]", parts.netloc) or "%" in host:
            return "", None, ""
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        return host.rstrip("."), port, parts.path
    except ValueError:
        return "", None, ""


def _is_under(path: str, prefix: str) -> bool:
    if prefix in ("", "/", "/*"):
        return True
    return fnmatchcase(path, prefix) and ".." not in path.lower().replace("%2e", ".")


def _is_specific(rule: Rule) -> bool:
    return rule.pattern is not None and bool(_address(_as_url(rule.pattern))[0].strip("*."))
