from contextlib import aclosing

import pytest
from support.fleet import Fleet, join
from support.folders import commit
from support.stack import running_stack


@pytest.fixture(scope="module")
def stack():
    return running_stack()


@pytest.fixture(scope="module")
def database(stack):
    with stack.database() as database:
        yield database


@pytest.fixture
async def fleet(stack, database, model, home, project, tmp_path_factory, monkeypatch, need):
    """No worker yet, and a project in git that no worker will be able to see."""
    need("bwrap", "apt install bubblewrap")
    join(monkeypatch, home, stack, database)
    commit(project, "echo 'x = 1' >a.py; echo KEY=hidden >.env")
    async with aclosing(Fleet(tmp_path_factory.mktemp("workers"), (project, home))) as fleet:
        yield fleet
    for worker in fleet.workers:
        print(worker.log)
