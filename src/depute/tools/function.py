"""A typed Python function as a tool."""

import asyncio
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from depute.core.errors import ToolError, UsageError
from depute.core.schema import schema_of
from depute.core.text import clip, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool
from depute.policy.rules import UNLISTED, parse_rule

MAX_RESULT = 30_000  # characters

P = ParamSpec("P")
R = TypeVar("R")


def read_only(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function as changing nothing: it runs unasked, and read-only agents get it."""

    @functools.wraps(function)
    def marked(*args: P.args, **kwargs: P.kwargs) -> R:
        return function(*args, **kwargs)

    vars(marked)["depute_read_only"] = True
    return marked


class FunctionTool(Tool[Any]):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", "")
        if not callable(function) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", self.name):
            raise UsageError(
                f"{function!r} cannot be a tool: it must be a function whose name has "
                "at most 64 ASCII letters, digits and underscores."
            )
        self.description = inspect.getdoc(function) or self.name.replace("_", " ")
        self.writes = not getattr(function, "depute_read_only", False)
        try:
            self._parameters = _parameters(function)
            self.arguments, self.schema = _arguments_type(self.name, self._parameters)
        except Exception as error:  # evaluating annotations runs the user's code
            raise UsageError(
                f"The function {self.name} cannot be a tool, because its parameters cannot be "
                f"described as JSON: {one_line(str(error), 200)}"
            ) from None

    def parse(self, text: str) -> Any:
        if issubclass(self.arguments, msgspec.Struct):
            return super().parse(text)
        try:
            return self.arguments.model_validate_json(text or "{}")
        except ValueError as error:
            raise ToolError(f"Wrong arguments for {self.name}: {error}") from None

    def prepare(self, arguments: Any, caller: Caller) -> Action:
        values = {each.name: getattr(arguments, each.name) for each in self._parameters}
        shown = _as_text(values)

        async def run(permit: Permit) -> Outcome:
            try:
                return Outcome(clip(_as_text(await self._call(values)), MAX_RESULT))
            except ToolError:
                raise
            except (Exception, SystemExit) as error:
                return Outcome(clip(f"{type(error).__name__}: {error}", MAX_RESULT), is_error=True)

        intent = Intent(self.name, "act" if self.writes else "query", one_line(shown))
        return Action(intent, run, lambda: shown)

    async def _call(self, values: dict[str, Any]) -> Any:
        by_name = dict(values)
        by_position = [
            by_name.pop(each.name) for each in self._parameters if each.kind is each.POSITIONAL_ONLY
        ]
        call = functools.partial(self._function, *by_position, **by_name)
        is_async = inspect.iscoroutinefunction(inspect.unwrap(self._function))
        result = call() if is_async else await asyncio.to_thread(call)
        return await result if inspect.isawaitable(result) else result


def check_names(added: Sequence[Tool[Any]], every: Sequence[Tool[Any]]) -> None:
    """Rules ignore letter case, so those meant for `Delete` would cover a function `delete`."""
    names = [tool.name.lower() for tool in every] + [*UNLISTED, "bashnetwork", "bashhost"]
    for tool in added:
        name = tool.name.lower()
        if names.count(name) > 1 or parse_rule(name).tool != name:  # the latter is an alias
            raise UsageError(f"The name {tool.name} is taken by another tool. Rename the function.")


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    hints = get_type_hints(function, include_extras=True)
    return [
        each.replace(annotation=hints.get(each.name, Any))
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _arguments_type(name: str, parameters: list[inspect.Parameter]) -> tuple[Any, dict[str, Any]]:
    """A struct and its schema, or a pydantic model where a parameter's type needs that."""
    try:
        fields = [
            (each.name, _described(each.annotation, msgspec.Meta), _struct_default(each))
            for each in parameters
        ]
        struct = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
        return struct, schema_of(struct)
    except TypeError:
        import pydantic

        definitions: dict[str, Any] = {
            each.name: (
                _described(each.annotation, pydantic.Field),
                ... if each.default is each.empty else each.default,
            )
            for each in parameters
        }
        model = pydantic.create_model(name, __config__={"extra": "forbid"}, **definitions)
        return model, model.model_json_schema()


def _described(annotation: Any, describe: Callable[..., Any]) -> Any:
    """Turn the text in `Annotated[int, "text"]` into the library's own description."""
    if get_origin(annotation) is Annotated:
        for note in get_args(annotation)[1:]:
            if isinstance(note, str):
                return Annotated[annotation, describe(description=note)]
            if describe is msgspec.Meta and type(note).__module__.startswith("pydantic"):
                raise TypeError("only pydantic enforces its own constraints")
    return annotation


def _struct_default(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return msgspec.NODEFAULT
    if parameter.default is None or isinstance(parameter.default, str | int | float):
        return parameter.default
    return msgspec.field(default_factory=lambda: parameter.default)


def _as_text(value: Any) -> str:
    if value is None:
        return "Done."
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value, enc_hook=_plain).decode()


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
