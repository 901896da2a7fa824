"""One command and what it has printed."""

import asyncio
import os
from contextlib import suppress

from depute.core.tasks import to_the_end
from depute.workspace.programs import process
from depute.workspace.sandbox.enclosure import Launch

KEPT = 1 << 20  # bytes of the start, and as many of the end
MAX_OUTPUT = 256 << 20  # a command that prints more is stopped


class Output:
    """The start and the end of a stream, in bounded memory."""

    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = KEPT - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[:-KEPT]

    def read(self, start: int = 0, end: int | None = None) -> str:
        """Both are positions in the whole stream, in bytes."""
        end = self.size if end is None else min(end, self.size)
        resumes = self.size - len(self._tail)
        data = self._head[start:end]
        if start < resumes and end > len(self._head) and resumes > len(self._head):
            data += f"\n[bytes {len(self._head)} to {resumes} were not kept]\n".encode()
        data += self._tail[max(start - resumes, 0) : max(end - resumes, 0)]
        return data.decode(errors="replace")


class Job:
    task: "asyncio.Task[None]"

    def __init__(self, command: str, timeout: float | None) -> None:
        self.command = command
        self.timeout = timeout
        self.output = Output()
        self.exit_code: int | None = None  # None unless it ended by itself
        self.timed_out = False
        self.hint = ""  # what the sandbox had to do with a failure
        self.started = asyncio.Event()
        self._over = asyncio.Event()

    @property
    def flooded(self) -> bool:
        return self.output.size > MAX_OUTPUT

    async def execute(self, launch: Launch) -> None:
        loop = asyncio.get_running_loop()
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        try:
            try:
                child = await process.spawn(
                    launch.argv, cwd=launch.cwd, env=launch.env, stdout=writer, stderr=writer
                )
            finally:
                os.close(writer)
            self.started.set()
            loop.add_reader(reader, self._take, reader)
            await self._attend(child)
            for _ in range(16):  # what a pipe can hold, though a daemon may keep filling it
                self._take(reader)
        finally:
            loop.remove_reader(reader)
            os.close(reader)

    async def stop(self) -> None:
        """End it, and wait until what it did is accounted for."""
        self._over.set()
        if not self.started.is_set():
            self.task.cancel()
        await to_the_end(asyncio.wait([self.task]))

    async def _attend(self, child: process.Process) -> None:
        async with child:
            waits = [asyncio.create_task(child.wait()), asyncio.create_task(self._over.wait())]
            try:
                done, _ = await asyncio.wait(
                    waits, timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED
                )
            finally:
                for wait in waits:
                    wait.cancel()
            self.timed_out = not done
            if (code := child.returncode) is not None:
                self.exit_code = code if code >= 0 else 128 - code

    def _take(self, reader: int) -> None:
        with suppress(BlockingIOError):
            self.output.add(chunk := os.read(reader, 1 << 16))
            if self.flooded:
                self._over.set()
            if not chunk:
                asyncio.get_running_loop().remove_reader(reader)
