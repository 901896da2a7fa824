"""JSON Schemas for tool arguments, kept short because every request pays for them."""

from typing import Any

import msgspec


def schema_of(kind: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    if "$ref" in schema:
        # Providers want the object itself at the top, not a reference to it.
        definitions, top = schema["$defs"], schema["$ref"]
        name = top.rpartition("/")[2]
        schema = dict(definitions[name])
        if f'"{top}"'.encode() not in msgspec.json.encode(definitions):  # it is not recursive
            del definitions[name]
        if definitions:
            schema["$defs"] = {key: _trimmed(part) for key, part in definitions.items()}
    return _trimmed(schema)


def _trimmed(schema: dict[str, Any]) -> dict[str, Any]:
    schema.pop("title", None)
    if not schema.get("required"):
        schema.pop("required", None)
    for name, field in schema.get("properties", {}).items():
        if name not in schema.get("required", ()):
            schema["properties"][name] = field = _optional(field)
        if "enum" in field and all(isinstance(value, str) for value in field["enum"]):
            field["type"] = "string"
    return schema


def _optional(field: dict[str, Any]) -> dict[str, Any]:
    """Leaving an argument out already says "null" or "the default"."""
    if not field.get("default"):
        field.pop("default", None)
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del field["anyOf"]
        field = choices[0] | field
    return field
