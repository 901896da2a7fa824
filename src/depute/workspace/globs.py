"""Globs and .gitignore rules as regular expressions that cannot backtrack for long."""

import re

from depute.core.errors import ToolError
from depute.policy.paths import MAX_CHOICES, expand, name_pattern

MAX_DEEP_WILDCARDS = 4


def _choices(glob: str) -> list[str]:
    if not (globs := expand(glob, r"(?<!\\)\{([^{}]*)\}")):
        raise ToolError(f"A glob may hold at most {MAX_CHOICES} choices in braces.")
    return globs


def split_folder(glob: str) -> tuple[str, str]:
    """The folder that a glob starts with, and the glob to use inside it."""
    folder = re.split(r"[*?[{!\\]", glob)[0]
    folder = folder[: folder.rfind("/") + 1]
    return folder, glob[max(len(folder) - 1, 0) :]


def translate(glob: str, *, lenient: bool = False) -> str:
    """A glob without a slash matches a name at any depth; a leading slash anchors one.

    `lenient` also takes brackets and braces as text, for paths such as app/[id]/page.tsx.
    """
    choices = {*_choices(glob), glob} if lenient else set(_choices(glob))
    return "|".join(_path(choice, lenient) for choice in sorted(choices))


def _path(glob: str, lenient: bool) -> str:
    glob = re.sub(r"(^|/)(\*\*/)+", r"\1**/", glob.lstrip("/") if "/" in glob else f"**/{glob}")
    *folders, last = glob.split("/")
    if folders.count("**") > MAX_DEEP_WILDCARDS:
        raise ToolError(f"A glob may hold `**` at most {MAX_DEEP_WILDCARDS} times.")
    start = "".join(
        "(?:.*/)?" if part == "**" else f"{name_pattern(part, lenient)}/" for part in folders
    )
    return start + (".+" if last == "**" else name_pattern(last, lenient))


class Globs:
    """Which files a search wants. Globs that start with `!` leave files and folders out."""

    def __init__(self, *globs: str) -> None:
        globs = tuple(re.sub(r"^(!?)\./", r"\1/", glob) for glob in globs)
        self._wanted = [glob + "**" * glob.endswith("/") for glob in globs if glob[:1] != "!"]
        unwanted = [glob[1:].rstrip("/") for glob in globs if glob[:1] == "!"]
        pattern = "|".join(translate(glob, lenient=True) for glob in self._wanted) or ".*"
        veto = "".join(rf"(?!(?:{translate(glob, lenient=True)})(?:/|\Z))" for glob in unwanted)
        try:
            self.matches = re.compile(f"(?s){veto}(?:{pattern})").fullmatch
        except re.error as error:
            raise ToolError(f"The glob is not valid: {error.msg}.") from None

    def literal(self) -> str:
        """Text that is in every wanted path, and far quicker to look for than the glob."""
        if len(self._wanted) != 1 or re.search(r"[{[\\]", self._wanted[0]):
            return ""
        runs: list[str] = re.findall(r"[\w.-]*", self._wanted[0], re.ASCII)
        return max(runs, key=len)

    def file_names(self) -> list[str]:
        """Simple globs, one of which every wanted file's name fits. Empty if there are none."""
        names = [choice.rpartition("/")[2] for glob in self._wanted for choice in _choices(glob)]
        simple = all(re.fullmatch(r"[\w.*-]+", name) and "**" not in name for name in names)
        return names if simple and "*" not in names else []


class IgnoreRules:
    """The lines of one .gitignore file, which stands in the folder `prefix`."""

    def __init__(self, text: str, prefix: str = "") -> None:
        self._start = len(prefix)
        self._rules: list[tuple[re.Pattern[str], bool, bool, bool]] = []
        for line in reversed(text.splitlines()):  # the last rule that fits decides
            line = line if line.endswith("\\ ") else line.rstrip()
            glob = line.removeprefix("!").removesuffix("/")
            if glob and not line.startswith("#"):
                by_name = "/" not in glob
                try:
                    pattern = re.compile(translate(f"/{glob}"), re.DOTALL)
                except (re.error, ToolError):
                    continue  # as git does with a rule that it cannot read
                self._rules.append((pattern, by_name, line.endswith("/"), line[0] != "!"))
        # Most paths fit no rule, and two matches settle that.
        self._any_name, self._any_path = (
            re.compile("|".join(r[0].pattern for r in self._rules if r[1] == by_name), re.DOTALL)
            for by_name in (True, False)
        )

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """None when no rule speaks of it."""
        path, name = path[self._start :], path.rpartition("/")[2]
        if self._any_name.fullmatch(name) or self._any_path.fullmatch(path):
            for pattern, by_name, only_folders, ignored in self._rules:
                if (is_folder or not only_folders) and pattern.fullmatch(name if by_name else path):
                    return ignored
        return None
