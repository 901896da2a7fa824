"""Typed output: ask for JSON that fits a schema, check the answer, and build the caller's type."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from depute.core.errors import UsageError
from depute.core.text import one_line

_MAX_PROBLEMS = 5


def schema_for(output: Any) -> dict[str, Any]:
    """The JSON Schema of a type, or a given schema once it is known to be usable."""
    if isinstance(output, dict):
        _check(output)
        return output
    try:
        if (adapter := _pydantic_adapter(output)) is not None:
            return dict(adapter.json_schema())
        return msgspec.json.schema(output)
    except Exception as error:  # each library has errors of its own for a type it cannot describe
        raise UsageError(
            f"The output {output!r} is neither a JSON Schema nor a type that JSON can hold: "
            f"{one_line(str(error), 200)}"
        ) from None


def instruction(schema: dict[str, Any]) -> str:
    return (
        "A program reads your final message. Make it one JSON value that fits this JSON Schema, "
        f"with nothing around it:\n{msgspec.json.encode(schema).decode()}"
    )


def parse(text: str, schema: dict[str, Any]) -> Any:
    """The value in a final message. The ValueError tells the model what to fix."""
    from itertools import islice

    from jsonschema.exceptions import best_match
    from referencing import Registry

    # Given a registry, the validator no longer fetches references from the network.
    validator = _validator_class(schema)(schema, registry=Registry())
    try:
        value = _find_value(text)
        errors = list(islice(validator.iter_errors(value), _MAX_PROBLEMS))
    except RecursionError:
        raise ValueError("The answer or its schema is nested too deeply.") from None
    if errors:
        causes = (best_match([error]) for error in errors)
        problems = "; ".join(f"{cause.json_path}: {_shorten(cause.message)}" for cause in causes)
        raise ValueError(f"The answer does not fit the schema. {problems}")
    return value


def convert(value: Any, output: Any) -> Any:
    """Raises ValueError where the type asks for more than its schema says, as a validator may."""
    if isinstance(output, dict):
        return value
    encoded = msgspec.json.encode(value)
    if (adapter := _pydantic_adapter(output)) is not None:
        return adapter.validate_json(encoded)
    try:
        return msgspec.json.decode(encoded, type=output, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _pydantic_adapter(output: Any) -> Any:
    """None for the types that msgspec covers, which spares them the import."""
    if not hasattr(output, "__pydantic_validator__"):
        try:
            msgspec.json.schema(output)
        except TypeError:
            pass
        else:
            return None
    from pydantic import TypeAdapter

    return TypeAdapter(output)


def _validator_class(schema: dict[str, Any]) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for

    return validator_for(schema, default=Draft202012Validator)


def _check(schema: dict[str, Any]) -> None:
    from jsonschema import SchemaError
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def resolve_all(resource: Resource[Any], resolver: Any) -> None:
        if isinstance(resource.contents, dict):
            for keyword in ("$ref", "$dynamicRef"):
                if keyword in resource.contents:
                    resolver.lookup(resource.contents[keyword])
        for part in resource.subresources():
            resolve_all(part, resolver.in_subresource(part))

    try:
        if not isinstance(schema.get("$schema", ""), str):
            raise UsageError("The output schema is not valid: $schema must be text.")
        _validator_class(schema).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        resolve_all(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        problem = f"{error.json_path}: {_shorten(error.message)}"
        raise UsageError(f"The output schema is not valid at {problem}") from None
    except Unresolvable as error:
        raise UsageError(
            f"The output schema refers to {error.ref!r}, which is not part of it. "
            "References are never fetched: put the definition under $defs."
        ) from None
    except RecursionError:
        raise UsageError("The output schema is nested too deeply.") from None


def _find_value(text: str) -> Any:
    first_error = None
    for candidate in _candidates(text):
        try:
            return msgspec.json.decode(candidate)
        except msgspec.DecodeError as error:
            first_error = first_error or error
    raise ValueError(f"The answer is not one JSON value ({first_error}).")


def _candidates(text: str) -> Iterator[str]:
    """Where models put the value, most likely first. Never a piece of a value that was cut off."""
    yield text.strip().removeprefix("\ufeff")
    # A JSON string holds no raw line break, so a fence at the start of a line is a real one.
    parts = re.split(r"(?m)^[ \t]*(?:`{3,}|~{3,})([^\n`]*)$", text)
    blocks = list(zip(parts[1::4], parts[2::4], strict=True))
    if fenced := [body for language, body in blocks if language.strip().lower() in ("", "json")]:
        yield fenced[-1]
    if opening := re.search(r"[{\[]", text):
        yield text[opening.start() : text.rfind("}" if opening[0] == "{" else "]") + 1]


def _shorten(message: str) -> str:
    """A validator's message starts with the whole value and ends with what is wrong with it."""
    return message if len(message) <= 240 else f"{message[:80]} … {message[-150:]}"
