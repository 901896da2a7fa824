import dataclasses
import datetime
from typing import TypedDict

import msgspec
import pydantic
import pytest

from depute.core.errors import UsageError
from depute.engine.output import convert, parse, schema_for


@dataclasses.dataclass
class Data:
    line: int
    note: str | None = None


class Typed(TypedDict):
    line: int
    note: str | None


class Packed(msgspec.Struct):
    line: int
    note: str | None = None


class Modelled(pydantic.BaseModel):
    line: int
    note: str | None = None


SCHEMA = {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["line"]}


@pytest.mark.parametrize("kind", [Data, Typed, Packed, Modelled])
def test_each_kind_of_type_comes_back_as_itself(kind):
    answer = '{"line": 7, "note": null}'
    assert convert(parse(answer, schema_for(kind)), kind) == kind(line=7, note=None)
    many = parse(f"[{answer}]", schema_for(list[kind]))
    assert convert(many, list[kind]) == [kind(line=7, note=None)]
    with pytest.raises(ValueError, match=r"\$\.line: 'seven' is not of type 'integer'"):
        parse('{"line": "seven", "note": null}', schema_for(kind))


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"line": 7}\n',
        '```json\n{"line": 7}\n```',
        '```json {"line": 7} ```',
        'See {this}:\r\n```JSON\r\n{"line": 7}\r\n```\r\nDone [1].',
        '```python\nx = {}\n```\n~~~\n{"line": 7}\n~~~',
        'Not\n```\n{"line": 1}\n```\nbut\n```\n{"line": 7}\n```',
        'The answer is {"line": 7}.',
    ],
)
def test_the_value_is_found_in_fences_and_prose(text):
    assert parse(text, SCHEMA) == {"line": 7}


def test_fences_inside_a_string_are_kept():
    assert parse('```\n{"line": 1, "code": "```py\\n```"}\n```', SCHEMA)["code"] == "```py\n```"


@pytest.mark.parametrize(
    "text", ["", "None found.", '{"found": {"line": 7}, "more', '{"line": NaN}', "[" * 100_000]
)
def test_a_missing_or_cut_off_value_is_an_error(text):
    with pytest.raises(ValueError, match="The answer"):
        parse(text, SCHEMA)


def test_a_type_may_ask_for_more_than_its_schema():
    assert convert("2024-02-29", datetime.date) == datetime.date(2024, 2, 29)
    with pytest.raises(ValueError, match="date"):
        convert("2023-02-29", datetime.date)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"type": "objekt"}, "not valid at .*type"),
        ({"$schema": []}, "must be text"),
        ({"properties": {"a": {"$ref": "#/$defs/absent"}}}, "not part of it"),
        ({"items": {"$ref": "https://schemas.invalid/a.json"}}, "never fetched"),
        ({"$ref": "file:///schema.json"}, "never fetched"),
        (type("Opaque", (), {}), "neither"),
        ("text", "neither"),
    ],
)
def test_an_unusable_schema_is_refused_before_any_work(output, message):
    with pytest.raises(UsageError, match=message):
        schema_for(output)
