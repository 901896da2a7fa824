"""Agent definitions in TOML, as Codex writes them."""

import re
from typing import Any

from depute.agents.front_matter import Malformed


def parse_toml(text: str) -> dict[str, Any]:
    # tomllib walks a string one character at a time, and these files are mostly one long string.
    # So the leading fields that are strings without escapes are cut out directly.
    fields: dict[str, Any] = {}
    at = 0
    while field := re.compile(r'\s*(\w+) *= *(?:"""\n?|"([^"\\\n]*)" *(?:\n|\Z))').match(text, at):
        value, end = field[2], field.end()
        if value is None:
            close = text.find('"""', end)
            value, end = text[end:close], close + 3
            if close < 0 or "\\" in value or text[end : end + 1] not in ("", "\n"):
                break
        if field[1] in fields:
            break
        fields[field[1]], at = value, end
    if not text[at:].strip():
        return fields
    import tomllib

    # Blanks for what was cut keep the line numbers, and the check for repeated keys.
    blanks = "".join(f'{key}=""\n' for key in fields)
    padding = "\n" * (text.count("\n", 0, at) - len(fields))
    try:
        return tomllib.loads(blanks + padding + text[at:]) | fields
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        reason = f"not valid TOML: {str(error).partition(' (at ')[0]}"
        raise Malformed(reason, int(line[1]) if line else text.count("\n") + 1) from None
    except RecursionError:
        raise Malformed("it nests too deeply") from None
