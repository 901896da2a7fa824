"""The keywords that one method of `Session` passes on to another, for editors and type checkers."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from depute.core.agent import Isolation
from depute.core.messages import Image


class _TaskKeywords(TypedDict, total=False):
    output: Any
    isolation: Isolation | None
    check: str | None


class SendKeywords(_TaskKeywords, total=False):
    fields: Mapping[str, str] | None
    images: Iterable[Image]


class StartKeywords(_TaskKeywords, total=False):
    description: str
    attempts: int
    fork: bool | None
    system_prompt: str | None
    tools: list[str] | None


class MapKeywords(_TaskKeywords, total=False):
    final_check: str | None
