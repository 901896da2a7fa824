"""The notes that an agent keeps between runs."""

import asyncio
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from depute.core.agent import AgentSpec
from depute.core.errors import ToolError
from depute.core.text import clip, fold, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool

MAX_NOTES = 12_000  # characters; every request of the agent carries them
_MAX_FILE = 1_000_000  # bytes, for a file that a person has edited


class MemoryArguments(Struct, forbid_unknown_fields=True):
    note: str = ""
    replaces: Annotated[str, Meta(description="Exact text to replace, or to delete")] = ""


class Memory(Tool[MemoryArguments]):
    name = "Memory"
    description = (
        "Save a short note for your later runs: lasting facts, not this task's progress. "
        "With no arguments, shows your notes."
    )
    arguments = MemoryArguments

    def __init__(self, agent: AgentSpec, *, workspace: Path, home: Path) -> None:
        self._agent = agent
        self._workspace = workspace
        self._home = home

    @cached_property
    def _location(self) -> tuple[Path, tuple[str, ...], str]:
        """A folder that is trusted, the folders below it, and the file's name."""
        file = f"{_file_name(self._agent.name)}.md"
        if self._agent.memory == "project":
            return self._workspace, (".depute", "memory"), file
        if self._agent.memory == "user":
            return self._home, ("memory",), file
        return self._home, ("memory", _digest(str(self._workspace))), file

    @property
    def path(self) -> Path:
        base, folders, file = self._location
        return base.joinpath(*folders, file)

    def notes(self) -> str:
        """The notes for the system prompt, or why they cannot be read."""
        try:
            with self._folder(create=False) as folder:
                return clip(self._read(folder).strip(), MAX_NOTES)
        except OSError:  # there are none yet, or a link stands in their place
            return ""
        except ToolError as error:
            return f"[Your notes cannot be read. Tell the user: {error}]"

    def prepare(self, arguments: MemoryArguments, caller: Caller) -> Action:
        async def run(permit: Permit) -> Outcome:
            if not (arguments.note.strip() or arguments.replaces):
                return Outcome(self.notes() or "You have no notes yet.")
            try:
                size = await asyncio.to_thread(self._update, arguments)
            except OSError as error:
                raise ToolError(
                    f"Cannot keep notes in {self.path}: {error.strerror}. Links are not followed."
                ) from None
            return Outcome(f"Saved. Your notes take {size:,} of {MAX_NOTES:,} characters.")

        summary = one_line(arguments.note or arguments.replaces)
        return Action(Intent(self.name, "internal", summary), run)

    def _update(self, change: MemoryArguments) -> int:
        with self._folder(create=True) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)  # siblings, and other depute processes
            old = self._read(folder)
            new = _changed(old, change.note.strip(), change.replaces)
            if len(new) > max(MAX_NOTES, len(old)):
                raise ToolError(
                    f"Not saved: your notes would take {len(new):,} characters, and the limit is "
                    f"{MAX_NOTES:,}. Shorten or delete some with `replaces` first."
                )
            if new != old:
                self._write(folder, new)
            return len(new)

    @contextmanager
    def _folder(self, *, create: bool) -> Iterator[int]:
        """Step down one folder at a time, so that a link in a cloned repository leads nowhere."""
        base, names, _ = self._location
        if create:
            base.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(base, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in names:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                parent, folder = folder, os.open(name, flags, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)

    def _read(self, folder: int) -> str:
        try:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(self._location[2], flags, dir_fd=folder)
        except FileNotFoundError:
            return ""
        facts = os.fstat(descriptor)
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > _MAX_FILE:
            os.close(descriptor)
            raise ToolError(f"{self.path} is not a plain file of at most 1 MB.")
        with open(descriptor, encoding="utf-8-sig") as file:
            try:
                return file.read()
            except UnicodeDecodeError:
                raise ToolError(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None

    def _write(self, folder: int, text: str) -> None:
        name = self._location[2]
        draft = f".{name}.new"
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _changed(notes: str, note: str, replaces: str) -> str:
    if not replaces:
        if f"\n{note}\n" in f"\n{notes}\n":  # siblings often learn the same thing
            return notes
        return f"{notes.rstrip()}\n{note}\n".lstrip("\n")
    if (found := notes.count(replaces)) != 1:
        raise ToolError(
            f"`replaces` must occur once in your notes, but occurs {found} times. "
            f"Your notes are now:\n{clip(notes, MAX_NOTES)}"
        )
    if not note and f"\n{replaces}\n" in f"\n{notes}":
        replaces += "\n"
    return notes.replace(replaces, note)


def _file_name(agent: str) -> str:
    """Readable, the same in any letter case, and different for different agents."""
    name = fold(agent)
    plain = re.sub(r"[^\w-]+", "-", name)[:48]
    return plain if plain == name else f"{plain}.{_digest(name)}"


def _digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
