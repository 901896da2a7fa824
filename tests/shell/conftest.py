import asyncio
import os
import subprocess
import sys

import msgspec
import pytest

from depute.core.config import Config
from depute.core.grant import Grant, Layer
from depute.core.tool import Permit
from depute.policy.paths import Roots
from depute.policy.view import PathView
from depute.tools.bash import shell_tools
from depute.workspace.folder import Folder


class Agent:
    """One run's use of the shell tools, past the gate."""

    def __init__(self, folder, name, view):
        self.folder, self.id, self.view = folder, name, view
        self.tools = {tool.name: tool for tool in shell_tools(folder)}
        self.accounted = []
        self.versions = {}

    def account(self, changes, command=None):
        self.accounted.append(([change.path for change in changes], command))

    async def call(self, name, arguments, read_only=False):
        tool = self.tools[name]
        action = tool.prepare(tool.parse(msgspec.json.encode(arguments).decode()), self)
        return await action.run(Permit(read_only=read_only))

    async def bash(self, command, read_only=False, **arguments):
        return await self.call("Bash", {"command": command, **arguments}, read_only)

    async def says(self, command, **arguments):
        outcome = await self.bash(command, **arguments)
        assert not outcome.is_error, outcome.text
        return outcome.text

    async def output(self, **arguments):
        return (await self.call("BashOutput", arguments)).text


@pytest.fixture
async def agent(project, home, need):
    """`agent(deny=…, folder=…, env=…, **settings)` makes a run, which ends with the test."""
    if sys.platform == "linux":
        need("bwrap", "apt install bubblewrap")
    made = []

    def make(deny=(), folder=None, env=None, root=project, **settings):
        folder = folder or Folder(
            root,
            config=msgspec.convert(settings, Config),
            env=os.environ | (env or {}),
            home=home / ".depute",
            user_home=home,
            store=home / ".depute/sessions/s",
            hidden_variables=frozenset({"MODEL_PASS"}),
        )
        view = PathView(Grant((Layer("test", deny=tuple(deny)),)), Roots(str(root), str(home)))
        made.append(Agent(folder, f"s.{len(made)}", view))
        return made[-1]

    yield make
    for one in made:
        await one.folder.release(one.id)


@pytest.fixture(params=["auto", "external"])
def kind(request):
    """With depute's sandbox, and without."""
    return {"kind": request.param}


@pytest.fixture
def write(project):
    def write(files, root=project):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    return write


@pytest.fixture
def git(project, home, need):
    need("git", "apt install git")
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=project, text=True)

    git("init", "-q")
    return git


@pytest.fixture
def sleeper():
    """A command that no other test runs, and a way to count its processes."""

    class Sleeper:
        command = f"sleep 600.{int.from_bytes(os.urandom(4))}"

        def count(self):
            lines = subprocess.check_output(["ps", "-axo", "args="], text=True).splitlines()
            return lines.count(self.command)

        async def reaches(self, count):
            async with asyncio.timeout(20):
                while self.count() != count:
                    await asyncio.sleep(0.02)

    return Sleeper()
