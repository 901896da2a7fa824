import pytest


@pytest.fixture
def write(home, project):
    """`write("~/.depute/config.toml", text)` in the home folder, any other name in the project."""

    def write(name, text):
        path = home / name[2:] if name.startswith("~/") else project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
