"""Files and terms on their way between machines. Each is stored once, and fetched once by each.

A tree travels as a git pack of the objects that an earlier tree, its basis, lacks.
"""

import asyncio
from collections.abc import Callable, Sequence
from hashlib import sha1, sha256
from time import monotonic
from typing import Any, TypeVar

import msgspec

from depute.core.errors import WorkspaceError
from depute.core.tool import View
from depute.journal.store import Store
from depute.workspace.folder import Folder
from depute.workspace.threads import offload
from depute.workspace.versions.git import Git

T = TypeVar("T")

MAX_PACK = 512 << 20
_UNPACKED = 1 << 20  # a smaller pack becomes loose objects, since many packs slow git down
_PUT = "INSERT INTO parcels VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_GET = "SELECT body FROM parcels WHERE session = ? AND name = ANY(?)"
# A pack and the next ones that it builds on.
_CHAIN = """WITH RECURSIVE chain (session, name, basis, size, step) AS (
        SELECT session, name, basis, length(body), 1 FROM parcels WHERE session = ? AND name = ?
        UNION ALL SELECT p.session, p.name, p.basis, length(p.body), step + 1
        FROM chain c JOIN parcels p ON (p.session, p.name) = (c.session, c.basis) WHERE step < 32
    ) SELECT name, basis, size FROM chain ORDER BY step"""


class Snapshots:
    """Readers that wait for a snapshot at the same time share one. It needs no repository."""

    def __init__(self) -> None:
        self._taking = asyncio.Lock()
        self._of: tuple[Folder, View] | None = None
        self._began, self._tree = 0.0, ""

    async def take(self, folder: Folder, view: View) -> str:
        asked = monotonic()
        async with self._taking:
            if self._of != (folder, view) or self._began <= asked:
                began = monotonic()
                self._tree = await folder.changes.snapshot(view)
                self._of, self._began = (folder, view), began
            return self._tree


class Parcels:
    def __init__(
        self, store: Store, session: str, git: Git, into: Callable[..., bytes] | None = None
    ) -> None:
        """`into` runs git in the repository that takes what arrives."""
        self._store, self._session, self._git = store, session, git
        self._into: Callable[..., bytes] = into or git.run
        self._here: set[str] = set()  # both in the database and on this machine
        self._terms: dict[str, Any] = {}
        self._latest: str | None = None
        self._sending, self._receiving = asyncio.Lock(), asyncio.Lock()

    async def put(self, terms: msgspec.Struct) -> str:
        body = msgspec.json.encode(terms)
        if (name := sha256(body).hexdigest()[:32]) not in self._here:
            await self._store.read(_PUT, self._session, name, None, body)
            self._here.add(name)
        return name

    async def get(self, name: str, kind: type[T]) -> T:
        if name not in self._terms:
            self._terms[name] = await read_terms(self._store, self._session, name, kind)
        terms: T = self._terms[name]
        return terms

    async def send_snapshot(self, tree: str) -> None:
        """Each snapshot builds on the last, however many children want theirs at once."""
        if tree not in self._here:
            async with self._sending:
                await self.send(tree, self._latest)
                self._latest = tree

    async def send(self, tree: str, basis: str | None) -> None:
        if tree in self._here:
            return
        wanted = f"{tree}\n^{basis}\n" if basis else f"{tree}\n"
        command = "pack-objects", "-q", "--revs", "--stdout"
        pack = await offload(self._git.run, *command, feed=wanted.encode())
        if len(pack) > MAX_PACK:
            raise WorkspaceError(
                f"The files to send are {len(pack) >> 20:,} MiB when packed, and the limit is "
                f"{MAX_PACK >> 20} MiB. Have git ignore the large ones."
            )
        await self._store.read(_PUT, self._session, tree, basis, pack)
        self._here.add(tree)

    async def receive(self, tree: str) -> None:
        if tree in self._here:
            return
        async with self._receiving:
            for packs in reversed(await self._missing(tree)):
                # A git for each would make a worker pay for every snapshot that others were sent.
                if small := [name for name, size in packs.items() if size < _UNPACKED]:
                    pack = _as_one(await _bodies(self._store, self._session, small))
                    await offload(self._into, "unpack-objects", "-q", feed=pack)
                for name in packs.keys() - small:
                    (pack,) = await _bodies(self._store, self._session, [name])
                    await offload(self._into, "index-pack", "--stdin", feed=pack)
                self._here.update(packs)

    async def _missing(self, tree: str | None) -> list[dict[str, int]]:
        """The sizes of the packs that a tree needs here, in batches, with the newest first."""
        batches: list[dict[str, int]] = []
        while tree and tree not in self._here:
            if not (chain := await self._store.read(_CHAIN, self._session, tree)):
                raise _lacks(tree, self._session)
            batches.append(packs := {})
            for name, basis, size in chain:
                if name in self._here:
                    break
                packs[name], tree = size, basis
        return batches


async def read_terms(store: Store, session: str, name: str, kind: type[T]) -> T:
    (body,) = await _bodies(store, session, [name])
    return msgspec.json.decode(body, type=kind)


async def _bodies(store: Store, session: str, names: Sequence[str]) -> list[bytes]:
    if len(rows := await store.read(_GET, session, names)) < len(names):
        raise _lacks(names[0], session)
    return [body for (body,) in rows]


def _lacks(name: str, session: str) -> WorkspaceError:
    return WorkspaceError(f"The database lacks {name}, which session {session} sent.")


def _as_one(packs: Sequence[bytes]) -> bytes:
    """A pack is 8 bytes of format, 4 that count its objects, the objects, and a SHA-1 of all."""
    objects = sum(int.from_bytes(pack[8:12]) for pack in packs)
    whole = b"".join([packs[0][:8], objects.to_bytes(4), *(pack[12:-20] for pack in packs)])
    return whole + sha1(whole, usedforsecurity=False).digest()
