"""JSON Schemas for tool arguments, kept short because every request pays for them."""

from typing import Any

import msgspec


def schema_of(kind: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    if "$ref" in schema:
        # Providers want the object itself at the top, not a reference to it.
        definitions = schema["$defs"]
        schema = dict(definitions[schema["$ref"].rpartition("/")[2]])
        if b'"$ref"' in msgspec.json.encode(schema):
            schema["$defs"] = definitions
    schema.pop("title", None)
    if not schema.get("required"):
        schema.pop("required", None)
    for name, field in schema.get("properties", {}).items():
        if name not in schema.get("required", ()):
            schema["properties"][name] = _optional(field)
    return schema


def _optional(field: dict[str, Any]) -> dict[str, Any]:
    """Leaving an argument out already says "null" or "the default"."""
    if not field.get("default"):
        field.pop("default", None)
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del field["anyOf"]
        field = choices[0] | field
    if "enum" in field and all(isinstance(value, str) for value in field["enum"]):
        field["type"] = "string"
    return field
