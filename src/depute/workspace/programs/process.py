"""The one way to start a child program.

It has no terminal, all that it starts ends with it, and it ends with depute, even on `kill -9`.

    async with await spawn(argv, cwd=folder, env=env, stdin=PIPE) as process:
        process.stdin.write(request)
        async for line in process.stdout: ...

    done = await run(argv, cwd=folder, env=env, input=data, timeout=60)
"""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Self

from msgspec import Struct

from depute.core.files import AnyPath, below
from depute.core.inheritance import VARIABLE, bequest
from depute.workspace.programs import reaper

__all__ = [
    "DEVNULL",
    "PIPE",
    "STDOUT",
    "Finished",
    "Process",
    "if_killed",
    "installed",
    "run",
    "spawn",
    "without",
]

GRACE = 0.4  # seconds between asking a program to end and killing it
LINE_LIMIT = 64 << 20  # the longest line that `readline` returns


class _Watchdog:
    """One small process that outlives this one just long enough to kill its children."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._duties: list[str] = []

    def ensure(self) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", reaper.__file__],
                    stdin=PIPE,
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    bufsize=0,
                    cwd="/",
                    start_new_session=True,
                )
                for duty in self._duties:
                    self._send(f"+{duty}")

    def watch(self, duty: str) -> None:
        with self._lock:
            self._duties.append(duty)
            self._send(f"+{duty}")

    def forget(self, duty: str) -> None:
        with self._lock:
            self._duties.remove(duty)
            self._send(f"-{duty}")

    def _send(self, line: str) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # the next `ensure` replaces it
            self._process.stdin.write(f"{line}\n".encode())


_watchdog = _Watchdog()


@contextmanager
def if_killed(script: str, *arguments: str) -> Iterator[None]:
    """Should depute be killed meanwhile, run this Python script once its children have ended."""
    argv = (sys.executable, "-I", "-S", script, *arguments)
    duty = "x" + os.fsencode("\0".join(argv)).hex()
    _watchdog.ensure()
    _watchdog.watch(duty)
    try:
        yield
    finally:
        _watchdog.forget(duty)


class Process:
    """A running program. Each stream exists only if it was given as PIPE.

    Unlike asyncio's, `wait` returns when the program exits, whoever else holds its pipes.
    """

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self, child: "subprocess.Popen[bytes]") -> None:
        self.pid = child.pid
        self.returncode: int | None = None  # negative: the signal that ended it
        self._child = child
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._pipes: list[asyncio.BaseTransport] = []
        threading.Thread(target=self._reap, daemon=True).start()

    async def wait(self) -> int:
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    async def stop(self) -> None:
        """End it and all that it started, within a second, and close its pipes."""
        try:
            self._signal(signal.SIGTERM)
            for _ in range(2):
                with suppress(TimeoutError):
                    async with asyncio.timeout(GRACE):
                        await self._exited.wait()
                self.kill()
        finally:
            self.kill()
            for pipe in self._pipes:
                pipe.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def _signal(self, number: int) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _reap(self) -> None:
        code = self._child.wait()
        reaper.kill_sessions({self.pid})
        _watchdog.forget(str(self.pid))
        self.returncode = code
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._exited.set)

    async def _connect(self) -> None:
        if pipe := self._child.stdout:
            self.stdout = await self._reader(pipe)
        if pipe := self._child.stderr:
            self.stderr = await self._reader(pipe)
        if pipe := self._child.stdin:
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
            transport, _ = await self._loop.connect_write_pipe(lambda: protocol, pipe)
            self._pipes.append(transport)
            self.stdin = asyncio.StreamWriter(transport, protocol, None, self._loop)

    async def _reader(self, pipe: IO[bytes]) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(LINE_LIMIT)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await self._loop.connect_read_pipe(lambda: protocol, pipe)
        self._pipes.append(transport)
        return reader


async def spawn(
    argv: Sequence[str],
    *,
    cwd: AnyPath | None = None,
    env: Mapping[str, str],
    stdin: int | IO[bytes] = DEVNULL,
    stdout: int | IO[bytes] = PIPE,
    stderr: int | IO[bytes] = PIPE,
    pass_fds: Sequence[int] = (),
) -> Process:
    """Start a program, found on the PATH of `env`. Raises OSError if it cannot start."""
    if terms := bequest.get():
        env = {**env, VARIABLE: terms()}
    _watchdog.ensure()
    child = subprocess.Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        bufsize=0,
        start_new_session=True,
    )
    _watchdog.watch(str(child.pid))
    process = Process(child)
    try:
        await process._connect()
    except BaseException:
        await process.stop()
        raise
    return process


class Finished(Struct, frozen=True):
    returncode: int
    stdout: bytes
    stderr: bytes


async def run(
    argv: Sequence[str],
    *,
    cwd: AnyPath | None = None,
    env: Mapping[str, str],
    input: bytes | None = None,
    timeout: float | None = None,
    limit: int | None = None,
) -> Finished:
    """Run a program to its end, keeping `limit` bytes of each stream. Raises TimeoutError."""

    async def collect(stream: asyncio.StreamReader) -> bytes:
        kept = bytearray()
        while chunk := await stream.read(1 << 20):
            kept += chunk if limit is None else chunk[: limit - len(kept)]
        return bytes(kept)

    process = await spawn(argv, cwd=cwd, env=env, stdin=DEVNULL if input is None else PIPE)
    streams = asyncio.gather(collect(process.stdout), collect(process.stderr))
    async with process, asyncio.timeout(timeout):
        if input is not None:
            process.stdin.write(input)
            process.stdin.close()
        code = await process.wait()
        await asyncio.wait([streams], timeout=GRACE)  # a daemon that it left may hold the pipes
    return Finished(code, *await streams)


def installed(program: str, env: Mapping[str, str], workspace: AnyPath) -> str | None:
    """Where a program that depute itself runs is, passing over a project's folders on the PATH.

    A sandboxed command can write those, and what it put there would run outside the sandbox.
    """
    own = os.path.realpath(workspace)
    for folder in env.get("PATH", os.defpath).split(":"):
        found = folder.startswith("/") and shutil.which(program, path=folder)
        if not found or "/node_modules/" in found or os.path.exists(f"{folder}/../pyvenv.cfg"):
            continue
        places = folder, os.path.realpath(folder), os.path.realpath(found)
        # The sandbox refuses a workspace at /, which holds every program.
        if own == "/" or not any(below(own, place) for place in places):
            return found
    return None


def without(env: Mapping[str, str], hidden: Collection[str]) -> dict[str, str]:
    """`env` less the hidden variables, and less any other that holds one of their values."""
    secrets = [value for name in hidden if len(value := env.get(name, "")) >= 12]
    return {
        name: value
        for name, value in env.items()
        if name not in hidden and not any(secret in value for secret in secrets)
    }
