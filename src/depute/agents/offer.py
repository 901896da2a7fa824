"""The agents that one session may start."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice

from depute.agents.definition import MAX_NAME
from depute.agents.listing import bounded_listing, rank
from depute.core.agent import ALIASES, BUILTIN_PREFIX, AgentSpec, name_key
from depute.core.errors import ToolError
from depute.core.text import one_line, without_code

LISTING_BYTES = 6_500
MAX_MENTIONS = 2_000  # different ones looked at in a message


class Offer:
    def __init__(
        self,
        agents: Mapping[str, AgentSpec],
        builtins: Mapping[str, AgentSpec],
        withheld: Mapping[str, str],
    ) -> None:
        """All by `name_key`. `withheld` says why each of the other agents is not offered."""
        self.agents = tuple(agents.values())
        self._named, self._builtins, self._withheld = agents, builtins, withheld
        self._listing: str | None = None

    @property
    def tables(self) -> tuple[Mapping[str, AgentSpec], Mapping[str, AgentSpec]]:
        """The agents and the built-ins, to make the same offer elsewhere."""
        return self._named, self._builtins

    def get(self, name: str) -> AgentSpec:
        key = name_key(name.strip().removeprefix("@"))
        if spec := self._lookup(key):
            return spec
        bare = key.removeprefix(BUILTIN_PREFIX)
        if reason := self._withheld.get(bare) or self._withheld.get(ALIASES.get(bare, "")):
            problem = f"The agent {one_line(name)!r} is not offered: {reason}."
        else:
            problem = f"There is no agent named {one_line(name)!r}."
        if len(self.agents) <= 12:
            names = ", ".join(spec.name for spec in self.agents) or "none"
            raise ToolError(f"{problem} Available: {names}.")
        close = [self._named[near] for near in near_names(key, self._named)]
        names = ", ".join(spec.name for spec in close or self.find(name, 5) or self.agents[:7])
        raise ToolError(f"{problem} Nearest of {len(self.agents)}: {names}.")

    def find(self, query: str, limit: int = 10) -> list[AgentSpec]:
        entries = [(spec.name, spec.description) for spec in self.agents]
        return [self.agents[at] for at in rank(entries, query, limit)]

    def listing(self) -> str:
        if self._listing is None:
            more = '{} more are not listed. Search them with AgentControl, action "find".'
            entries = [(spec.name, spec.description) for spec in self.agents]
            self._listing = bounded_listing(entries, LISTING_BYTES, more)
        return self._listing

    def mentioned(self, text: str) -> list[AgentSpec]:
        """The agents named as @name or @"a name", outside code. A path or an address is not one."""
        if "@" not in text:
            return []
        found = {}
        prose = without_code(text)
        width = max(map(len, self._named), default=0) + len(BUILTIN_PREFIX) + 12
        marks = re.finditer(r"@(?<![A-Za-z0-9_@/.+-]@)[\"']?(?=\S)", prose)
        starts = (prose[mark.end() : mark.end() + width].partition("\n")[0] for mark in marks)
        for start in islice(dict.fromkeys(starts), MAX_MENTIONS):
            if spec := self._longest(start):
                found[id(spec)] = spec
        return list(found.values())

    def _longest(self, text: str) -> AgentSpec | None:
        """The longest name that `text` starts with. Names may hold spaces."""
        for end in range(len(text), 0, -1):
            if not re.match(r"[A-Za-z0-9_/(]|[.-][A-Za-z0-9]", text[end : end + 2]):
                key = name_key(text[:end])
                if spec := self._lookup(key) or self._lookup(key.removeprefix("agent-")):
                    return spec
        return None

    def _lookup(self, key: str) -> AgentSpec | None:
        bare = key.removeprefix(BUILTIN_PREFIX)
        among = self._named if bare == key else self._builtins
        return among.get(bare) or among.get(ALIASES.get(bare, ""))


def near_names(key: str, keys: Iterable[str]) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(key[:MAX_NAME], list(keys), 5)
