"""JSON Lines to and from an external program."""

import asyncio
import signal
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

import msgspec

from depute.core.errors import DeputeError
from depute.core.labels import duration_label
from depute.core.text import one_line
from depute.runtimes.external.relay import Relay
from depute.workspace.programs.process import GRACE, LINE_LIMIT, Process

QUIET = 60.0  # seconds of silence before the user is told
FIRST_EVENT = 120.0  # seconds that it may take to say anything at all
STDERR_KEPT = 4000

Message = dict[str, Any]
T = TypeVar("T")


class Failed(DeputeError):
    """The program did not finish its task. The message follows its name."""


class Channel:
    def __init__(self, process: Process, relay: Relay) -> None:
        self._process, self._relay = process, relay
        self._stderr = b""
        self._stray = ""  # the last line that was not an event
        self._heard = time.monotonic()
        self._has_spoken = False
        self._draining = asyncio.create_task(self._drain())

    def send(self, data: bytes, last: bool = False) -> None:
        self._process.stdin.write(data)
        if last:
            self._process.stdin.close()

    async def receive(self) -> Message:
        """Raises Failed when its output ends."""
        while line := await self._line():
            self._heard = time.monotonic()
            try:
                message = _decode(line)
            except (ValueError, RecursionError):
                if text := line[:1000].decode(errors="replace").strip():
                    self._stray = text
                    self._relay.skip("not JSON")
            else:
                self._has_spoken = True
                return message
        raise await self._failure()

    async def while_alive(self, work: Awaitable[T]) -> T:
        """Raises Failed if it ends first, so that nobody is asked a dead program's question."""
        working, ending = asyncio.ensure_future(work), asyncio.create_task(self._process.wait())
        try:
            await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise await self._failure()
            return working.result()
        finally:
            working.cancel()
            ending.cancel()
            await asyncio.wait([working])

    async def wait(self, seconds: float) -> None:
        """Give a program that has answered time to save its conversation and exit."""
        self._process.stdin.close()
        try:
            async with asyncio.timeout(seconds):
                await self._process.wait()
        except TimeoutError:
            return

    @property
    def last_words(self) -> str:
        lines = self._relay.clean(self._stderr.decode(errors="replace")).splitlines()
        stderr = " ".join(" ".join(x for x in lines if not x.startswith("WARNING")).split())
        said = " ".join(filter(None, (self._relay.problem, stderr[-400:] or self._stray)))
        return said and f"It said: {one_line(self._relay.clean(said), 900)}"

    @property
    def silence(self) -> str:
        return duration_label(time.monotonic() - self._heard)

    def close(self) -> None:
        self._draining.cancel()

    async def _line(self) -> bytes:
        told = False
        while True:
            try:
                async with asyncio.timeout(QUIET):
                    return await self._process.stdout.readline()
            except ValueError:
                raise Failed(f"wrote a line of over {LINE_LIMIT >> 20} MiB.") from None
            except TimeoutError:
                if self._process.returncode is not None:  # something that it left holds the pipe
                    return b""
                if not self._has_spoken and time.monotonic() - self._heard >= FIRST_EVENT:
                    hung = f"sent no event for {self.silence} after it started, and was stopped."
                    raise Failed(f"{hung} {self.last_words}".strip()) from None
                if not told:
                    self._relay.notice(f"No word from its program for {self.silence}.")
                told = True

    async def _failure(self) -> Failed:
        return Failed(f"{await self._ending()} before it answered. {self.last_words}".strip())

    async def _ending(self) -> str:
        await self.wait(GRACE * 5)
        await asyncio.wait([self._draining], timeout=GRACE)
        if (code := self._process.returncode) is None:
            return "closed its output"
        number = -code if code < 0 else code - 128  # the sandbox passes a signal on as shells do
        if number in set(signal.Signals):
            return f"was killed by {signal.Signals(number).name}"
        return f"exited with status {code}"

    async def _drain(self) -> None:
        while chunk := await self._process.stderr.read(1 << 16):
            self._stderr = (self._stderr + chunk)[-STDERR_KEPT:]


def _decode(line: bytes) -> Message:
    try:
        return msgspec.json.decode(line, type=Message)
    except ValueError:
        from depute.core import lenient_json

        return msgspec.json.decode(lenient_json.mend(line), type=Message)
