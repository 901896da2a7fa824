"""The receipt: what tools did, as the harness saw it, and whether citations hold."""

import re
from collections.abc import Callable

from depute.core.errors import ToolError
from depute.core.report import Citation, Command, Denial, Merge, Receipt
from depute.core.tool import Change, Outcome, Shown
from depute.core.workspace import Workspace

MAX_CITATIONS = 500

_URL = r"\w{1,20}://\S+"
# `a/b.py:7`; in backticks the path may hold spaces.
_CITATION = (
    r"(?:`(?P<quoted>[^`\n:]{1,300})|(?<![\w./@+~-])(?P<bare>[\w./@+~$\[\]()-]{1,300}))"
    r":(?P<line>\d{1,9})(?!\d)"
)
_FILE_LIKE = r"(?:^|/)[^/ ]*\.(?!(?:com|org|net|io|dev|local|internal|test)$)[A-Za-z]\w{0,9}$"


class Evidence:
    __slots__ = (
        "calls",
        "changed",
        "checks",
        "commands",
        "denied",
        "merge",
        "read",
        "seen",
        "untrusted",
        "versions",
    )

    def __init__(self) -> None:
        self.calls = 0
        self.read: dict[str, None] = {}
        self.changed: dict[str, bool] = {}  # path -> whether it is certain that this run did it
        self.commands: list[Command] = []
        self.denied: list[Denial] = []
        self.checks: list[Command] = []
        self.merge: Merge | None = None
        self.seen: set[Shown] = set()  # by this run or its children
        self.versions: dict[str, str] = {}
        self.untrusted = False

    def add(self, tool: str, outcome: Outcome) -> None:
        self.calls += 1
        for path in outcome.read:
            self.read[path] = None
        self.seen.update(outcome.shown)
        self.untrusted |= outcome.untrusted
        if outcome.versions:
            self.versions.update(outcome.versions)
        if outcome.changes:
            self.add_changes(outcome.changes)
        if outcome.command:
            self.commands.append(outcome.command)
        if outcome.denied:
            self.denied.append(Denial(tool, outcome.text))

    def add_changes(self, changes: tuple[Change, ...]) -> None:
        for change in changes:
            self.changed[change.path] = self.changed.get(change.path) or not change.uncertain

    def receipt(self, citations: list[Citation], notes: tuple[str, ...]) -> Receipt:
        return Receipt(
            tool_calls=self.calls,
            files_read=list(self.read),
            files_changed=[path for path, certain in self.changed.items() if certain],
            files_uncertain=[path for path, certain in self.changed.items() if not certain],
            commands=self.commands.copy(),
            denied=self.denied.copy(),
            citations=citations,
            checks=self.checks.copy(),
            merge=self.merge,
            untrusted=self.untrusted,
            notes=list(notes),
        )


def check_citations(
    text: str, seen: set[Shown], workspace: Workspace, hides: Callable[[str], bool]
) -> list[Citation]:
    if ":" not in text:
        return []
    shown: dict[str, list[Shown]] = {}
    for lines in seen:
        shown.setdefault(lines.path, []).append(lines)
    lengths: dict[str, int | None] = {}

    def find(written: str) -> str | None:
        """The file that the text means, if there is one that this run may know of."""
        try:
            place = workspace.locate(written)
        except (ToolError, OSError):
            return None
        if place.name not in lengths:
            visible = place.inside and not hides(place.name)
            lengths[place.name] = workspace.count_lines(place) if visible else None
        if place.name in shown or lengths[place.name] is not None:
            return place.name
        # Models often shorten a path that they have already given in full.
        ends = [path for path in shown if path.endswith(f"/{written}")]
        return find(ends[0]) if len(ends) == 1 else None

    citations: dict[Citation, None] = {}
    for match in re.finditer(_CITATION, re.sub(_URL, " ", text)):
        spellings = _spellings(match["quoted"] or match["bare"])
        path = next(filter(None, map(find, spellings)), None)
        line = int(match["line"])
        if path is None:
            if re.search(_FILE_LIKE, spellings[-1]):
                citations[Citation(spellings[-1].removeprefix("./"), line, "missing")] = None
        elif any(lines.first <= line <= lines.last for lines in shown.get(path, ())):
            citations[Citation(path, line, "seen")] = None
        else:
            exists = 1 <= line <= (lengths[path] or 0)
            citations[Citation(path, line, "unseen" if exists else "missing")] = None
        if len(citations) == MAX_CITATIONS:
            break
    return list(citations)


def _spellings(written: str) -> list[str]:
    """Longest first: brackets, spaces and Chinese may be part of a path, or the prose around it."""
    word = written.rpartition(" ")[2]
    unwrapped = re.sub(r"^.*\]\(|^[^/]*[(\[](?![^/]*[)\]])", "", word)
    ascii_tail = re.sub(r"^[^/]*[^\x00-\x7f](?=[A-Za-z])", "", unwrapped)
    return [s for s in dict.fromkeys((written, word, unwrapped, ascii_tail)) if s] or [written]
