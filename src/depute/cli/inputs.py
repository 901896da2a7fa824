"""Files that users name on the command line: prompts, schemas and the items of a map."""

import sys
from typing import Any

import msgspec

from depute.cli.blocking import interruptible
from depute.core.errors import UsageError

MAX_BYTES = 256 * 2**20


def read_text(path: str) -> str:
    """`-` is standard input."""
    name = "Standard input" if path == "-" else path
    try:
        source = sys.stdin.fileno() if path == "-" else path
        with interruptible(), open(source, "rb", buffering=0, closefd=path != "-") as file:
            data = bytearray()
            while len(data) <= MAX_BYTES and (piece := file.read(2**20)):
                data += piece
        if len(data) > MAX_BYTES:
            raise UsageError(f"{name} is larger than {MAX_BYTES // 2**20} MiB.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, source: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise UsageError(f"{source} is not valid JSON: {error}.") from None


def read_items(path: str) -> list[str]:
    """One item a line; or a JSON array, JSON Lines, or a table's rows, by the file's ending."""
    text = read_text(path)
    lines = [line.strip() for line in text.split("\n")]
    values: list[Any]
    match path.rpartition(".")[2].lower():
        case "json":
            if not isinstance(values := parse_json(text, path), list):
                raise UsageError(f"{path} must hold one JSON array.")
        case "jsonl" | "ndjson":
            values = [parse_json(line, f"{path}:{at}") for at, line in enumerate(lines, 1) if line]
        case "csv" | "tsv":
            values = _rows(text, path)
        case _:
            values = list(filter(None, lines))
    if not values:
        raise UsageError(f"{path} holds no items.")
    return [v if isinstance(v, str) else msgspec.json.encode(v).decode() for v in values]


def _rows(text: str, path: str) -> list[Any]:
    """With one column each cell is an item. With more, the first row names the fields."""
    import csv
    import io

    first = text.lstrip().partition("\n")[0]
    delimiters = "\t" if path.lower().endswith(".tsv") else ",;\t"
    if first.lower().startswith("sep=") and len(first) == 5:  # as Excel writes it
        text, delimiters = text.lstrip()[6:], first[4]
    unquoted = "".join(first.split('"')[::2])
    delimiter = max(delimiters, key=unquoted.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise UsageError(f"{path}:{reader.line_num}: {error}.") from None
    rows = [(line, row) for line, row in rows if any(row)]
    if not any(any(row[1:]) for _, row in rows):
        return [row[0] for _, row in rows]
    (header_line, names), *body = rows
    for line, row in body:
        if any(cell and not "".join(names[at : at + 1]) for at, cell in enumerate(row)):
            raise UsageError(
                f"{path}:{line} has a value in a column that line {header_line} does not name. "
                "The first row must name every column."
            )
    if len(set(named := list(filter(None, names)))) < len(named):
        raise UsageError(f"{path}:{header_line} gives two columns the same name.")
    padding = [""] * len(names)
    return [{n: v for n, v in zip(names, row + padding, strict=False) if n} for _, row in body]
