import os
import shutil

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home folder and no provider settings, for this process and those it starts."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith("DEPUTE_") or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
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
