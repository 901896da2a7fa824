"""Suggestions for the /command, @agent or @file at the cursor."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from msgspec import Struct
from rich.cells import cell_len
from textual.strip import Strip

from depute.core.text import printable
from depute.sdk.attachments import SUFFIXES, mention
from depute.tui import ink
from depute.tui.ink import ACCENT, DIM

SHOWN = 7
MOST = 50
RANKED = 3000  # matching files that are compared
FUZZY = 20_000  # files, past which the letters must be side by side


class Suggestion(Struct, frozen=True):
    text: str
    about: str


class Completion:
    def __init__(
        self,
        commands: Callable[[], Mapping[str, str]],
        agents: Callable[[], Mapping[str, str]],
        files: Callable[[], Sequence[str]],
    ) -> None:
        self._commands, self._agents, self._files = commands, agents, files
        self.word = ""  # that a suggestion would replace
        self.suggestions: list[Suggestion] = []
        self._at = 0
        self._moved = False

    @property
    def chosen(self) -> str:
        return self.suggestions[self._at].text

    @property
    def is_exact(self) -> bool:
        """Whether the word is whole already, and the user has picked no other."""
        word = self.word.lower()
        among = [self.suggestions[self._at]] if self._moved else self.suggestions
        return any(suggestion.text.lower() == word for suggestion in among)

    def look_at(self, before_cursor: str, afresh: bool = False) -> None:
        found = re.fullmatch(r"/[^\s/]*", before_cursor) or re.search(
            r'(?<![^\s(])@(?:"[^"\n]*|[^\s"]*)\Z', before_cursor[-500:]
        )
        word = found[0] if found else ""
        if word != self.word or afresh:
            self.word, self._at, self._moved = word, 0, False
            # A name with control characters cannot be typed, so it cannot be completed either.
            typable = (each for each in self._suggest(word) if printable(each.text) == each.text)
            self.suggestions = list(islice(typable, MOST))

    def dismiss(self) -> None:
        self.suggestions = []

    def move(self, step: int) -> None:
        self._at, self._moved = (self._at + step) % len(self.suggestions), True

    def paint(self, width: int) -> list[Strip]:
        top = max(0, self._at - SHOWN + 1)
        column = max((cell_len(each.text) for each in self.suggestions), default=0)
        return [
            ink.row(
                width,
                ("❯ " if at == self._at else "  ", f"bold {ACCENT}"),
                (
                    ink.padded(each.text, min(column, width - 12)),
                    f"bold {ACCENT}" * (at == self._at),
                ),
                (f"  {each.about[:300]}", DIM),
            )
            for at, each in enumerate(self.suggestions[top : top + SHOWN], top)
        ]

    def _suggest(self, word: str) -> list[Suggestion]:
        if not word:
            return []
        query = word[1:].removeprefix('"').lower()
        if word[0] == "/":
            commands = self._commands()
            return [Suggestion(f"/{name}", commands[name]) for name in _named(commands, query)]
        agents = self._agents()
        return [Suggestion(mention(name), agents[name]) for name in _named(agents, query)] + [
            Suggestion(mention(path), "image" if path.lower().endswith(SUFFIXES) else "file")
            for path in _paths(self._files(), query)[:MOST]
        ]


def _named(names: Iterable[str], query: str) -> list[str]:
    """Those with a word that starts so."""
    start = re.compile(rf"(?<![a-z]){re.escape(query)}", re.I)
    found = list(filter(start.search, names))
    return sorted(found, key=lambda name: (name.lower() != query, name.lower().find(query) > 0))


def _paths(paths: Sequence[str], query: str) -> list[str]:
    """Those that hold the query, best in the file's name; else those with its letters in order."""
    found = list(islice((path for path in paths if query in path.lower()), RANKED))
    if not found and len(paths) <= FUZZY:
        letters = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, query)), re.I)
        found = list(islice(filter(letters.match, paths), RANKED))

    def rank(path: str) -> tuple[bool, bool, bool, int]:
        whole = path.lower()
        name = whole.rpartition("/")[2]
        return whole != query, not name.startswith(query), query not in name, len(path)

    return sorted(found, key=rank)
