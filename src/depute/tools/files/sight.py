"""Which lines of a file a run has seen, so that it never overwrites a change unawares.

A run's version of a file is the id of the content that it last met. If it has not seen all of
that, a mark for each line follows, in runs: `ID s40u200`. Then come the changes that its own
commands have made since: `;BEFORE>AFTER`.
"""

import re
import zlib
from collections.abc import Iterable, Mapping

from msgspec import Struct

from depute.core.tool import Change
from depute.workspace.folder import Folder
from depute.workspace.textfile import compare, decode
from depute.workspace.versions.contents import object_id

SEEN = "s"
UNREAD = "u"
CHANGED = "c"  # by somebody else
GAP = "g"  # seen, but somebody else removed lines just above it
ABSENT = ""  # the version of a file that the run knows to be gone

MAX_REMEMBERED = 16 << 20  # bytes of content, for each folder
MAX_NEWS = 8_000  # characters
MAX_CREATED = 200  # files that one command makes and is then taken to know


class Sight(Struct):
    """A run's knowledge of a file as it is now. The text after the last line end is a line too."""

    id: str
    lines: list[str]
    marks: list[str]
    earlier: str | None = None  # the text that the run last met, if others have changed it since
    removed: dict[int, list[str]] = {}  # what they took out, by the line that now stands there

    @property
    def version(self) -> str:
        if self.marks.count(SEEN) == len(self.marks):
            return self.id
        runs = re.findall("s+|u+|c+|g+", "".join(self.marks))
        return f"{self.id} " + "".join(f"{run[0]}{len(run)}" for run in runs)

    @property
    def is_stale(self) -> bool:
        return CHANGED in self.marks or GAP in self.marks

    def see(self, start: int, end: int) -> None:
        if end == len(self.lines) - 1 and not self.lines[-1]:
            end += 1
        self.marks[start:end] = SEEN * (end - start)

    def then(self, id: str, lines: list[str], *, own: bool) -> "Sight":
        """The knowledge that is left after a change, by this run or by another."""
        after = Sight(id, lines, [], None if own else "\n".join(self.lines))
        gaps = []
        for tag, a, b, c, d in compare(self.lines, lines):
            was = self.marks[a:b]
            if tag == "equal":
                after.marks += was
            elif own:  # rewriting a line by a command does not mean having seen it
                worst = next((mark for mark in (CHANGED, UNREAD, GAP) if mark in was), SEEN)
                after.marks += worst * (d - c)
            else:
                after.marks += CHANGED * (d - c)
                after.removed[at := min(c, len(lines) - 1)] = self.lines[a:b]
                gaps += [at] * (c == d)
        for at in gaps:
            if after.marks[at] == SEEN:
                after.marks[at] = GAP
        return after

    def tell(self) -> tuple[str, list[tuple[int, int]]]:
        """What the run has missed, and the spans of lines that this shows. They become seen."""
        told: list[str] = []
        spans: list[tuple[int, int]] = []
        room = MAX_NEWS
        for index, mark in enumerate(self.marks):
            if mark in (CHANGED, GAP):
                gone = self.removed.get(index, [])
                part = [f"-|{line[:200]}" for line in gone[:20]]
                if len(gone) > 20 or (mark == GAP and not gone):
                    part.append("-|(more lines were removed here)")
                exists = index < len(self.lines) - 1 or self.lines[index] != ""
                part += [f"{index + 1}|{self.lines[index]}"] * exists
                if (room := room - sum(map(len, part))) < 0:
                    break
                told += part
                self.marks[index] = SEEN
                if exists:
                    first = spans.pop()[0] if spans and spans[-1][1] == index else index + 1
                    spans.append((first, index + 1))
        if told:
            told.insert(0, "The lines as they are now (-| was removed):")
        unseen = [index + 1 for index, mark in enumerate(self.marks) if mark != SEEN]
        if unseen:
            told.append(f"Read what you have not seen, from line {unseen[0]}, then try again.")
        else:
            told.append("Allow for this, then try again.")
        return "\n".join(told), spans


class Sights:
    """Remembers recent contents, so that a version can be compared with the file."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._recent: dict[str, bytes] = {}
        self._size = 0

    def remember(self, data: bytes) -> str:
        """The version of a run that has seen all of `data`."""
        id = self._folder.contents.put(data, store=False)
        self._size += len(data) - len(self._recent.pop(id, b""))
        self._recent[id] = data
        while self._size > MAX_REMEMBERED and len(self._recent) > 1:
            self._size -= len(self._recent.pop(next(iter(self._recent))))
        return id

    def recall(self, version: str | None, id: str, data: bytes) -> Sight:
        """What a run with this version knows of `data`. It is safe to call in a thread."""
        lines = decode(data).split("\n")
        known, *commands = (version or ABSENT).split(";")
        known, _, runs = known.partition(" ")
        try:
            if known:
                old = lines if known == id else self._lines(known)
                marks = "".join(run[0] * int(run[1:]) for run in re.findall(r"\w\d+", runs))
                sight = Sight(known, old, list(marks or SEEN * len(old)))
                for before, _, after in (command.partition(">") for command in commands):
                    if before != sight.id:
                        sight = sight.then(before, self._lines(before), own=False)
                    sight = sight.then(after, self._lines(after), own=True)
                return sight if sight.id == id else sight.then(id, lines, own=False)
        except (OSError, zlib.error):
            pass  # that content is forgotten, so any line may have changed
        sight = Sight(id, lines, [CHANGED if known else UNREAD] * len(lines))
        if not lines[-1] and (data or not known):
            sight.marks[-1] = SEEN
        return sight

    def _lines(self, id: str) -> list[str]:
        if (data := self._recent.get(id)) is None:
            data = self._folder.contents.read(f":{id}")[0]
        return decode(data).split("\n")


def versions_after(changes: Iterable[Change], versions: Mapping[str, str]) -> dict[str, str] | None:
    """`Outcome.versions` for a command: a run is not warned of what it did itself."""
    known: dict[str, str] = {}
    for change in changes:
        version = versions.get(change.path)
        before, after = object_id(change.before or ""), object_id(change.after or "")
        if change.uncertain or before == after:
            continue
        if not version:
            if not before and len(known) < MAX_CREATED:
                known[change.path] = after
        elif not before or not after or version == before:
            known[change.path] = after
        elif version.endswith(f">{before}"):
            known[change.path] = version.removesuffix(before) + after
        else:
            known[change.path] = f"{version};{before}>{after}"
    return known or None
