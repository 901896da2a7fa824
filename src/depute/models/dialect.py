"""What the three wire formats have in common. Each fills in a Dialect, a History and a Reader."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from depute.core.tool import Tool
from depute.models.providers import Endpoint

if TYPE_CHECKING:
    from depute.models.history import History
    from depute.models.reader import Reader

Json = dict[str, Any]

EMPTY = "(empty)"  # providers refuse blank messages

# How servers name an optional parameter when they refuse it.
_REFUSED = {
    "stream_options": "stream_options|include_usage",
    "cache_control": "cache_control",
    "include": "encrypted.content.*not supported|'include'",
    "thinking": r"adaptive|thinking.*not supported|not support thinking|thinking\.(type|display)",
    "output_config": "output_config|effort",
    "reasoning": "reasoning.effort|'reasoning'",
    "reasoning_effort": "reasoning.?effort|not support (thinking|reasoning)|thinking level",
}
_OUTPUT_CAP = r"max_\w*tokens.*?(?:> |at most |\[1, |less than or equal to `?)(\d+)"

_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        from depute.core import lenient_json

        return lenient_json.encode(value)


class Dialect:
    """How one model is spoken to."""

    path: ClassVar[str]
    history: ClassVar[type["History"]]
    reader: ClassVar[type["Reader"]]
    limit_field = "max_tokens"
    least_output = 1

    def __init__(self, endpoint: Endpoint, name: str, effort: str | None) -> None:
        self.endpoint = endpoint
        self.name = name
        self.model = name.partition("/")[2]
        self.images = False
        self.options = self.optional(effort)
        self._output_cap = 0  # until the server names one

    @property
    def sends_effort(self) -> bool:
        return not self.options.keys().isdisjoint(
            ("output_config", "reasoning", "reasoning_effort")
        )

    def adapt(self, complaint: str) -> None:
        """Servers differ in what they accept, and say so only by refusing a request."""
        complaint = complaint.lower()
        if cap := re.search(_OUTPUT_CAP, complaint):
            self._output_cap = int(cap[1])
        elif "max_completion_tokens" in complaint and self.limit_field == "max_tokens":
            self.limit_field = "max_completion_tokens"
        else:
            for option in list(self.options):
                if re.search(_REFUSED[option], complaint):
                    del self.options[option]

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def optional(self, effort: str | None) -> Json:
        """Parameters that a request can do without, should the server refuse them."""
        raise NotImplementedError

    def prefix(self, system: str, tools: Sequence[Tool[Any]]) -> bytes:
        """A request up to its first message."""
        raise NotImplementedError

    def ending(self, max_tokens: int) -> bytes:
        """A request after its last message. All that differs between siblings comes late."""
        limit = max(min(max_tokens, self._output_cap or max_tokens), self.least_output)
        fields = {self.limit_field: limit, **self.options}
        return b"]," + encode(fields)[1:]
