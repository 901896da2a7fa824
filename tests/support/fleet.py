"""Real `depute worker` processes, each with a home of its own."""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from depute.core import events as ev
from depute.journal.postgres import PostgresStore
from depute.journal.shared import SharedJournal


class Worker:
    def __init__(self, name, home, process, pid):
        self.name, self.home, self.process, self.pid = name, home, process, pid

    @property
    def log(self):
        return (self.home / "log").read_text()

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


class Fleet:
    """Its workers find an empty folder where each of the `hidden` ones is."""

    def __init__(self, folder, hidden=()):
        self._folder, self._hidden = folder, hidden
        self.workers = []

    async def start(self, name, *options, settings="", env=None):
        (home := self._folder / name).mkdir()
        queue = os.environ["TEST_QUEUE"]
        (home / "config.toml").write_text(f'{settings}\n[remote]\nqueue = "{queue}"\n')
        command = [sys.executable, "-m", "depute", "worker", "--name", name, *options]
        command = ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", *command]
        if self._hidden and shutil.which("bwrap"):
            masks = [word for folder in self._hidden for word in ("--tmpfs", str(folder))]
            command = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", *masks, *command]
        variables = os.environ | {"HOME": str(home), "DEPUTE_HOME": str(home)} | (env or {})
        with open(home / "log", "wb") as log:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=home, env=variables, stdout=log, stderr=log
            )
        self.workers.append(worker := Worker(name, home, process, process.pid))
        await until(lambda: "takes up to" in worker.log or process.returncode is not None)
        assert process.returncode is None, worker.log
        worker.pid = int(Path(home, "pid").read_text())
        return worker

    async def aclose(self):
        for worker in self.workers:
            if worker.process.returncode is None:
                worker.signal(signal.SIGKILL)
            await worker.process.wait()


async def until(condition, seconds=90):
    async with asyncio.timeout(seconds):
        while not (found := condition()):
            await asyncio.sleep(0.02)
    return found


async def stored(session=None):
    """Every event of a session, by default the latest."""
    journal = SharedJournal(PostgresStore(os.environ["DEPUTE_DATABASE_URL"]))
    try:
        return await journal.events(session or (await journal.sessions())[0].id, below=True)
    finally:
        await journal.aclose()


def said(events, kind):
    """The notes of one kind that callers and workers exchanged."""
    return [e for e in events if isinstance(e, ev.Relayed) and e.note["kind"] == kind]


def join(monkeypatch, home, stack, database):
    """Point this process, and those it starts, at a database and at a queue of their own."""
    monkeypatch.setenv("DEPUTE_DATABASE_URL", database.emptied()["DEPUTE_DATABASE_URL"])
    monkeypatch.setenv("TEMPORAL_ADDRESS", stack.env["TEMPORAL_ADDRESS"])
    monkeypatch.setenv("TEST_QUEUE", queue := f"test-{os.urandom(6).hex()}")
    with (home / ".depute/config.toml").open("a") as file:
        file.write(f'[remote]\nqueue = "{queue}"\n')
