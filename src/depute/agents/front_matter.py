"""Markdown with front matter, read as people write it, which is often not valid YAML.

The block is cut into one entry for each field, so that a flaw in one field spares the others and
an edit can replace one field in place. Common shapes are read directly, which is many times faster
than YAML; the rest go to the YAML library. Every scalar stays a string.
"""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from msgspec import Struct

MAX_FRONT_MATTER = 100_000
MAX_FIELDS = 200
MAX_NESTING = 20

_TEXT_FIELDS = frozenset({"name", "description", "prompt", "systemprompt", "whentouse", "check"})
_SPEAKERS = frozenset(
    {"user", "assistant", "context", "commentary", "example", "examples", "human"}
)
_FIELD_WORDS = "tool|permission|only|sandbox|skill|mcp|hook|isolation|turns|model|name"
# A file that a chat wrote is often saved inside its code fence.
_OPENING = r"\s*(?:<!--(?s:.*?)-->\s*)?(?:`{3,}\w*[ \t]*\n)*-{3,}[ \t]*\n"
_KEY = re.compile(r"""["']?(\w[\w.-]*(?: \w+)?)["']?\s*[:：](?!//)\s*""")
QUOTED = r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^']*(?:''[^']*)*'"""
_WHOLE_QUOTED = rf"(?s)({QUOTED})[ \t]*(?:#[^\n]*)?(?=\n|\Z)"
_ITEM = r"""(?:'[^',\n]*'|"[^",\\\n]*"|\w[\w./*-]*)"""
_FLOW_LIST = rf"\[\s*(?:{_ITEM}\s*,\s*)*(?:{_ITEM}\s*)?\]"
_BLOCK_LIST = rf"(?:\n *- +{_ITEM} *)+"
_SCALAR = r"""'[^'\n]*'|"[^"\\\n]*"|\w[\w./*-]*"""
_MAP_ROW = rf"\n( +)({_SCALAR}):(?: +({_SCALAR}))? *(?=\n|\Z)"


class Malformed(Exception):
    """A file that cannot be used."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {reason}" if line else reason)


class Entry(Struct, gc=False):
    key: str
    text: str  # all that follows the colon, continuation lines included
    first: int  # indexes into `Document.lines`, both included
    last: int


class Document(Struct):
    lines: list[str]  # from the top of the file to just before the closing `---`
    entries: list[Entry]
    body: str

    def prose(self) -> str:
        """The body, less the end of any fence around the whole file."""
        body = self.body.strip()
        for line in takewhile(lambda line: not line.startswith("---"), self.lines):
            if fence := line.startswith("```") and line.count("`") * "`":
                body = f"\n{body}".removesuffix(f"\n{fence}").strip()
        return body

    def fields(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for entry in self.entries:
            value = _value(entry)
            if values.setdefault(entry.key, value) != value:
                raise Malformed(f"`{entry.key}` is given twice; keep one", entry.first + 1)
        return values


def plain_key(key: str) -> str:
    """The same for maxTurns, max_turns and max-turns."""
    return key.lower().replace("_", "").replace("-", "")


def parse(text: str) -> Document | None:
    """None if there is no front matter. `text` has only \\n line ends."""
    opening = re.match(_OPENING, text[:MAX_FRONT_MATTER])
    if not opening:
        return None
    start = text.count("\n", 0, opening.end())
    closing = re.compile(r"\n(?:-{3,}|\.\.\.)[ \t]*(?:\n|\Z)").search(text, opening.end() - 1)
    if not closing:
        raise Malformed("the front matter that starts here has no closing `---`", start)
    if closing.start() > MAX_FRONT_MATTER:
        raise Malformed(f"the front matter is over {MAX_FRONT_MATTER:,} characters", start)
    lines = text[: closing.start()].split("\n")
    return Document(lines, _entries(lines, start), text[closing.end() :])


def _entries(lines: list[str], index: int) -> list[Entry]:
    entries: list[Entry] = []
    margin = ""
    held = -1  # lines up to this one are inside a quotation or an <example>
    in_prose = False
    for at in range(index, len(lines)):
        line = lines[at]
        bare = line.lstrip()
        if at > held and (not bare or line.startswith("#", len(margin))):
            continue
        if not entries:
            if bare[0] == "#":
                continue
            margin = line[: len(line) - len(bare)]
        key = _KEY.match(bare) if at > held and len(line) - len(bare) <= len(margin) else None
        if key and in_prose and _is_prose(key[1], entries[-1]):
            key = None
        if key:
            rest = bare[key.end() :]
            entries.append(Entry(key[1], rest, at, at))
            if len(entries) > MAX_FIELDS:
                raise Malformed(f"it has over {MAX_FIELDS} fields", at + 1)
            in_prose = key[1].lower() == "description"
            if rest[:1] in ("'", '"') and not re.match(_WHOLE_QUOTED, rest):
                quoted = re.match(_WHOLE_QUOTED, "\n".join([rest, *lines[at + 1 : at + 500]]))
                held = at + quoted[1].count("\n") if quoted else held
        elif entries:
            entries[-1].last = at
        else:
            raise Malformed("expected a field, such as `name: reviewer`", at + 1)
        if in_prose and at >= held and line.rfind("<example>") > line.rfind("</example>"):
            held = _end_of_example(lines, at)
    for entry in entries:
        if entry.last > entry.first:
            more = lines[entry.first + 1 : entry.last + 1]
            entry.text = "\n".join([entry.text, *(line.removeprefix(margin) for line in more)])
    return entries


def _is_prose(key: str, description: Entry) -> bool:
    """Whether an unindented `Word:` carries on the description above it."""
    if key.lower() in _SPEAKERS:
        return True
    is_sentence = key[0].isupper() and description.last > description.first
    return is_sentence and not re.search(_FIELD_WORDS, key.lower())


def _end_of_example(lines: list[str], start: int) -> int:
    for at in range(start + 1, min(len(lines), start + 500)):
        if "</example>" in lines[at]:
            return at
        if "<example>" in lines[at]:
            break
    return start


def _value(entry: Entry) -> Any:
    text = entry.text.rstrip()
    if text[:1] in ("'", '"'):
        quoted = re.fullmatch(_WHOLE_QUOTED, text)
        if quoted and "\n" not in text:
            if (inner := _unquote(quoted[1])) is not None:
                return inner
        elif not quoted and "\n" not in text:
            return _prose(text)
    elif re.match(r"[|>][+\d-]{0,2}[ \t]*(?:#.*)?(?:\n|\Z)", text):
        pass
    elif plain_key(entry.key) in _TEXT_FIELDS:
        if not re.match(r"\s+['\"]", text):
            _refuse_overreach(entry)
            return _prose(text)
    elif "\n" not in text and text[:1] not in ("[", "{", "&", "!"):
        return re.sub(r"(?:^|\s)#.*", "", text).strip() if "#" in text else text
    elif re.fullmatch(_FLOW_LIST, text) or re.fullmatch(_BLOCK_LIST, text):
        return [item.strip("'\"") for item in re.findall(_ITEM, text)]
    return _block_map(text) or _yaml(entry)


def _block_map(text: str) -> dict[str, Any] | None:
    """Indented rows of `key: word`, one or two deep. None for any other shape."""
    rows = re.findall(_MAP_ROW, text) if text[:1] == "\n" else ()
    if not rows or len(rows) != text.count("\n"):
        return None
    top: dict[str, Any] = {}
    margins, inner = [rows[0][0]], None
    for margin, key, value in rows:
        if inner is not None and len(margins) == 1 and margin > margins[0]:
            margins.append(margin)
        table = top if margin == margins[0] else inner if value and margin in margins else None
        key = key[1:-1] if key[0] in "'\"" else key
        if table is None or key in table:
            return None
        table[key] = (value[1:-1] if value[0] in "'\"" else value) if value else {}
        if table is top:
            inner = None if value else top[key]
    return None if {} in top.values() else top


def _unquote(quoted: str) -> str | None:
    if quoted[0] == "'":
        return quoted[1:-1].replace("''", "'")
    import msgspec.json

    try:
        return msgspec.json.decode(quoted, type=str)
    except msgspec.DecodeError:
        return None


def _refuse_overreach(entry: Entry) -> None:
    """A restriction that is indented or lacks its colon must not pass for the text above it."""
    if "\n" in entry.text:
        pattern = r"\n[ \t]*(tools|disallowed_?[tT]ools|permissions?)(?: *[:=]| +[A-Z\[])"
        if slip := re.compile(pattern).search(entry.text, entry.text.rfind("</example>") + 1):
            raise Malformed(
                f"`{slip[1]}` reads as part of `{entry.key}`; start its line with `{slip[1]}:`",
                entry.first + 1 + entry.text.count("\n", 0, slip.end()),
            )


def _prose(text: str) -> str:
    if "\n" in text:
        lines = map(str.strip, text.split("\n"))
        text = " ".join(line for line in lines if line and not line.startswith("# "))
    elif ": " not in (uncommented := text.partition(" # ")[0]):
        text = uncommented.rstrip()
    if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”", "‘’"):
        return text[1:-1]
    return text


def _yaml(entry: Entry) -> Any:
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    source = "key: " + re.sub(r"\n\t+", lambda tabs: tabs[0].replace("\t", "  "), entry.text) + "\n"
    try:
        parsed = _build(yaml.parse(source, loader), entry)
        if parsed and len(parsed) == 1:
            if isinstance(parsed["key"], str) and entry.text[:1] not in "|>'\"":
                _refuse_overreach(entry)
            return parsed["key"]
    except yaml.YAMLError:
        pass
    _refuse_overreach(entry)
    if plain_key(entry.key) in _TEXT_FIELDS:
        return _prose(re.sub(r"^[|>][+\d-]{0,2}\s", "", entry.text))
    # Lists that YAML rejects for their items' sake: [*], or `- Bash(git commit -m: *)`.
    text = entry.text.strip()
    if re.fullmatch(r"\[[^\[\]{}]*\]", text):
        return text[1:-1]
    items = [line.strip() for line in text.split("\n") if line.strip()[:1] not in ("", "#")]
    if all(item[:1] in ("-", "*") for item in items):
        return [item[1:].strip() for item in items]
    return Unreadable(entry.first + 1)


def _build(events: Iterable[Any], entry: Entry) -> Any:
    """The value of a stream of YAML events. With no anchors, it is no larger than its text."""
    stack: list[list[Any]] = [[]]
    for event in events:
        kind = type(event).__name__
        if kind == "AliasEvent":
            return None
        if getattr(event, "anchor", None):
            reason = f"`{entry.key}` has a YAML anchor (&); write the value out instead"
            raise Malformed(reason, entry.first + 1)
        if kind == "ScalarEvent":
            stack[-1].append(event.value)
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            stack.append([])
            if len(stack) > MAX_NESTING:
                raise Malformed(f"`{entry.key}` nests over {MAX_NESTING} deep", entry.first + 1)
        elif kind == "SequenceEndEvent":
            stack[-2].append(stack[-1])
            stack.pop()
        elif kind == "MappingEndEvent":
            items = stack.pop()
            table = dict(zip(map(str, items[::2]), items[1::2], strict=True))
            if len(table) * 2 < len(items):
                raise Malformed(f"`{entry.key}` gives a key twice; keep one", entry.first + 1)
            stack[-1].append(table)
    return stack[0][0]


class Unreadable(Struct, frozen=True):
    """Stands for a value that is not valid YAML. It matters only if the field does."""

    line: int
