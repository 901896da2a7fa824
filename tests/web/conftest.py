import pytest
from support.console import start_server


@pytest.fixture
async def server(model, project):
    async with start_server(project) as server:
        yield server
