"""Reading and changing the files that hold settings."""

import fcntl
import os
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from depute.core.errors import UsageError
from depute.core.files import NotAFile, load, write_atomic

MAX_BYTES = 1 << 20

Table = dict[str, Any]


def read_table(path: str | Path, limit: int = MAX_BYTES) -> Table:
    """What a TOML or JSON file holds. An absent or blank file holds nothing."""
    text = _read_text(path, limit)
    if not text.strip():
        return {}
    is_toml = str(path).endswith(".toml")
    try:
        if is_toml:
            from tomllib import loads
        else:
            from json import loads
        table = loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid {'TOML' if is_toml else 'JSON'}: {error}") from None
    if not isinstance(table, dict):
        raise UsageError(f"{path} must hold a JSON object.")
    return table


def update_settings(path: Path, changes: Table) -> None:
    """Merge `changes` into a config.toml, keeping its comments. None deletes a key.

    Raises UsageError, and leaves the file alone, if the result would not load.
    """
    import tomllib

    import tomlkit

    from depute.sdk.settings.check import checked

    with changing(path):
        read_table(path)  # a broken file is reported, never replaced
        before = _read_text(path)
        document = tomlkit.parse(before.replace("\r\n", "\n"))
        try:
            _apply(document, msgspec.to_builtins(changes))
        except ValueError as error:  # such as a null within a list
            raise UsageError(f"{path} cannot hold that value: {error}") from None
        text = tomlkit.dumps(document)
        checked(tomllib.loads(text), str(path), [])
        text = text.replace("\n", "\r\n") if "\r\n" in before else text
        if len(data := text.encode()) > MAX_BYTES:
            raise UsageError(f"{path} cannot hold that: it takes at most {MAX_BYTES >> 20} MiB.")
        write_atomic(path, data)


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Keep other processes from changing a file between our reading and writing it."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)  # the file itself is about to be replaced
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    try:
        if (data := load(path, limit, follow=True)) is not None:
            return data.decode("utf-8-sig")
    except (IsADirectoryError, NotAFile):
        pass
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    raise UsageError(f"{path} must be an ordinary file of at most {limit >> 20} MiB.")


def _apply(table: MutableMapping[str, Any], changes: Table) -> None:
    for key, value in changes.items():
        if value is None:
            table.pop(key, None)
        elif not isinstance(value, dict):
            table[key] = value
        elif isinstance(table.get(key), dict):
            _apply(table[key], value)
        else:
            fresh: Table = {}
            _apply(fresh, value)
            if fresh or not value:
                table[key] = fresh
            else:  # it only deleted what was not there
                table.pop(key, None)
