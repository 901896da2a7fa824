"""The PostgreSQL and Temporal of scripts/stack, and databases of a test's own in them."""

import asyncio
import os
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/stack"


def sql(url, statement):
    """Its rows. It may be called with or without a running loop."""
    import asyncpg

    async def run():
        db = await asyncpg.connect(url, server_settings={"search_path": "depute"})
        try:
            return await db.fetch(statement)
        finally:
            await db.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


class Database:
    def __init__(self, url):
        self.url = url

    def emptied(self):
        sql(self.url, "DROP SCHEMA IF EXISTS depute CASCADE")
        return {"DEPUTE_DATABASE_URL": self.url}


class Stack:
    def __init__(self, **variables):
        self.variables = variables
        self.env = {}

    def do(self, *words):
        done = subprocess.run(
            [SCRIPT, *words], env=os.environ | self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0 or words == ("env",), done.stderr
        self.env |= dict(line.split()[1].split("=", 1) for line in done.stdout.splitlines())

    @contextmanager
    def database(self):
        server, name = self.env["DEPUTE_DATABASE_URL"], f"test_{os.urandom(6).hex()}"
        sql(server, f"CREATE DATABASE {name}")
        try:
            yield Database(f"{server.rpartition('/')[0]}/{name}")
        finally:
            sql(server, f"DROP DATABASE {name} WITH (FORCE)")


@cache
def _shared():
    (stack := Stack()).do("env")
    return stack


def running_stack():
    """The stack that the developer or CI started. Without it a test skips, and in CI it fails."""
    if "TEMPORAL_ADDRESS" not in (stack := _shared()).env:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs PostgreSQL and Temporal: scripts/stack start")
    return stack


@contextmanager
def new_stack():
    """Servers that may be restarted without harm to other tests."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [str(each.getsockname()[1]) for each in (a, b)]
    with tempfile.TemporaryDirectory(prefix="depute-stack-") as data:
        os.chmod(data, 0o711)  # under root, PostgreSQL runs as somebody else
        stack = Stack(STACK_DATA=data, STACK_POSTGRES_PORT=ports[0], STACK_TEMPORAL_PORT=ports[1])
        try:
            stack.do("start")
            yield stack
        finally:
            stack.do("kill")
