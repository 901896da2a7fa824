"""Finding and reading the text files that go into prompts."""

import os
from collections.abc import Iterator

from depute.agents.front_matter import Malformed
from depute.core.files import below, load

MAX_BYTES = 1_000_000
MAX_ENTRIES = 20_000  # looked at under one folder
MAX_DEPTH = 8


def read_text(path: str) -> str:
    return as_text(read_bytes(path))


def as_text(data: bytes) -> str:
    """With \\n line ends."""
    return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: str) -> bytes:
    if (data := load(path, MAX_BYTES, follow=True)) is None:
        raise Malformed(f"it is over {MAX_BYTES:,} bytes")
    return data


UNUSABLE = (Malformed, OSError, UnicodeDecodeError)


def reason(error: Exception) -> str:
    """Why a file is unusable, without its path."""
    if isinstance(error, UnicodeDecodeError):
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"line {line}: it is not UTF-8 text; save it as UTF-8"
    return (isinstance(error, OSError) and error.strerror) or str(error)


def check_link(path: str, boundary: str | None) -> None:
    """A link must not turn another file, such as a key, into a prompt."""
    real = os.path.realpath(path)
    if boundary and not below(boundary, real):
        raise Malformed("it is a link that leads out of the project; `depute trust` allows that")
    if not os.path.isdir(real) and _suffix(real) != _suffix(path):
        raise Malformed("it is a link to another kind of file")


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def walk(
    top: str, suffixes: tuple[str, ...], boundary: str | None
) -> Iterator[tuple[str, Exception | None]]:
    """The files under a folder, shallowest first and by name, each with why it cannot be used.

    `boundary` is the real folder that links must stay in, if any.
    """
    if not os.path.isdir(top):
        return
    folders, seen, looked_at = [(top, 0)], set(), 0
    for folder, depth in folders:
        try:
            check_link(folder, boundary)
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except UNUSABLE as error:
            yield folder, error
            continue
        if (looked_at := looked_at + len(entries)) > MAX_ENTRIES:
            yield top, Malformed(f"it holds over {MAX_ENTRIES:,} files; the rest are left out")
            return
        for entry in entries:
            if entry.name[0] == "." or entry.name == "node_modules":
                continue
            try:
                if entry.is_dir():
                    if depth < MAX_DEPTH:
                        folders.append((entry.path, depth + 1))
                elif entry.name.lower().endswith(suffixes):
                    if entry.is_symlink():
                        check_link(entry.path, boundary)
                    yield entry.path, None
            except UNUSABLE as error:
                yield entry.path, error
