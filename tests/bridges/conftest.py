import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters


@pytest.fixture
def served(project, model):
    """`async with served(*flags, **client_options)` is the official client of a real server."""

    @asynccontextmanager
    async def connect(*flags, **options):
        command = StdioServerParameters(
            command=sys.executable,
            args=["-m", "depute", "mcp", *flags],
            cwd=project,
            env=dict(os.environ),
        )
        async with Client(command, **options) as client:
            yield client

    return connect
