"""Saying what is wrong with settings in the user's terms. Imported only when something is."""

import json
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec import inspect

from depute.core.config import Config
from depute.core.text import one_line

_SHOWN = ("mode", "kind", "api", "builtins")  # other text may be a key that was put in by mistake


def describe(table: dict[str, Any]) -> str | None:
    """The first fault of a config.toml's contents."""
    return _fault(table, inspect.type_info(Config), "")


def _fault(value: Any, kind: inspect.Type, key: str) -> str | None:
    choices = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    for choice in choices:
        if isinstance(value, dict) and isinstance(choice, inspect.StructType):
            return _fault_in_section(value, choice, key)
        if isinstance(value, dict) and isinstance(choice, inspect.DictType):
            return _first(
                (each, choice.value_type, f"{key}.{name}") for name, each in value.items()
            )
        if isinstance(value, list | tuple) and isinstance(choice, inspect.VarTupleType):
            return _first((each, choice.item_type, f"each item of {key}") for each in value)
        if _fits(value, choice):
            return None
    wanted = " or ".join(filter(None, map(_wanted, choices)))
    words = [word for each in choices for word in getattr(each, "values", ())]
    return f"{key} must be {wanted}, not {_found(value, key)}.{_hint(str(value), words)}"


def _fault_in_section(table: dict[str, Any], kind: inspect.StructType, key: str) -> str | None:
    prefix = key and f"{key}."
    fields = {field.name: field for field in kind.fields}
    for name in table:
        if name not in fields:
            hint = _section_of(name, key) or _hint(name, fields)
            return f"{prefix}{name} is not a setting.{hint or ' Known: ' + ', '.join(fields) + '.'}"
    for name, field in fields.items():
        if field.required and name not in table:
            return f"{prefix}{name} is missing."
    return _first((value, fields[name].type, prefix + name) for name, value in table.items())


def _first(candidates: Iterable[tuple[Any, inspect.Type, str]]) -> str | None:
    return next(filter(None, (_fault(*candidate) for candidate in candidates)), None)


def _fits(value: Any, kind: inspect.Type) -> bool:
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        types = (int,) if isinstance(kind, inspect.IntType) else (int, float)
        if type(value) not in types or (kind.le is not None and not value <= kind.le):
            return False
        return bool((kind.ge is None or value >= kind.ge) and (kind.gt is None or value > kind.gt))
    if isinstance(kind, inspect.LiteralType):
        return value in kind.values
    plain = {inspect.StrType: str, inspect.BoolType: bool, inspect.NoneType: type(None)}
    return isinstance(kind, inspect.AnyType) or type(value) is plain.get(type(kind))


def _wanted(kind: inspect.Type) -> str:
    match kind:
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return f"{noun} above {kind.gt}" if kind.ge is None else f"{noun} from {kind.ge} up"
        case inspect.LiteralType():
            return " or ".join(f'"{value}"' for value in kind.values)
        case inspect.StrType():
            return "text in quotes"
        case inspect.BoolType():
            return "true or false"
        case inspect.VarTupleType():
            return 'a list, like ["a", "b"]'
        case inspect.StructType() | inspect.DictType():
            return "a table"
    return ""


def _found(value: Any, key: str) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, str) and key.rpartition(".")[2] not in _SHOWN and len(value) > 12:
        return "text"
    return one_line(json.dumps(value, default=str, ensure_ascii=False), 40)


def _hint(word: str, known: Iterable[str]) -> str:
    near = get_close_matches(word.lower()[:100], list(known), 1)
    return f" Did you mean {near[0]}?" if near else ""


def _section_of(name: str, here: str) -> str:
    """A right key in the wrong place is the commonest slip in TOML."""
    if name == "model" and not here:
        return " Set default under [models]."
    for section in msgspec.structs.fields(Config):
        if name == section.name:
            return " It belongs at the top of the file, before any [section]."
        if name in getattr(section.type, "__struct_fields__", ()):
            return f" It belongs under [{section.name}]."
    return ""
