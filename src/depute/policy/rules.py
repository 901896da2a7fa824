"""Rules, spelled `Tool` or `Tool(pattern)`, and the tools and names that they speak of."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from depute.core.agent import canonical_name, name_key
from depute.core.errors import UsageError
from depute.core.text import fold, one_line

MAX_RULE = 10_000  # characters

READERS = ("read", "grep", "glob")
WRITERS = ("edit", "write", "move", "delete")
SHELLS = {"sandbox": "Bash", "network": "BashNetwork", "host": "BashHost"}  # by `access`
PRINCIPALS = {"bashoutput": "bash", "agentmap": "agent", "agentcontrol": "agent"}
UNLISTED = ("memory", "toolsearch", "toolcall", "runtime")  # given where needed, so never listed
PATTERNED = frozenset(
    (*READERS, *WRITERS, *map(str.lower, SHELLS.values()), "webfetch", "agent", "skill", "runtime")
)
# Spellings found in Claude Code's settings, whose deny rules apply here too.
_TOOL_ALIASES = {"task": "agent", "multiedit": "edit", "ls": "glob"}


class Rule(Struct, frozen=True):
    text: str
    tool: str  # folded; may hold `*`
    pattern: str | None  # None: every call

    def names(self, tool: str) -> bool:
        """Whether it speaks of this folded tool name, or of that tool's principal or server."""
        if self.tool in (tool, PRINCIPALS.get(tool)):
            return True
        if "*" in self.tool:
            return fnmatchcase(tool, self.tool)
        is_server = self.tool.startswith("mcp__") and "__" not in self.tool[5:]
        return is_server and tool.startswith(self.tool + "__")

    def covers(self, tool: str) -> bool:
        """As `names`, with Read standing for every reader and Edit for every writer."""
        return (
            self.names(tool)
            or (self.tool == "read" and tool in READERS)
            or (self.tool == "edit" and tool in WRITERS)
        )


def mcp_spelling(name: str) -> str:
    """MCP names may hold punctuation that providers reject. It is written `_` everywhere."""
    return re.sub(r"(?![\w*-])[\x00-\x7f]", "_", name)


def mcp_prefix(server: str) -> str:
    """How the names of a server's tools start. No server's is the start of another's."""
    return f"mcp__{re.sub('_+', '_', mcp_spelling(server)).strip('_')}__"


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    """Never fails: a malformed pattern is kept as it stands, and `check_rule` reports it."""
    text = text.strip()
    name, bracket, rest = text.partition("(")
    tool = fold(name.strip())
    if tool.startswith("mcp__"):
        tool = mcp_spelling(tool)
    pattern = rest.removesuffix(")").strip() if bracket else None
    if pattern in ("*", ":*"):
        pattern = None
    return Rule(text, _TOOL_ALIASES.get(tool, tool), pattern)


def parse_rules(texts: Iterable[str]) -> list[Rule]:
    return [parse_rule(text) for text in texts]


def check_rule(text: str) -> None:
    if problem := _problem(text.strip()):
        raise UsageError(
            f"The rule {one_line(text)!r} {problem}. "
            "Write Tool or Tool(pattern), such as Bash(git diff:*) or Read(secrets/**)."
        )


def _problem(text: str) -> str | None:
    if len(text) > MAX_RULE:
        return f"is longer than {MAX_RULE:,} characters"
    rule = parse_rule(text)
    if not re.fullmatch(r"[\w*.-]+", fold(text.partition("(")[0].strip())):
        return "does not start with one tool's name"
    if "(" in text and not text.endswith(")"):
        return "does not end with a closing bracket"
    if rule.pattern is None:
        return None
    if not rule.pattern.removeprefix("domain:"):
        return "has an empty pattern"
    if re.match(r"[^(]*\)[\s,]+\w+\(", rule.pattern):
        return "holds several rules; give each one separately"
    if rule.tool in READERS + WRITERS and rule.pattern.startswith("!"):
        return "starts with `!`, but a path cannot be negated; use a deny rule"
    return None


def among(name: str, patterns: Iterable[str], key: Callable[[str], str] = fold) -> bool:
    """Whether a skill, server or tool name is in a list, whose entries may hold `*`."""
    name = key(name)
    return any(fnmatchcase(name, key(pattern.strip())) for pattern in patterns)


def matches_name(rule: Rule, name: str) -> bool:
    """For `Agent(a, b)` and `Skill(name)`."""
    names = [part.strip().removesuffix(":*") for part in (rule.pattern or "*").split(",")]
    return among(name, names, canonical_name if rule.tool == "agent" else name_key)
