import json
import os

import pytest

from depute.core.config import Config
from depute.core.errors import Denied, ToolError
from depute.core.grant import Grant, Layer
from depute.core.tool import Outcome
from depute.policy.judge import Policy
from depute.tools.files import file_tools
from depute.workspace.folder import Folder


class Agent:
    """Calls the file tools as the gate would, with the real policy and a user who says yes."""

    id = "run"
    sees_images = True

    def __init__(self, tools, policy, /, **limits):
        self.tools, self.policy = tools, policy
        self.grant = Grant((Layer("the test", **limits),))
        self.view = policy.view(self.grant)
        self.versions = {}

    async def permit(self, intent, preview=None):
        verdict = self.policy.judge(self.grant, intent)
        if verdict.action == "deny":
            raise Denied(verdict.reason)
        return verdict.permit

    def prepare(self, name, **arguments):
        tool = self.tools[name]
        return tool.prepare(tool.parse(json.dumps(arguments)), self)

    async def finish(self, action):
        outcome = await action.run(await self.permit(action.intent))
        outcome.text.encode()  # it must be valid text
        self.versions.update(outcome.versions or {})
        return outcome

    async def __call__(self, name, **arguments):
        try:
            return await self.finish(self.prepare(name, **arguments))
        except ToolError as error:
            return Outcome(str(error), is_error=True)

    def read(self, path, **more):
        return self("Read", file_path=path, **more)

    def write(self, path, content):
        return self("Write", file_path=path, content=content)

    def edit(self, path, old, new, **more):
        return self("Edit", file_path=path, old_string=old, new_string=new, **more)


@pytest.fixture
def folder(project, home):
    return Folder(
        project,
        config=Config(),
        env={"PATH": os.environ["PATH"]},
        home=home / ".depute",
        user_home=home,
        store=home / ".depute" / "sessions" / "one",
        hidden_variables=frozenset(),
    )


@pytest.fixture
def hire(folder, home):
    """`hire(**limits)` gives one more agent in the folder; `restarted`, one in a new process."""
    policy = Policy("edit", (), root=str(folder.root), user_home=str(home), sandboxed=lambda: True)
    shared = file_tools(folder)

    def hire(restarted=False, **limits):
        tools = file_tools(folder) if restarted else shared
        return Agent({tool.name: tool for tool in tools}, policy, **limits)

    return hire


@pytest.fixture
def agent(hire):
    return hire()


@pytest.fixture
def put(project):
    def put(name, content=""):
        (path := project / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return put
