import os
import shutil

import pytest
from hypothesis import settings
from support.scripted import ScriptedModel, finish, start_depute

import depute

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home folder and no provider settings, for this process and those it starts."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("DEPUTE_", "OTEL_")) or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DEPUTE_PARENT", "none")  # an agent may be running these tests
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("DEPUTE_HOME", str(folder / ".depute"))
    return folder


@pytest.fixture
def project(tmp_path):
    """An empty workspace."""
    (folder := tmp_path / "project").mkdir()
    return folder


@pytest.fixture(scope="session")
def need():
    """`need(program, install_line)` gives its path, or skips the test. In CI it fails."""

    def find(program, install):
        if not (path := shutil.which(program)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}: {install}")
        return path

    return find


@pytest.fixture
async def model(home, monkeypatch):
    """A scripted server, set as the default model: $1 and $5 for a million tokens in and out."""
    async with ScriptedModel() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        monkeypatch.setenv("DEPUTE_MODEL", "openai/scripted")
        (home / ".depute").mkdir(exist_ok=True)
        with (home / ".depute/config.toml").open("a") as file:
            file.write('[model_info."openai/scripted"]\ninput_usd = 1.0\noutput_usd = 5.0\n')
        yield server


@pytest.fixture
def session(project):
    """`session(**arguments)` is a Session in the project."""
    return lambda **arguments: depute.Session(project, **arguments)


@pytest.fixture
def cli(project):
    """`await cli("run", …)` runs the real command in the project."""

    async def run(*arguments, stdin=b""):
        return await finish(await start_depute(*arguments, cwd=project), stdin)

    return run
