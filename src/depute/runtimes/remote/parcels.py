"""Files and terms on their way between machines. Each is stored once, and fetched once by each.

A tree travels as a git pack of the objects that an earlier tree, its basis, lacks.
"""

import asyncio
from collections.abc import Callable
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from depute.core.errors import WorkspaceError
from depute.journal.store import Store
from depute.workspace.threads import offload
from depute.workspace.versions.git import Git

T = TypeVar("T")

MAX_PACK = 512 << 20
_UNPACKED = 1 << 20  # a smaller pack becomes loose objects, since many packs slow git down
_PUT = "INSERT INTO parcels VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_GET = "SELECT body FROM parcels WHERE session = ? AND name = ?"
_BASIS = "SELECT basis FROM parcels WHERE session = ? AND name = ?"


class Parcels:
    def __init__(
        self, store: Store, session: str, git: Git, into: Callable[..., bytes] | None = None
    ) -> None:
        """`into` runs git in the repository that takes what arrives."""
        self._store, self._session, self._git = store, session, git
        self._into = into or git.run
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
            chain: list[str] = []
            wanted: str | None = tree
            while wanted and wanted not in self._here:
                chain.append(wanted)
                wanted = await _field(self._store, _BASIS, self._session, wanted)
            for name in reversed(chain):
                pack = await _field(self._store, _GET, self._session, name)
                small = len(pack) < _UNPACKED
                command = ("unpack-objects", "-q") if small else ("index-pack", "--stdin")
                await offload(self._into, *command, feed=pack)
                self._here.add(name)


async def read_terms(store: Store, session: str, name: str, kind: type[T]) -> T:
    return msgspec.json.decode(await _field(store, _GET, session, name), type=kind)


async def _field(store: Store, sql: str, session: str, name: str) -> Any:
    if not (rows := await store.read(sql, session, name)):
        raise WorkspaceError(f"The database lacks {name}, which session {session} sent.")
    return rows[0][0]
