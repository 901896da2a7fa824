"""Small text operations that several layers need."""

import re
import unicodedata
from collections.abc import Sequence

# Terminal escape sequences, other control characters, and the marks that reorder text.
_UNPRINTABLE = (
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """Text that is safe to write to a terminal."""
    return text if text.isprintable() else re.sub(_UNPRINTABLE, "", text)


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(printable(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def clip(text: str, limit: int, hint: str = "") -> str:
    """Keep the start and the end, where conclusions and errors are."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    tail = text[len(text) - (limit - head) :]
    return f"{text[:head]}\n[{len(text) - limit} characters cut{hint and '; '}{hint}]\n{tail}"


def clipped(line: str) -> int:
    """How many characters `clip` left out, if this line is its mark. Otherwise 0."""
    mark = re.fullmatch(r"\[(\d{1,18}) characters cut(; .*)?\]", line)
    return int(mark[1]) if mark else 0


def cut_warning(preview: str) -> str:
    """For whoever is asked to approve a preview that `clip` shortened. Otherwise empty."""
    missing = sum(map(clipped, preview.split("\n")))
    said = f"NOT ALL SHOWN: {missing:,} characters are cut. A yes approves them too."
    return said if missing else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str], most: int = 5) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(one_line(item, 160) for item in items[:most]) + more


def visible(text: str) -> str:
    """Like `printable`, but nothing is hidden: what a person approves must be shown whole."""

    def spell(found: re.Match[str]) -> str:
        return found[0] if found[0].isprintable() else ascii(found[0])[1:-1]

    return re.sub(r"[^ -~\n\t]", spell, text.replace("\r\n", "\n"))


def fold(text: str) -> str:
    """The form in which names are compared, so that neither case nor composition tells apart."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def without_code(markdown: str) -> str:
    return re.sub(r"(?s)```.*?```|`[^`\n]*`", " ", markdown)
