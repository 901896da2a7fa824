"""Which paths are secret or protected, and which a grant keeps from its run."""

import re
from functools import cache, cached_property

from depute.core.grant import Grant
from depute.core.text import fold
from depute.policy.bounds import bounds_of
from depute.policy.paths import PathSet, Roots, choices, path_set
from depute.policy.rules import READERS

_SECRET_ENDINGS = (".env", ".pem", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".tfstate")
_SECRET = (
    r"/(?:\.(?:(?:ssh|aws|gnupg|azure|kube|config/(?:gcloud|gh))(?![^/])"
    r"|(?:env[._-][^/]*|envrc|netrc|pgpass|pypirc|git-credentials|dev\.vars"
    r"|docker/config\.json|credentials\.json)\Z)"
    r"|(?:id_(?:rsa|dsa|ecdsa|ed25519)(?:[_-][^/.]*)?|credentials\.json)\Z)"
)
# Templates, certificates that are public by nature, and what installed packages ship.
_HARMLESS = (
    r"[./_-](?:example|sample|template|dist|defaults)(?:\.env)?\Z"
    r"|/(?:cacert|ca|ca-bundle|cert|chain|fullchain|public|roots)\.pem\Z"
    r"|/(?:site-packages|node_modules)/"
)
# Whatever is written here later runs as a program, or decides what agents may do.
_PROTECTED = (
    r"/\.(?:git|githooks|husky|depute|mcp\.json|agents|claude|plural|syntic|codex|cursor|gemini"
    r"|opencode|github/agents|gitconfig|bashrc|bash_profile|profile|zshrc|zshenv|zprofile)(?![^/])"
)
_compiled = cache(re.compile)


def is_secret(name: str) -> bool:
    path = "/" + fold(name)
    if path.endswith(_SECRET_ENDINGS) or _compiled(_SECRET).search(path):
        return not _compiled(_HARMLESS).search(path)
    return False


def is_protected(name: str) -> bool:
    return _compiled(_PROTECTED).search("/" + fold(name)) is not None


class PathView:
    """Implements `core.tool.View`."""

    def __init__(self, grant: Grant, roots: Roots) -> None:
        self._grant = grant
        self._roots = roots

    def hides(self, name: str) -> bool:
        return is_secret(name) or (self.restricts_reading and self.denies_reading(name))

    def protects(self, name: str) -> bool:
        return is_protected(name) or bool(self._unwritable and self._unwritable.has(name))

    def denied_elsewhere(self) -> list[str]:
        denied = (rule for tool in ("Read", "Edit") for rule in bounds_of(self._grant, tool).denied)
        patterns = (one for rule, _ in denied for one in choices(rule.pattern or "", wide=True))
        names = set(map(self._roots.name_of, patterns))
        return sorted(name.removesuffix("/**") for name in names if name.startswith("/"))

    @cached_property
    def restricts_reading(self) -> bool:
        return bool(self._unreadable or self._scopes)

    def has_deny_rule(self, name: str, edits: bool = False) -> bool:
        denied = self._unwritable if edits else self._unreadable
        return bool(denied and denied.has(name))

    def denies_reading(self, name: str) -> bool:
        if self._unreadable and self._unreadable.has(name):
            return True
        return bool(self._scopes) and not all(self.reaches(one, name) for one in self._scopes)

    def reaches(self, scope: PathSet, name: str) -> bool:
        """Whether a path is in a scope, or is a folder that a search crosses to get there."""
        return (
            scope.has(name)
            or scope.lies_below(name)
            or (scope.may_lie_below(name) and self._roots.is_folder(name))
        )

    @cached_property
    def _unreadable(self) -> PathSet | None:
        return self._denied("Read")

    @cached_property
    def _unwritable(self) -> PathSet | None:
        return self._denied("Edit")

    @cached_property
    def _scopes(self) -> list[PathSet]:
        scopes = {rules for tool in READERS for rules, _ in bounds_of(self._grant, tool).scopes}
        return [
            path_set(tuple(rule.pattern for rule in rules if rule.pattern), self._roots, False)
            for rules in scopes
        ]

    def _denied(self, tool: str) -> PathSet | None:
        patterns = tuple(rule.pattern or "" for rule, _ in bounds_of(self._grant, tool).denied)
        return path_set(patterns, self._roots, True) if patterns else None
