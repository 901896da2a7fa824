"""Changing a definition's text, leaving its comments and unknown fields as they are."""

import json
import re
from collections.abc import Mapping
from typing import Any

from depute.agents import front_matter
from depute.agents.definition import is_toml
from depute.agents.fields import field_of
from depute.agents.front_matter import Document, Malformed

BLANK = "---\n---\n"


def with_changes(text: str, path: str, changes: Mapping[str, Any]) -> str:
    """A change replaces its field under any spelling. None removes it. Raises Malformed."""
    if is_toml(path):
        return _change_toml(text, changes)
    for key, value in changes.items():
        if not (document := front_matter.parse(text)):
            raise Malformed("no front matter")
        if field_of(key) == "prompt":
            document.body, value = f"{(value or '').strip()}\n", None
        text = "\n".join([*_change_field(document, key, value), "---", document.body])
    return text


def _change_field(document: Document, key: str, value: Any) -> list[str]:
    lines = document.lines
    first = lines[document.entries[0].first] if document.entries else ""
    margin = first[: len(first) - len(first.lstrip())]
    old = [entry for entry in document.entries if field_of(entry.key) == field_of(key)]
    if not old and value is not None:
        return [*lines, f"{margin}{key}: {_spell(value)}"]
    for entry in reversed(old):
        was = lines[entry.first : entry.last + 1]
        is_text = entry.text[:1] in ("|", ">")
        kept = [line for line in was[1:] if line.lstrip().startswith("#") and not is_text]
        remark = _remark(entry.text.partition("\n")[0])
        if value is not None and entry is old[0]:
            kept.insert(0, f"{margin}{entry.key}: {_spell(value)}{remark}")
        elif remark:
            kept.insert(0, margin + remark.lstrip())
        lines[entry.first : entry.last + 1] = kept
    return lines


def _remark(value: str) -> str:
    """The comment that ends a field's first line."""
    comment = re.search(r" +# .*", " " + re.sub(f"^(?:{front_matter.QUOTED})", "", value))
    return f"  {comment[0].lstrip()}" if comment else ""


def _spell(value: Any) -> str:
    """Valid YAML on one line, which other programs read too."""
    is_names = isinstance(value, list | tuple) and value
    if is_names and all(isinstance(item, str) and item.isidentifier() for item in value):
        return ", ".join(value)
    if isinstance(value, str) and re.fullmatch(r"[^\W\d][\w ,./()'-]*(?<! )", value):
        is_keyword = value.lower() in ("true", "false", "yes", "no", "on", "off", "null")
        return f'"{value}"' if is_keyword else value
    spelled = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda odd: f"\\u{ord(odd[0]):04x}", spelled)


def _change_toml(text: str, changes: Mapping[str, Any]) -> str:
    import tomlkit

    try:
        document = tomlkit.parse(text)
    except ValueError as error:  # reading is more lenient, as with a control character
        raise Malformed(f"not valid TOML: {error}") from None
    for key, value in changes.items():
        spelled = next((old for old in document if field_of(old) == field_of(key)), key)
        if value is None:
            document.pop(spelled, None)
        elif isinstance(value, str) and "\n" in value:
            document[spelled] = tomlkit.string("\n" + value, multiline=True)
        else:
            document[spelled] = value
    return tomlkit.dumps(document)
