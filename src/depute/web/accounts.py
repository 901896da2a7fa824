"""Who may use the server. Tokens are random and long, so a plain hash protects them."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from time import time
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from depute.core.errors import UsageError
from depute.core.files import write_atomic
from depute.core.text import one_line
from depute.sdk.settings.file import changing

Permission = Literal["view-agents", "manage-agents", "run", "admin"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)
OPERATOR = "operator"  # whoever started the server, and holds its sign-in link
LOGIN_SECONDS = 30 * 86_400
MAX_LOGINS = 20  # browsers for each user; the oldest is signed out


class User(Struct):
    name: str
    can: tuple[Permission, ...]
    token: str | None = None  # its hash; None once revoked
    logins: dict[str, float] = {}  # the hash of each browser's token, and when that expires
    custom_agents: bool = False

    def may(self, permission: Permission) -> bool:
        return permission in self.can or "admin" in self.can

    @property
    def active(self) -> bool:
        return self.token is not None or self.name == OPERATOR

    @property
    def scope(self) -> str | None:
        """Whose sessions this user sees. None: everyone's."""
        return None if self.may("admin") else self.name


class Accounts:
    """The file is looked at on each use, so that a change applies to a running server."""

    def __init__(self, home: Path) -> None:
        self._path = home / "server" / "users.json"
        self._stamp: object = ()
        self._users: dict[str, User] = {}
        self._link: str | None = None

    @property
    def users(self) -> dict[str, User]:
        try:
            info = os.stat(self._path)
            stamp: object = info.st_ino, info.st_mtime_ns, info.st_size
        except FileNotFoundError:
            stamp = None
        if stamp != self._stamp:
            self._users, self._stamp = self._read(), stamp
        return self._users

    def identify(self, token: str) -> User | None:
        digest, now = _hash(token), time()
        if digest == self._link:
            return self.users[OPERATOR]
        for user in self.users.values():
            if digest == user.token or user.logins.get(digest, 0) > now:
                return user
        return None

    def operator_token(self) -> str:
        """Never stored, so it lasts as long as this process."""
        self._link = _hash(token := _new_token())
        return token

    def add(self, name: str, can: Iterable[str]) -> str:
        """Gives the token. A revoked user can be added again, and has their old sessions."""
        if not re.fullmatch(r"\w[\w.@+-]{0,63}", name):
            raise UsageError("A user's name is 1 to 64 letters, digits and . @ + _ - marks.")
        wanted = {each.strip().lower() for each in can} - {""}
        if not wanted or (wanted - set(PERMISSIONS)):
            given = one_line(",".join(sorted(wanted)))
            raise UsageError(f"--can takes some of {','.join(PERMISSIONS)}, not {given!r}.")
        with self._changing() as users:
            if any(
                user.active and key.casefold() == name.casefold() for key, user in users.items()
            ):
                raise UsageError(f"The name {name} is taken. See `depute users list`.")
            token = _new_token()
            users[name] = User(name, tuple(p for p in PERMISSIONS if p in wanted), _hash(token))
        return token

    def revoke(self, name: str) -> None:
        """End the user's token, and sign out all their browsers."""
        with self._changing() as users:
            if name not in users:
                raise UsageError(f"There is no user {one_line(name)}. See `depute users list`.")
            users[name].token, users[name].logins = None, {}

    def sign_in(self, name: str) -> str:
        """A token for one browser, which then need not keep the user's own."""
        with self._changing() as users:
            if not users[name].active:
                raise UsageError(f"{name} has been revoked.")
            logins = [*users[name].logins.items()][1 - MAX_LOGINS :]
            token = _new_token()
            users[name].logins = dict(logins) | {_hash(token): time() + LOGIN_SECONDS}
        return token

    def sign_out(self, name: str, token: str) -> None:
        with self._changing() as users:
            users[name].logins.pop(_hash(token), None)

    def set_custom_agents(self, name: str, wanted: bool) -> User:
        with self._changing() as users:
            users[name].custom_agents = wanted
        return users[name]

    def _read(self) -> dict[str, User]:
        try:
            users = msgspec.json.decode(self._path.read_bytes(), type=list[User])
        except FileNotFoundError:
            users = []
        except (OSError, msgspec.DecodeError) as error:
            raise UsageError(f"Cannot read the users in {self._path}: {error}") from None
        return {user.name: user for user in (User(OPERATOR, ("admin",)), *users)}

    @contextmanager
    def _changing(self) -> Iterator[dict[str, User]]:
        with changing(self._path):
            yield (users := self._read())
            data = msgspec.json.format(msgspec.json.encode(list(users.values())))
            write_atomic(self._path, data, 0o600)
        self._stamp = ()


def _new_token() -> str:
    return f"dpt_{secrets.token_hex(24)}"


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()
