"""Finding the lines of a file that match a regular expression, within a time limit."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import chain

import regex

from depute.core.errors import ToolError
from depute.workspace.textfile import blocks

MATCH_SECONDS = 2.0  # for one block of a file
MAX_REPEATS = 100_000  # compiling unrolls counted repeats
LONGEST_LINE = 16 << 20
WIDTH = 300

# Parts that would act differently, or slowly, if they could see past the end of a line.
_NEEDS_ONE_LINE = r"\\[AZzGDWPX]|\(\?[=!<>]|\(\?[a-z]*[s-]|\[\^|[*+?}]\+"
# Parts that ripgrep accepts, but reads differently.
_NOT_FOR_RIPGREP = r"\\[<>Az]|\\b\{|\[[^]]*(&&|--|~~|\[[^:])|[*+?}]\+|\(\?[a-zA-Z]*-"


class Pattern:
    def __init__(self, text: str, ignore_case: bool = False) -> None:
        counts = re.findall(r"([)\s]?)\{(\d{1,20})", text)
        nested = math.prod(int(number) or 1 for group, number in counts if group)
        if nested * (sum(int(number) for group, number in counts if not group) or 1) > MAX_REPEATS:
            raise ToolError(f"The pattern's counted repeats come to more than {MAX_REPEATS:,}.")
        try:
            compiled = regex.compile(text, regex.MULTILINE | regex.IGNORECASE * ignore_case)
        except (regex.error, ValueError, RecursionError, OverflowError) as error:
            raise ToolError(
                f"The pattern is not a valid regular expression: {error}. "
                "To find ( [ { . * + ? as text, put a backslash before it."
            ) from None
        self._search = compiled.search
        self._ignore_case, self._needle = ignore_case, _needle(text)
        if ignore_case:
            self._needle = self._needle.lower() if self._needle.isascii() else ""
        self._can_skip = not re.search(_NEEDS_ONE_LINE, text)
        self.ripgrep_arguments = (
            []
            if re.search(_NOT_FOR_RIPGREP, text) or "\0" in text
            else ["--crlf", *["--ignore-case"] * ignore_case, f"--regexp={text}"]
        )
        if self.ripgrep_arguments and re.search(r"(?<!\\)\.|\[\^|\\[DWSP]|\ufffd", text):
            # So that these also match a byte that is not UTF-8.
            self.ripgrep_arguments.append("--encoding=utf-8")

    def lines(
        self, path: str, context: int, is_late: Callable[[], bool]
    ) -> Iterator[tuple[int, str, bool]]:
        """Each matching line and its context: number, text, and whether it matched.

        It stops at binary data, and raises TimeoutError for a pattern that backtracks too much.
        """
        first, owed = 1, 0  # the number of the block's first line; context still to give
        earlier: list[str] = []  # the lines just before it that were not given
        for block in blocks(path, LONGEST_LINE):
            if is_late():
                raise TimeoutError
            if "\0" in block:
                return
            lines = block.split("\n") if context else []
            given = 0  # lines of the block before this index are dealt with
            for index, text in chain(self._matches(block, is_late), [(len(lines), None)]):
                if context:
                    for at in range(given, end := min(given + owed, index)):
                        yield first + at, _around(lines[at], 0), False
                    owed -= end - given
                    earlier = (earlier + lines[end:index])[-context:]
                if text is not None:
                    for number, line in enumerate(earlier, first + index - len(earlier)):
                        yield number, _around(line, 0), False
                    yield first + index, text, True
                    given, owed, earlier = index + 1, context, []
            first += block.count("\n") + 1

    def _matches(self, block: str, is_late: Callable[[], bool]) -> Iterator[tuple[int, str]]:
        """The index of each line that matches, and its text around the match."""
        haystack = block.lower() if self._ignore_case and self._needle else block
        has_needle = bool(self._needle) and len(haystack) == len(block)
        index = start = 0
        while start <= len(block):
            if has_needle:
                hit = haystack.find(self._needle, start)
            elif self._can_skip:
                near = self._search(block, start, timeout=MATCH_SECONDS)
                hit = near.start() if near else -1
            else:
                hit = start
            if hit < 0:
                return
            if is_late():
                raise TimeoutError
            index += block.count("\n", start, hit)
            start = max(start, block.rfind("\n", start, hit) + 1)
            end = block.find("\n", hit)
            line = block[start:end] if end >= 0 else block[start:]
            if match := self._search(line, timeout=MATCH_SECONDS):
                yield index, _around(line, match.start())
            index, start = index + 1, start + len(line) + 1


def _needle(pattern: str) -> str:
    """Text that every match must hold, since finding it is far faster. Empty when in doubt."""
    if re.search(r"\(\?(?!:)|\(\*|\\[^\WwWsSdDbB]|\[\^?\]|\[[^]]*\[", pattern):
        return ""
    runs, depth = [""], 0
    for token in re.findall(r"(?s)\\.|\[(?:\\.|[^]])*\]|\{[\d,]+\}|.", pattern):
        depth += (token == "(") - (token == ")")
        if token == "{" or (token == "|" and not depth):
            return ""
        if token[0] in "*?{":
            runs[-1] = runs[-1][:-1]
        if depth or token[0] in "*?{+.^$)[" or (token[0] == "\\" and token[-1].isalnum()):
            runs.append("")
        else:
            runs[-1] += token[-1]
    return max(runs, key=len)


def _around(line: str, position: int) -> str:
    if len(line) <= WIDTH:
        return line
    start = max(0, min(position - WIDTH // 3, len(line) - WIDTH))
    return "…" * (start > 0) + line[start : start + WIDTH] + "…" * (start + WIDTH < len(line))
