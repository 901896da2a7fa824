"""`script/FILE`: a model whose replies are written beforehand, in TOML."""

import asyncio
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from depute.core.config import ModelFacts
from depute.core.errors import ModelError, UsageError
from depute.core.messages import Message, Reply, ToolCall, ToolResult, Usage
from depute.core.model import Listener
from depute.core.text import count, one_line
from depute.core.tool import Tool
from depute.engine.context import is_output
from depute.models.dialect import encode
from depute.models.history import IMAGE_BYTES
from depute.models.prices import Listing, model_info

Count = Annotated[int, Meta(ge=0)]


class _Usage(Struct, forbid_unknown_fields=True):
    input_tokens: Count = 0
    cached_tokens: Count = 0
    output_tokens: Count = 0
    usd: Annotated[float, Meta(ge=0)] | None = None


class _Step(Struct, forbid_unknown_fields=True):
    text: str = ""
    thinking: str = ""
    calls: list[dict[str, Any]] = []
    delay: Annotated[float, Meta(ge=0)] = 0.0
    usage: _Usage | None = None
    error: str | None = None
    stop: Literal["end", "length", "refusal"] = "end"
    repeat: Annotated[int, Meta(ge=1)] | Literal["forever"] = 1

    def __post_init__(self) -> None:
        if not all(isinstance(call.get("tool"), str) for call in self.calls):
            raise ValueError('Each call needs a tool, as in { tool = "Read", file_path = "a.py" }')


class _Conversation(Struct, forbid_unknown_fields=True):
    steps: list[_Step] = field(name="reply")
    task: str = ""
    system: str = ""

    def __post_init__(self) -> None:
        for pattern in self.task, self.system:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None

    def step(self, turn: int) -> _Step | None:
        for step in self.steps:
            if step.repeat == "forever" or (turn := turn - step.repeat) < 0:
                return step
        return None


class _Script(Struct, forbid_unknown_fields=True):
    conversation: list[_Conversation]


class ScriptedModel:
    def __init__(self, name: str, effort: str | None, path: Path, facts: ModelFacts) -> None:
        self.name, self.effort, self.path = name, effort, path
        self.listing = Listing().amended(name, facts)
        self.info = model_info("script", facts, facts.context_window)
        if not path.is_file():  # a pipe or a device would block for ever
            raise UsageError(f"No script file is at {path}.")
        try:
            data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            self.conversations = msgspec.convert(data, _Script).conversation
        except OSError as error:
            raise UsageError(f"Cannot read the script {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UsageError(f"The script {path} is not UTF-8 text.") from None
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            raise UsageError(f"The script {path} is not valid: {error}") from None

    async def ready(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def worst_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return self.listing.worst_cost(input_tokens, output_tokens)

    def open(self, system: str, tools: Sequence[Tool[Any]]) -> "ScriptedThread":
        size = len(system) + sum(len(t.description) + len(encode(t.schema)) for t in tools)
        fitting = [c for c in self.conversations if re.search(c.system, system)]
        return ScriptedThread(self, fitting, size)


class ScriptedThread:
    """All that it knows comes from the messages added, so a resumed or forked run plays on."""

    def __init__(self, model: ScriptedModel, choices: list[_Conversation], size: int) -> None:
        self.size = size
        self._model, self._choices = model, choices
        self._playing: _Conversation | None = None
        self._turn = 0  # replies since the task
        self._replies = 0
        self._values: dict[str, str] = {}
        self._results: list[str] = []

    def add(self, message: Message) -> None:
        self.size += len(message.text) + 32
        if isinstance(message, Reply):
            self.size += sum(len(call.arguments) + 64 for call in message.calls)
            self._turn += 1
            self._replies += 1
            if message.calls:
                self._results = []
            return
        self.size += IMAGE_BYTES * len(message.images)
        if isinstance(message, ToolResult):
            self._results.append(message.text)
        elif is_output(message):  # reports from the background are no new task
            self._values["message"] = message.text
        else:
            self._hear(message.text)

    def _hear(self, text: str) -> None:
        self._values["message"] = text
        for choice in self._choices:
            # A conversation that takes any task must not start again at each later message.
            if self._playing and re.search(choice.task, ""):
                continue
            if found := re.search(choice.task, text):
                numbered = {str(at): group for at, group in enumerate(found.groups(""), 1)}
                self._values = {"task": text, "message": text} | numbered | found.groupdict("")
                self._playing, self._turn = choice, 0
                return

    async def reply(self, max_tokens: int, listener: Listener) -> Reply:
        step = self._step()
        results = {"result": "".join(self._results[-1:]), "results": "\n".join(self._results)}
        values = {"turn": str(self._turn + 1), **results, **self._values}
        await asyncio.sleep(step.delay)
        if step.error is not None:
            raise ModelError(_fill(step.error, values))
        text, thinking = _fill(step.text, values), _fill(step.thinking, values)
        calls = tuple(
            _call(f"call_{self._replies}_{at}", _fill(call, values))
            for at, call in enumerate(step.calls)
        )
        if thinking:
            listener.delta(thinking, True)
        if text:
            listener.delta(text)
        written = len(text) + len(thinking) + sum(len(call.arguments) for call in calls)
        used = step.usage or _Usage(self.size // 4, 0, min(written // 4 + 1, max_tokens))
        prompt, cached, output = used.input_tokens, used.cached_tokens, used.output_tokens
        usd = self._model.listing.cost(prompt, cached, 0, output) if used.usd is None else used.usd
        return Reply(text, calls, thinking, None, step.stop, Usage(prompt, cached, output, usd))

    def _step(self) -> _Step:
        task = one_line(self._values.get("task") or self._values.get("message", ""))
        if not self._playing:
            raise ModelError(f"No conversation in {self._model.path} matches the task {task!r}.")
        if not (step := self._playing.step(self._turn)):
            turns = count(self._turn, "turn")
            raise ModelError(f"{self._model.path} has no reply left for {task!r} after {turns}.")
        return step


def _fill(value: Any, values: dict[str, str]) -> Any:
    """Replace each {name} that has a value. Other braces stay, so JSON needs no escapes."""
    if isinstance(value, str):
        return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), value)
    if isinstance(value, list):
        return [_fill(item, values) for item in value]
    if isinstance(value, dict):
        return {key: _fill(item, values) for key, item in value.items()}
    return value


def _call(call_id: str, fields: dict[str, Any]) -> ToolCall:
    name = fields.pop("tool")
    arguments = fields["arguments"] if list(fields) == ["arguments"] else fields
    return ToolCall(
        call_id, name, arguments if isinstance(arguments, str) else encode(arguments).decode()
    )
