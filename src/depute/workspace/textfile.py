"""Reading text files, and changing them without disturbing their encoding or line ends."""

import codecs
import os
import re
from collections.abc import Iterator
from typing import Literal

from depute.core.errors import ToolError
from depute.core.files import open_file

BLOCK = 1 << 18
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ANY_MARK = tuple(_MARKS)

Opcode = tuple[Literal["equal", "replace", "delete", "insert"], int, int, int, int]


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The byte order mark, and the encoding that it names."""
    if data.startswith(_ANY_MARK):
        return next(pair for pair in _MARKS.items() if data.startswith(pair[0]))
    return b"", "utf-8"


def decode(data: bytes) -> str:
    """The text as a model sees it: no byte order mark, and LF for each line end."""
    mark, encoding = encoding_of(data)
    text = data[len(mark) :].decode(encoding, "replace")
    return text.replace("\r\n", "\n") if "\r" in text else text


def blocks(path: str, longest: int) -> Iterator[str]:
    """A file of any size as `decode` gives it, in runs of whole lines with no final line end.

    A line may be cut after `longest` characters.
    """
    descriptor, _ = open_file(path)
    try:
        data = os.read(descriptor, BLOCK)
        mark, encoding = encoding_of(data)
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        data, rest = data[len(mark) :], ""
        while data:
            text = decoder.decode(data)
            if "\0" in text:  # binary: let the reader find out now
                yield rest + text
                rest = ""
            elif (end := text.rfind("\n")) >= 0:
                yield (rest + text[: end + 1]).replace("\r\n", "\n")[:-1]
                rest = text[end + 1 :]
            elif len(rest) <= longest:
                rest += text
            data = os.read(descriptor, BLOCK)
        if rest := rest + decoder.decode(b"", True):
            yield rest
    finally:
        os.close(descriptor)


def compare(old: list[str], new: list[str]) -> list[Opcode]:
    """difflib's opcodes, in time that suits a large file with few changes."""
    from difflib import SequenceMatcher

    start, end, shorter = 0, 0, min(len(old), len(new))
    while start < shorter and old[start] == new[start]:
        start += 1
    while end < shorter - start and old[-1 - end] == new[-1 - end]:
        end += 1
    old_end, new_end = len(old) - end, len(new) - end
    opcodes: list[Opcode] = [("equal", 0, start, 0, start)]
    if (old_end - start) * (new_end - start) <= 4000**2:
        matcher = SequenceMatcher(None, old[start:old_end], new[start:new_end])
        opcodes += [
            (tag, a + start, b + start, c + start, d + start)
            for tag, a, b, c, d in matcher.get_opcodes()
        ]
    else:
        opcodes += _compare_greedily(old, new, start, old_end, new_end)
    opcodes.append(("equal", old_end, len(old), new_end, len(new)))
    return [(tag, a, b, c, d) for tag, a, b, c, d in opcodes if a < b or c < d]


def _compare_greedily(
    old: list[str], new: list[str], start: int, old_end: int, new_end: int
) -> Iterator[Opcode]:
    """After each difference, carry on from the nearest line that the two have in common."""
    i = j = start
    while i < old_end or j < new_end:
        a, c = i, j
        while i < old_end and j < new_end and old[i] == new[j]:
            i, j = i + 1, j + 1
        yield "equal", a, i, c, j
        a, c, i, j = i, j, old_end, new_end
        old_at: dict[str, int] = {}
        new_at: dict[str, int] = {}
        for step in range(max(old_end - a, new_end - c)):
            if a + step < old_end:
                old_at.setdefault(left := old[a + step], a + step)
                if left in new_at:
                    i, j = a + step, new_at[left]
                    break
            if c + step < new_end:
                new_at.setdefault(right := new[c + step], c + step)
                if right in old_at:
                    i, j = old_at[right], c + step
                    break
        if (a, c) != (i, j):
            yield "replace", a, i, c, j


def encode_like(data: bytes, text: str, name: str) -> bytes:
    """`text` in the encoding and line ends of `data`. Lines that are the same keep their bytes."""
    mark, encoding = encoding_of(data)
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    raw = data[len(mark) :].decode(encoding, errors)
    valid = raw.encode(encoding, "replace") == data[len(mark) :]
    if valid and (crlf := raw.count("\r\n")) in (0, raw.count("\n")):
        return mark + (text.replace("\n", "\r\n") if crlf else text).encode(encoding)
    if not valid and encoding != "utf-8":
        raise ToolError(f"{name} is not valid {encoding.upper()}, so it cannot be changed safely.")

    kept, old, new = raw.split("\n"), decode(data).split("\n"), text.split("\n")
    ends = ["\r" * line.endswith("\r") for line in kept[:-1]] or [""]
    lines: list[str] = []
    for tag, a, b, c, d in compare(old, new):
        for step, line in enumerate(new[c:d]):
            if tag == "equal":
                line = kept[a + step].removesuffix("\r" * (a + step < len(kept) - 1))
            elif not valid and not line.isascii():
                line = _reuse_bytes(line, "\n".join(kept[a:b]), name)
            like = min(max(min(a + step, b - 1), 0), len(ends) - 1)
            lines.append(line + ends[like] * (c + step < len(new) - 1))
    return mark + "\n".join(lines).encode(encoding, errors)


def _reuse_bytes(line: str, replaced: str, name: str) -> str:
    """In a file of unknown encoding, a changed line may keep words that it cannot spell anew."""
    word = r"[^\x00-\x7f]+"
    originals: dict[str, set[str]] = {}
    for run in re.findall(word, replaced):
        seen = run.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
        originals.setdefault(seen, set()).add(run)
    if any(len(originals.get(run, ())) != 1 for run in re.findall(word, line)):
        raise ToolError(
            f"{name} is not UTF-8, so this change would corrupt its other characters. "
            "Write only ASCII there, or convert the file first."
        )
    return re.sub(word, lambda run: min(originals[run[0]]), line)
