"""File contents that a session keeps, laid out as git's loose objects so that git can use them.

A content is named `MODE:ID`, with git's mode and object id. One that is too large to keep gets a
stamp instead, which only tells whether the file has changed since.
"""

import errno
import hashlib
import os
import stat
import threading
import zlib

FILE, PROGRAM, LINK = "100644", "100755", "120000"
STAMP = "stamp:"
LARGEST = 64 << 20


def object_id(name: str) -> str:
    return name.partition(":")[2]


def look(path: str) -> os.stat_result | None:
    """The status of a file or link. None for a folder, a device, or nothing."""
    try:
        status = os.lstat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
            return None
        raise
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None


def stamp(status: os.stat_result) -> str:
    return f"{STAMP}{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


class Contents:
    def __init__(self, store: str) -> None:
        self.store = store
        self.git_dir = os.path.join(store, "contents.git")

    def keep(self, path: str, *, store: bool = True, largest: float = LARGEST) -> str | None:
        """Name what is at a real path now, and store it. None if no file or link is there."""
        if not (status := look(path)):
            return None
        if stat.S_ISLNK(status.st_mode):
            try:
                mode, data = LINK, os.fsencode(os.readlink(path))
            except OSError:
                return self.keep(path, store=store, largest=largest)  # it has just been replaced
        elif status.st_size > largest:
            return stamp(status)
        else:
            mode = PROGRAM if status.st_mode & stat.S_IXUSR else FILE
            try:
                # A command may have put a link or a pipe there since `look`.
                with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    data = file.read() or b""
            except OSError:
                return stamp(status) if os.path.lexists(path) else None
        return f"{mode}:{self.put(data, status.st_mode, store)}"

    def put(
        self, data: bytes, permissions: int = 0o666, store: bool = True, kind: bytes = b"blob"
    ) -> str:
        """The object takes the file's permissions, so that a private file comes back private."""
        blob = b"%b %d\0%b" % (kind, len(data), data)
        key = hashlib.sha1(blob, usedforsecurity=False).hexdigest()
        if store and not os.path.exists(path := self._path(key)):
            os.makedirs(self.store, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            draft = f"{os.path.dirname(path)}/tmp_obj_{os.getpid()}_{threading.get_ident()}"
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(os.open(draft, flags, permissions & 0o666 | 0o600), "wb") as file:
                file.write(zlib.compress(blob, 1))
            os.replace(draft, path)
        return key

    def has(self, name: str) -> bool:
        return not name.startswith(STAMP) and os.path.exists(self._path(object_id(name)))

    def read(self, name: str) -> tuple[bytes, int]:
        """A stored content and its permissions."""
        with open(self._path(object_id(name)), "rb") as file:
            permissions = os.fstat(file.fileno()).st_mode & 0o666 | 0o600
            return zlib.decompress(file.read()).partition(b"\0")[2], permissions

    def _path(self, key: str) -> str:
        return f"{self.git_dir}/objects/{key[:2]}/{key[2:]}"
