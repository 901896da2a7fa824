"""Read: a page of numbered lines, an image, or the names in a folder."""

import asyncio
import os
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from depute.core.errors import ToolError
from depute.core.files import NotAFile, load
from depute.core.messages import MAX_IMAGE, Image, image_type
from depute.core.text import count
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Place, Shown
from depute.tools.files.base import FileTool, missing, sayable
from depute.workspace.textfile import blocks, decode

PAGE_LINES = 2000
PAGE_CHARACTERS = 40_000
LINE_CHARACTERS = 2000
SMALL = 32_000  # bytes that are read without leaving the event loop
WHOLE = 2 << 20  # a larger file is streamed, and gets no version
MAX_NAMES = 200

_NUMBERS = [f"\n{number}|" for number in range(1, 257)]


class ReadArguments(Struct):
    file_path: str
    offset: Annotated[int | None, Meta(description="First line, from 1")] = None
    limit: Annotated[int | None, Meta(description="How many lines")] = None


class Read(FileTool[ReadArguments]):
    name = "Read"
    description = "Read a file, an image or a folder. Each line comes as `number|text`."
    arguments = ReadArguments

    def prepare(self, arguments: ReadArguments, caller: Caller) -> Action:
        path, first = arguments.file_path, arguments.offset or 1
        limit = arguments.limit or PAGE_LINES
        if first < 0 or limit < 0:
            raise ToolError("`offset` and `limit` cannot be negative.")
        place = self.locate(path)

        async def run(permit: Permit) -> Outcome:
            self.confirm(path, place)
            try:
                data = load(place.real, SMALL)
                if data is not None and first == 1 and (whole := self._whole(place, data, limit)):
                    return whole
                return await self._part(place, data, first, limit, caller)
            except (FileNotFoundError, NotADirectoryError):
                if caller.versions.get(place.name):
                    return Outcome(f"{place.name} is gone.", True, versions={place.name: ""})
                raise missing(place, caller.view) from None
            except IsADirectoryError:
                return await asyncio.to_thread(_listing, place, caller)
            except NotAFile:
                raise ToolError(f"{place.name} is a pipe or a device, not a file.") from None

        return Action(Intent("Read", "read", place.name, (place,)), run)

    def _whole(self, place: Place, data: bytes, limit: int) -> Outcome | None:
        """The usual case: all of a small text file."""
        text = decode(data)
        lines = text.removesuffix("\n").split("\n")
        total, name = len(lines), place.name
        if not text or "\0" in text or total > min(limit, PAGE_LINES):
            return None
        return Outcome(
            _numbered(lines, 1),
            read=(name,),
            shown=(Shown(name, 1, total),),
            versions={name: self.sights.remember(data)},
        )

    async def _part(
        self, place: Place, data: bytes | None, first: int, limit: int, caller: Caller
    ) -> Outcome:
        name = place.name
        if data is None:
            data = await asyncio.to_thread(load, place.real, WHOLE)
        may_be_image = data is None or image_type(data)
        if may_be_image and (image := await asyncio.to_thread(_image, place, caller)):
            return image
        if data is None:
            lines = _stream(place, first)
            return (await asyncio.to_thread(_page, name, lines, first, limit, None))[0]

        if b"\0" in data and "\0" in decode(data):
            raise _binary(place)
        id = self.sights.remember(data)
        while True:
            version = caller.versions.get(name)
            if len(data) <= SMALL:
                sight = self.sights.recall(version, id, data)
            else:
                sight = await asyncio.to_thread(self.sights.recall, version, id, data)
            if version == caller.versions.get(name):
                break
        total = len(sight.lines) - (not sight.lines[-1])
        if not total:
            return Outcome("(empty file)", read=(name,), versions={name: id})
        page = iter(sight.lines[first - 1 : total])
        outcome, in_full = _page(name, page, first, limit, total)
        for number in in_full:
            sight.see(number - 1, number)
        outcome.versions = {name: sight.version}
        caller.versions.update(outcome.versions)  # pages that are read at once must add up
        return outcome


def _numbered(lines: list[str], first: int) -> str:
    if first > 1 or len(lines) > len(_NUMBERS):
        return "\n".join([f"{number}|{line}" for number, line in enumerate(lines, first)])
    parts = lines * 2
    parts[::2], parts[1::2] = _NUMBERS[: len(lines)], lines
    return "".join(parts)[1:]


def _page(
    name: str, lines: Iterator[str], first: int, limit: int, total: int | None
) -> tuple[Outcome, list[int]]:
    """The page, and the numbers of the lines that it shows uncut."""
    widest = PAGE_CHARACTERS if limit == 1 else LINE_CHARACTERS
    page: list[str] = []
    in_full: list[int] = []
    room, more = PAGE_CHARACTERS, False
    for number, line in enumerate(lines, first):
        room -= min(len(line), widest) + 6
        if more := bool(page) and (room < 0 or len(page) == min(limit, PAGE_LINES)):
            break
        if len(line) <= widest:
            in_full.append(number)
        else:
            way = "Grep finds text in it" if limit == 1 else "limit=1 shows more"
            line = f"{line[:widest]}[line cut; {way}]"
        page.append(line)
    if not page:
        size = count(total, "line") if total else "fewer lines"
        raise ToolError(f"`offset` is {first:,}, but {name} has {size}.")
    last = first + len(page) - 1
    text = _numbered(page, first)
    if more:
        text += f"\n[{count(total - last, 'more line') if total else 'More'}: offset={last + 1}]"
    return Outcome(text, read=(name,), shown=(Shown(name, first, last),)), in_full


def _stream(place: Place, first: int) -> Iterator[str]:
    skip = first - 1
    for block in blocks(place.real, PAGE_CHARACTERS):
        if "\0" in block:
            raise _binary(place)
        if skip < (size := block.count("\n") + 1):
            yield from block.split("\n")[skip:]
        skip = max(0, skip - size)


def _binary(place: Place) -> ToolError:
    return ToolError(f"{place.name} is a binary file of {os.path.getsize(place.real):,} bytes.")


def _image(place: Place, caller: Caller) -> Outcome | None:
    with open(place.real, "rb") as file:
        start = file.read(12)
    if not (kind := image_type(start)):
        return None
    if not caller.sees_images:
        raise ToolError(f"{place.name} is an image, and this model does not take images.")
    if (data := load(place.real, MAX_IMAGE)) is None:
        raise ToolError(f"{place.name} is an image of over {MAX_IMAGE:,} bytes. Scale it down.")
    return Outcome(f"Image {place.name}", images=(Image(kind, data),), read=(place.name,))


def _listing(place: Place, caller: Caller) -> Outcome:
    prefix = "" if place.name == "." else f"{place.name.rstrip('/')}/"
    with os.scandir(place.real) as listing:
        entries = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing)
    visible = (name + "/" * sub for name, sub in entries if not caller.view.hides(prefix + name))
    names = [sayable(name) for name in islice(visible, MAX_NAMES + 1)]
    names[MAX_NAMES:] = ["[More: use Glob]"] * (len(names) > MAX_NAMES)
    return Outcome("\n".join([f"{place.name} is a directory. It holds:", *(names or ["nothing"])]))
