"""Path patterns, spelled as in .gitignore, compiled to regular expressions over `Place.name`."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from depute.core.text import fold

MAX_CHOICES = 256
# A group needs a comma, since project templates have folders such as {{name}}.
_BRACES = r"(?<!\\)\{([^{},]*,[^{}]*)\}"


class Roots(Struct, frozen=True, cache_hash=True):
    """What patterns are relative to."""

    workspace: str
    home: str | None
    copy: str | None = None  # on a worker, where the workspace's files are

    def is_folder(self, name: str) -> bool:
        return posixpath.isdir(posixpath.join(self.copy or self.workspace, name))

    def absolute(self, name: str) -> str:
        if name.startswith("/"):
            return name
        return self.workspace if name == "." else f"{self.workspace.rstrip('/')}/{name}"

    def name_of(self, path: str, folder: str = ".") -> str:
        """The `Place.name` of a path typed in a shell, as far as its spelling tells."""
        if path.startswith("~"):
            path = (self.home or "/~") + path[1:] if path[1:2] in ("", "/") else "/" + path
        path = "/" + posixpath.normpath(posixpath.join(self.absolute(folder), path)).lstrip("/")
        if path == self.workspace:
            return "."
        return path.removeprefix(self.workspace.rstrip("/") + "/")


class PathSet:
    """The paths that some patterns match, and all below them.

    A `wide` set serves deny rules: it ignores letter case, and takes every reading of a pattern.
    """

    def __init__(self, patterns: Iterable[str], roots: Roots, *, wide: bool) -> None:
        self._roots = roots
        self._wide = wide
        self._base = self._key(roots.workspace.rstrip("/") + "/")
        self._stems: list[str] = []  # the fixed start of each pattern, as an absolute folder
        floating, relative, absolute = [], [], []
        for pattern in (one for text in patterns for one in choices(self._key(text), wide)):
            for base, glob in self._readings(pattern):
                source = _translate(glob)
                if base is None:
                    floating.append(source)
                elif base == self._base:
                    relative.append(source)
                else:
                    absolute.append(re.escape(base[:-1]) + source)
                fixed = "" if base is None else re.sub(r"[^/]*[*?\[\\].*", "", glob, flags=re.S)
                self._stems.append(((base or self._base) + fixed).rstrip("/") + "/")
        self._floating, self._relative, self._absolute = map(
            _compile, (floating, relative, absolute)
        )

    def has(self, name: str, inside: bool = True) -> bool:
        key = fold(name) if self._wide else name
        if key.startswith("/"):
            if self._absolute and self._absolute.match(key):
                return True
            return bool(inside and self._floating and self._floating.search(key))
        path = "" if key == "." else "/" + key
        return bool(
            (self._relative and self._relative.match(path))
            or (self._floating and self._floating.search(path))
            or (self._absolute and self._absolute.match(self._base[:-1] + path))
        )

    def lies_below(self, name: str) -> bool:
        """Whether a pattern spells out a path within this folder."""
        folder = self._folder(name)
        return any(stem.startswith(folder) for stem in self._stems)

    def may_lie_below(self, name: str) -> bool:
        """Whether, if this is a folder, something in it could match."""
        return self.lies_below(name) or self._folder(name).startswith(tuple(self._stems))

    def _folder(self, name: str) -> str:
        return self._key(self._roots.absolute(name)).rstrip("/") + "/"

    def _key(self, text: str) -> str:
        return fold(text) if self._wide else text

    def _readings(self, pattern: str) -> list[tuple[str | None, str]]:
        """Pairs of a folder (None for any) and a glob below it."""
        if pattern.startswith("//"):
            return [("/", pattern[2:])]
        if pattern == "~" or pattern.startswith("~/"):
            home = self._roots.home
            return [(self._key(home.rstrip("/") + "/"), pattern[2:])] if home else []
        if pattern.startswith("/"):
            # It means the workspace's root, but whoever denies /etc/passwd means the other one.
            return [(self._base, pattern[1:]), *([("/", pattern[1:])] if self._wide else [])]
        base, glob = self._base, posixpath.normpath(pattern)
        if glob.startswith("**/") or ("/" not in pattern.rstrip("/") and glob not in (".", "..")):
            return [(None, glob.removeprefix("**/"))]
        while glob.partition("/")[0] == "..":
            base, glob = posixpath.dirname(base[:-1]).rstrip("/") + "/", glob[3:]
        return [(base, glob)]


@lru_cache(maxsize=4096)
def path_set(patterns: tuple[str, ...], roots: Roots, wide: bool) -> PathSet:
    return PathSet(patterns, roots, wide=wide)


def pattern_for(name: str) -> str:
    """The pattern that matches this `Place.name` alone."""
    escaped = re.sub(r"([*?\[\\{])", r"\\\1", name)
    return "/" + escaped if name.startswith("/") else "./" + escaped


def _compile(sources: list[str]) -> re.Pattern[str] | None:
    return re.compile(f"(?:{'|'.join(sources)})(?![^/])") if sources else None


def expand(glob: str, braces: str) -> list[str] | None:
    """One glob for each choice in the groups that `braces` finds. None past `MAX_CHOICES`."""
    done: list[str] = []
    waiting = [glob]
    while waiting:
        glob = waiting.pop()
        if group := re.search(braces, glob):
            before, after = glob[: group.start()], glob[group.end() :]
            waiting += [before + choice + after for choice in group[1].split(",")]
        else:
            done.append(glob)
        if len(done) + len(waiting) > MAX_CHOICES:
            return None
    return done


def choices(pattern: str, wide: bool) -> list[str]:
    """`*.{pem,key}` is two patterns. With too many, a deny rule takes all that starts like it."""
    if patterns := expand(pattern, _BRACES):
        return patterns
    return [pattern.partition("{")[0].removesuffix("\\") + "*" if wide else pattern]


def _translate(glob: str) -> str:
    """A regular expression for a path that starts with a slash."""
    segments = [segment for segment in glob.split("/") if segment not in ("", ".")]
    while segments and segments[-1] == "**":
        segments.pop()  # a folder stands for all that it holds
    source = "".join("(?:/[^/]+)*" if one == "**" else "/" + name_pattern(one) for one in segments)
    return re.sub(r"(\(\?:/\[\^/\]\+\)\*)+", r"\1", source)


def name_pattern(glob: str, lenient: bool = True) -> str:
    """A regular expression for one name of a path.

    With `lenient`, brackets also match their own spelling, since folders such as `[id]` are common.
    """
    pieces = [""]  # the text between stars
    for token in re.findall(r"\\.|\*+|\[[!^]?+.[^]]*\]|.", glob, flags=re.S):
        if token.startswith("*"):
            pieces.append("")
        elif token == "?":
            pieces[-1] += "[^/]"
        elif token.startswith("[") and len(token) > 1:
            choice = _character_class(token)
            pieces[-1] += f"(?:{choice}|{re.escape(token)})" if lenient else choice
        else:
            pieces[-1] += re.escape(token[-1])
    if len(pieces) == 1:
        return pieces[0]
    # Atomic groups keep many stars from backtracking.
    middle = "".join(f"(?>[^/]*?{piece})" for piece in pieces[1:-1])
    return f"{pieces[0]}{middle}[^/]*{pieces[-1]}"


def _character_class(token: str) -> str:
    negated = token[1] in "!^"
    members = "".join(
        "-".join(map(re.escape, sorted(span[::2])))
        for span in re.findall(r".-.|.", token[1 + negated : -1], flags=re.S)
    )
    return f"[^/{members}]" if negated else f"[{members}]"
