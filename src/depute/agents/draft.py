"""A definition while it is being read, and the readers of plain values."""

import re
from typing import Any

from msgspec import Struct

from depute.agents.front_matter import Malformed
from depute.agents.tool_names import split_list
from depute.core.config import McpServer
from depute.core.grant import MODES, Mode

MAX_ITEMS = 1_000  # in a list


class NotUnderstood(Exception):
    """A field's value has the wrong shape. The message says what was expected."""


class Draft(Struct):
    trusted: bool = True
    copilot: bool = False  # its `edit` is a set of tools
    functions: frozenset[str] = frozenset()  # the session's Python tools, which outrank aliases
    values: dict[str, Any] = {}  # AgentSpec's fields
    only: dict[str, list[str]] = {}  # tool -> the only patterns that a permission block allows
    closed: list[str] = []  # the lists that were not understood, and so allow nothing
    servers: dict[str, McpServer] = {}
    warnings: list[str] = []
    mistakes: list[str] = []  # values that were not understood, which an editor refuses
    enabled: bool = True

    def deny(self, *rules: str) -> None:
        denied = (*self.values.get("disallowed_tools", ()), *rules)
        if len(denied) > MAX_ITEMS:
            raise Malformed(f"it denies over {MAX_ITEMS:,} tools or patterns")
        self.values["disallowed_tools"] = tuple(dict.fromkeys(denied))

    def tighten(self, mode: Mode) -> None:
        now = self.values.get("permission_mode", mode)
        self.values["permission_mode"] = min(now, mode, key=MODES.index)

    def narrow(self, problem: str) -> None:
        """What a restriction that is not understood comes to."""
        self.values["read_only"] = True
        self.warnings.append(f"{problem}, so the agent is read-only")


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise NotUnderstood("text")
    return str(value).strip()


def is_blank(value: Any) -> bool:
    return value is None or value in ("", "null", "Null", "NULL", "~")


def flag(value: Any) -> bool:
    word = str(value).lower() if isinstance(value, str | int) else ""
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise NotUnderstood("true or false")
    return word in ("true", "yes", "on", "1")


def whole_number(value: Any) -> int:
    number = re.fullmatch(r"(\d{1,9})(?:\.0*)?", text(value))
    if not number or not int(number[1]):
        raise NotUnderstood("a whole number, 1 or more")
    return int(number[1])


def seconds(value: Any, unit: str = "s") -> float:
    amount = re.fullmatch(
        r"(\d{1,9}(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?)?", text(value).lower()
    )
    if not amount or not float(amount[1]):
        raise NotUnderstood("a time above zero, such as 90, 30s or 5m")
    return float(amount[1]) * {"s": 1, "m": 60, "h": 3600}[(amount[2] or unit)[0]]


def choice(value: Any, choices: dict[str, Any]) -> Any:
    word = re.sub(r"[\s_-]", "", text(value).lower())
    for spelling, meaning in choices.items():
        if word == spelling.lower().replace("-", ""):
            return meaning
    raise NotUnderstood("one of " + ", ".join(choices))


def names(value: Any) -> list[str] | None:
    """A list, or text parted by commas. None stands for all of them."""
    if isinstance(value, str):
        items = split_list(value)
    elif isinstance(value, list | tuple):
        items = [item for entry in value for item in split_list(text(entry))]
    else:
        raise NotUnderstood("a list of names")
    if len(items) > MAX_ITEMS:
        raise Malformed(f"a list has over {MAX_ITEMS:,} entries")
    if "*" in items or (len(items) == 1 and items[0].lower() in ("all", "all tools", "inherit")):
        return None
    return [] if len(items) == 1 and items[0].lower() == "none" else items
