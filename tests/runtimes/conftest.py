import json
import os
import sys
from pathlib import Path

import pytest
from support.codex import codex  # noqa: F401

from depute.sdk.history.transcript import steps_of

SUPPORT = Path(__file__).parents[1] / "support"


@pytest.fixture(autouse=True)
def surroundings(need, model):
    """The sandbox, and a scripted default model in place of one that would be downloaded."""
    need("bwrap", "apt-get install bubblewrap")


@pytest.fixture
def define(home):
    """`define(runtime, field=…)` writes the user's agent `outsider`."""

    def write(runtime, **fields):
        (folder := home / ".depute/agents").mkdir(parents=True, exist_ok=True)
        fields = {"description": "Works elsewhere", "runtime": runtime, **fields}
        head = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
        (folder / "outsider.md").write_text(f'---\n{head}---\nYou are the "OUTSIDER" 🦆.')

    return write


@pytest.fixture
def cursor(home, monkeypatch, define):
    """`cursor(steps, …)` scripts the stand-in, launch by launch. It is installed as Cursor is."""
    program = home / ".local/share/cursor-agent/versions/1/cursor-agent"
    program.parent.mkdir(parents=True)
    source = (SUPPORT / "cursor_stand_in.py").read_text()
    program.write_text(f"#!{os.path.realpath(sys.executable)} -S\n{source}")
    program.chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/cursor-agent").symlink_to(program)
    python = os.path.dirname(os.path.realpath(sys.executable))
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{os.environ['PATH']}:{python}")
    define("cursor")
    return lambda *scripts: monkeypatch.setenv("STAND_IN", json.dumps(scripts))


@pytest.fixture
def transcript():
    async def read(session, report):
        await session.saved()
        return steps_of(await session._journal.events(report.id))

    return read
