"""Finding the lines of a file that match a regular expression, within a time limit."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator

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
        number = owed = 0
        earlier: deque[tuple[int, str, bool]] = deque(maxlen=context)
        for block in blocks(path, LONGEST_LINE):
            if is_late():
                raise TimeoutError
            if "\0" in block:
                return
            if self._can_skip and not context and not self._find(block):
                number += block.count("\n") + 1
                continue
            for line in block.split("\n"):
                number += 1
                if is_late():
                    raise TimeoutError
                if match := self._find(line):
                    yield from earlier
                    earlier.clear()
                    yield number, _around(line, match.start()), True
                    owed = context
                elif owed:
                    yield number, _around(line, 0), False
                    owed -= 1
                elif context:
                    earlier.append((number, _around(line, 0), False))

    def _find(self, text: str) -> "regex.Match[str] | None":
        return self._search(text, timeout=MATCH_SECONDS)


def _around(line: str, position: int) -> str:
    if len(line) <= WIDTH:
        return line
    start = max(0, min(position - WIDTH // 3, len(line) - WIDTH))
    return "…" * (start > 0) + line[start : start + WIDTH] + "…" * (start + WIDTH < len(line))
