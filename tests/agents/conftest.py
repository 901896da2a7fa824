import subprocess
import sys

import pytest

from depute.sdk.agents.manager import AgentManager, load_catalogue
from depute.sdk.settings.levels import load_settings


@pytest.fixture
def write(project):
    """`write(path, text)` makes a file, by default in the project."""

    def make(name, text):
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return make


@pytest.fixture
def agent(write):
    """`agent(name, more)` makes a sound definition with `more` front matter."""

    def make(name, more="", folder=".depute/agents"):
        text = f"---\nname: {name}\ndescription: About {name}\n{more}\n---\nBe {name}.\n"
        return write(f"{folder}/{name}.md", text)

    return make


@pytest.fixture
def load(project):
    def run(trusted=False):
        from msgspec.structs import replace

        return load_catalogue(replace(load_settings(project), trusted=trusted))

    return run


@pytest.fixture
def manager(project):
    return AgentManager(project)


@pytest.fixture
def depute(project):
    def run(*arguments):
        command = [sys.executable, "-c", "from depute.cli.main import main; main()", *arguments]
        return subprocess.run(
            command, cwd=project, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    return run
