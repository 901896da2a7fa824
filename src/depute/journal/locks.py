"""Named locks between processes. The system drops one when its process dies."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def hold(path: str, patience: float) -> AsyncIterator[bool]:
    """Take the lock at `path` for the block. Gives False if another kept it for `patience`."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + patience
    while (descriptor := _take(path)) is None:
        if loop.time() > deadline:
            yield False
            return
        await asyncio.sleep(0.01)
    try:
        yield True
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(descriptor)


def is_held(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _take(path: str) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed this file between our opening and locking it.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
    os.close(descriptor)
    return None
