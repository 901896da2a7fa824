"""Edit and Write. Each is worked out against the file as it is at the moment of writing."""

import asyncio
import os
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from depute.core.errors import ToolError
from depute.core.files import NotAFile, load, write_atomic
from depute.core.text import clip, count
from depute.core.tool import Action, Caller, Change, Intent, Outcome, Permit, Place
from depute.policy.view import is_secret
from depute.tools.files.base import FileTool, missing
from depute.tools.files.read import PAGE_CHARACTERS, SMALL, WHOLE
from depute.tools.files.sight import ABSENT, CHANGED, GAP, SEEN, UNREAD, Sight
from depute.workspace.textfile import compare, decode, encode_like

A = TypeVar("A")

MAX_BYTES = 16 << 20
MAX_PREVIEW = 200_000
ATTEMPTS = 100  # each lost one means that another writer got through


class Unseen(ToolError):
    """The change would overwrite something that the run has not seen."""


# From what a run knows of a file (None: there is no file) to its new text and a word on it.
Rewrite = Callable[[Sight | None], tuple[str, str]]


class _Rewriter(FileTool[A]):
    writes = True

    def _action(self, path: str, place: Place, caller: Caller, rewrite: Rewrite) -> Action:
        name = place.name

        def plan(data: bytes | None, id: str) -> Outcome | tuple[bytes, str, str]:
            if data is None:
                text, summary = rewrite(None)
                return text.encode(), ABSENT, summary
            sight = self.sights.recall(caller.versions.get(name), id, data)
            if "\0" in "".join(sight.lines):
                raise ToolError(f"{name} is a binary file. To replace it, Delete it first.")
            try:
                text, summary = rewrite(sight)
            except Unseen as reason:
                return self.refuse(place, caller, sight, str(reason))
            marks = sight.then("", text.split("\n"), own=True).version
            return encode_like(data, text, name), marks, summary

        async def run(permit: Permit) -> Outcome:
            if self.name == "Edit" and caller.view.hides(name) and not is_secret(name):
                # Whether text matches tells what a file holds. For a secret, the gate has asked.
                await caller.permit(Intent("Read", "read", name, (place,)))
            for _ in range(ATTEMPTS):
                self.confirm(path, place)
                data = _current(place)
                if data is None and caller.versions.get(name):
                    text = f"{name} was deleted or moved since you saw it. Write makes it anew."
                    return Outcome(text, True, versions={name: ABSENT})
                id = "" if data is None else self.sights.remember(data)
                if len(data or b"") < SMALL:
                    planned = plan(data, id)
                else:
                    planned = await asyncio.to_thread(plan, data, id)
                    self.confirm(path, place)
                if isinstance(planned, Outcome):
                    return planned
                if await self.folder.changes.merges_over():
                    self.confirm(path, place)
                # Nothing is awaited from this check to the write, so no sibling comes between.
                if _current(place) == data:
                    return self._commit(place, data, *planned)
            raise ToolError(f"{name} keeps changing, so nothing was written.")

        def preview() -> str:
            try:
                if (data := _current(place)) is None:
                    return _diff(name, None, rewrite(None)[0])
                # With every line taken as seen: `run` may yet refuse, but never does more.
                lines = decode(data).split("\n")
                return _diff(name, lines, rewrite(Sight("", lines, [SEEN] * len(lines)))[0])
            except (ToolError, OSError) as error:
                return f"As things stand, this will fail: {error}"

        return Action(Intent(self.name, "edit", name, (place,)), run, preview)

    def _commit(
        self, place: Place, old: bytes | None, new: bytes, marks: str, summary: str
    ) -> Outcome:
        versions = {place.name: self.sights.remember(new) + marks}
        if new == old:
            return Outcome(f"{place.name} already holds that.", versions=versions)
        if old is not None and not os.stat(place.real).st_mode & 0o222:
            raise ToolError(f"{place.name} is marked read-only.")
        changes = self.folder.changes
        before = changes.keep(place.real)
        write_atomic(place.real, new)
        changes.wrote(change := Change(place.name, before, changes.keep(place.real)))
        return Outcome(summary, versions=versions, changes=(change,))


class EditArguments(Struct):
    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class Edit(_Rewriter[EditArguments]):
    name = "Edit"
    description = (
        "Replace exact text in a file. `old_string` must occur once, unless `replace_all` is set. "
        "Leave out Read's line numbers."
    )
    arguments = EditArguments

    def prepare(self, arguments: EditArguments, caller: Caller) -> Action:
        place = self.locate(arguments.file_path)
        name, everywhere = place.name, arguments.replace_all
        old, new = _clean(arguments.old_string), _clean(arguments.new_string)
        if old == new:
            raise ToolError("`old_string` and `new_string` are the same.")

        def rewrite(sight: Sight | None) -> tuple[str, str]:
            if sight is None:
                if old:
                    raise missing(place, caller.view)
                return new, f"Created {name}."
            text = "\n".join(sight.lines)
            if not old:
                if text:
                    raise ToolError(f"`old_string` is empty, but {name} is not.")
                return new, f"Edited {name}."
            if not (found := text.count(old)):
                if sight.is_stale:
                    raise Unseen(f"`old_string` is not in {name}, which has changed.")
                raise ToolError(f"`old_string` is not in {name}. {_why_no_match(old, text)}")
            if len(text) + found * (len(new) - len(old)) > MAX_BYTES:
                raise _too_large(name)
            spans = _spans(text, old)
            if not everywhere and text.find(old) != text.rfind(old):
                where = ", ".join(str(start + 1) for start, _ in spans[:10])
                raise ToolError(
                    f"`old_string` occurs {max(found, 2)} times in {name} (lines {where}). "
                    "Add text from around the one you mean, or set `replace_all`."
                )
            if any(CHANGED in sight.marks[start:end] for start, end in spans):
                if found > 1 or not _quotes_the_change(old, sight, *spans[0]):
                    raise Unseen(f"Not edited: that part of {name} has changed since you saw it.")
                sight.see(*spans[0])
            where = count(found, "place") if found > 1 else f"line {spans[0][0] + 1}"
            return text.replace(old, new), f"Edited {name} at {where}."

        return self._action(arguments.file_path, place, caller, rewrite)


class WriteArguments(Struct):
    file_path: str
    content: str


class Write(_Rewriter[WriteArguments]):
    name = "Write"
    description = "Create a file, or replace one that you have read. Prefer Edit for a change."
    arguments = WriteArguments

    def prepare(self, arguments: WriteArguments, caller: Caller) -> Action:
        place = self.locate(arguments.file_path)
        name, content = place.name, arguments.content
        if arguments.file_path.endswith("/"):
            raise ToolError("`file_path` ends in a slash. Name a file; its folders are made too.")
        if len(content) > MAX_BYTES:
            raise _too_large(name)

        def rewrite(sight: Sight | None) -> tuple[str, str]:
            size = count(content.count("\n") + (content[-1:] not in ("", "\n")), "line")
            if sight is None:
                return content, f"Created {name} ({size})."
            text = _clean(content).removeprefix("\ufeff")
            for tag, a, b, _, _ in compare(sight.lines, text.split("\n")):
                lost = set(sight.marks[a:b]) - {SEEN}
                if tag != "equal" and (lost or sight.marks[b : b + 1] == [GAP]):
                    if sight.is_stale:
                        raise Unseen(f"Not written: {name} has changed since you saw it.")
                    sizes = [len(line.encode()) + 2 for line in sight.lines]
                    if sum(sizes) > WHOLE or max(sizes) > PAGE_CHARACTERS:
                        raise ToolError(
                            f"{name} is too large to read. Edit it, or Delete it first."
                        )
                    if not caller.versions.get(name) and len(sight.lines) <= 100:
                        sight.marks = [CHANGED if m == UNREAD else m for m in sight.marks]
                    raise Unseen(f"Not written: {name} exists, with lines you have not read.")
            sight.see(0, len(sight.lines))  # it has just spelled out each line that stays
            return text, f"Wrote {name} ({size})."

        return self._action(arguments.file_path, place, caller, rewrite)


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n")


def _current(place: Place) -> bytes | None:
    try:
        if (data := load(place.real, MAX_BYTES)) is None:
            raise _too_large(place.name)
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        raise ToolError(f"{place.name} lies under a file, not a folder.") from None
    except (IsADirectoryError, NotAFile):
        raise ToolError(f"{place.name} is a directory, a pipe or a device, not a file.") from None
    return data


def _too_large(name: str) -> ToolError:
    return ToolError(f"Edit and Write stop at {MAX_BYTES >> 20} MiB. Use a command for {name}.")


def _spans(text: str, old: str) -> list[tuple[int, int]]:
    """For each occurrence, the indexes of its first line and of the one after its last."""
    spans, line = [], 0
    inner, lead, size = old[:-1].count("\n"), old[0] == "\n" and len(old) > 1, old.count("\n")
    for between in text.split(old)[:-1]:
        line += between.count("\n")
        spans.append((line + lead, line + inner + 1))
        line += size
    return spans


def _quotes_the_change(old: str, sight: Sight, start: int, end: int) -> bool:
    """Whether `old` shows that the run saw the changed lines by other means, such as Grep."""
    if sight.earlier is not None:
        return old not in sight.earlier
    return old.strip() == "\n".join(sight.lines[start:end]).strip()


def _why_no_match(old: str, text: str) -> str:
    lines = [line.strip() for line in old.strip().split("\n")]
    if all(line.partition("|")[0].isdigit() and "|" in line for line in lines):
        return "Leave out the `number|` before each line."
    bare = "\n".join(line.strip() for line in text.split("\n"))
    if old.strip() and (at := bare.find("\n".join(lines))) >= 0:
        line = bare.count("\n", 0, at) + 1
        return f"It differs only in spaces or tabs from the text at line {line}."
    return "Read that part again and copy it exactly."


def _diff(name: str, old: list[str] | None, text: str) -> str:
    """A unified diff."""
    from difflib import SequenceMatcher

    before, after = old or [""], text.split("\n")
    if not before[-1] and not after[-1]:
        before, after = before[:-1], after[:-1]
    elif old is None:
        before = []
    grouper: SequenceMatcher[str] = SequenceMatcher()
    grouper.get_opcodes = lambda: compare(before, after)  # type: ignore[method-assign]
    diff = ["--- /dev/null" if old is None else f"--- a/{name}", f"+++ b/{name}"]
    for group in grouper.get_grouped_opcodes():
        (_, a, _, c, _), (_, _, b, _, d) = group[0], group[-1]
        diff.append(f"@@ -{a + (b > a)},{b - a} +{c + (d > c)},{d - c} @@")
        for tag, a, b, c, d in group:
            diff += [(" " if tag == "equal" else "-") + line for line in before[a:b]]
            diff += [f"+{line}" for line in after[c:d] if tag != "equal"]
    return clip("\n".join(diff), MAX_PREVIEW)
