"""`local/…`: a GGUF model on an embedded llama.cpp server that ends with depute."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from depute.core.config import ModelFacts
from depute.core.errors import ModelUnavailable, UsageError
from depute.core.extras import missing_extra
from depute.core.text import one_line
from depute.models.client import HttpModel
from depute.models.gate import Prefix
from depute.models.prices import Listing
from depute.models.providers import Endpoint, number
from depute.models.repetition import WatchedThread

WINDOW = 32_768  # more costs gigabytes of memory
TEMPERATURE = 0.2  # low, for well-formed calls; at 0 small models repeat themselves
STALL_SECONDS = 1800.0  # a processor reads a long prompt slowly
KEYS = "ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY"
ALTERNATIVES = f"Set {KEYS}, or pass --model local/FILE.gguf or --model ollama/NAME."


class _Status(msgspec.Struct):
    """A line from `local_server`."""

    progress: str | None = None
    error: str | None = None
    url: str | None = None
    window: int = 0


class LocalServer:
    def __init__(
        self,
        source: str,
        path: Path,
        facts: ModelFacts,
        env: Mapping[str, str],
        home: Path,
        notify: Callable[[str], None],
    ) -> None:
        if problem := missing_extra("local", "A local model"):
            raise UsageError(f"{problem} For a hosted one, set {KEYS}.")
        is_file = path.is_file()
        slashes = source.count("/")
        in_hub = slashes >= (2 if source.endswith(".gguf") else 1) and source[0] not in "./~"
        if not (is_file or in_hub):
            raise UsageError(
                f"No model file is at {path}. Write local/FILE.gguf or local/OWNER/REPOSITORY."
            )
        self._source, self._env, self._notify = source, env, notify
        self._log = home / "logs" / "local-model.log"
        self._order = {
            "path": str(path) if is_file else None,
            "source": source,
            "window": facts.context_window or WINDOW,
            "temperature": number("DEPUTE_LOCAL_TEMPERATURE", env, TEMPERATURE),
            "key": os.urandom(24).hex(),
            "cache": None if "HOME" in env or "HF_HOME" in env else str(home / "models"),
        }
        self._process: asyncio.subprocess.Process | None = None
        self._starting: asyncio.Task[tuple[Endpoint, int]] | None = None

    async def start(self) -> tuple[Endpoint, int]:
        """Where it listens, and its window. One waiter's cancellation does not stop the start."""
        if self._starting is None or (self._starting.done() and self._starting.exception()):
            self._starting = asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    async def aclose(self) -> None:
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _start(self) -> tuple[Endpoint, int]:
        self._notify(f"Using local/{self._source}, which is far weaker than a hosted model.")
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("wb") as log:
            process = self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", str(Path(__file__).with_name("local_server.py"))),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env={k: v for k, v in self._env.items() if not k.endswith("_API_KEY")},
                start_new_session=True,  # Ctrl-C stops a reply, and the model stays loaded
            )
        assert process.stdin and process.stdout
        process.stdin.write(msgspec.json.encode(self._order) + b"\n")
        problem = f"llama.cpp could not load it; see {self._log}."
        async for line in process.stdout:
            status = msgspec.json.decode(line, type=_Status)
            if status.url:
                endpoint = Endpoint(
                    provider="local",
                    api="chat",
                    url=f"{status.url}/v1",
                    key=str(self._order["key"]),
                    stall=STALL_SECONDS,
                    slots=1,
                )
                return endpoint, status.window
            if status.progress:
                self._notify(status.progress)
            problem = status.error or problem
        await process.communicate()
        raise ModelUnavailable(f"local/{self._source}: {one_line(problem, 400)} {ALTERNATIVES}")


class LocalModel(HttpModel):
    def __init__(
        self,
        name: str,
        effort: str | None,
        server: LocalServer,
        facts: ModelFacts,
        home: Path,
        notify: Callable[[str], None],
    ) -> None:
        unstarted = Endpoint(provider="local", api="chat", url="http://127.0.0.1/v1")
        # The server has the last word on the window, and loads no vision projector.
        facts = msgspec.structs.replace(facts, context_window=None, images=False)
        super().__init__(name, effort, unstarted, facts, home, notify)
        self._server = server

    def _thread(self, prefix: Prefix) -> WatchedThread:
        return WatchedThread(self, prefix)

    async def _look_up(self) -> Listing:
        self.endpoint, window = await self._server.start()
        return Listing(window)
