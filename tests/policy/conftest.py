import pytest

from depute.core.agent import AgentSpec
from depute.core.grant import Layer
from depute.core.tool import Intent, Place
from depute.policy.grants import child_grant, root_grant
from depute.policy.judge import Policy


class Gate:
    """A policy and one agent's grant, with a short way to ask about each kind of call."""

    def __init__(self, root, mode="ask", allow=(), deny=(), sandbox=True, networked=False, **agent):
        self.root = root
        self.policy = Policy(
            mode,
            allow,
            root=root,
            user_home="/home/u",
            sandboxed=lambda: sandbox,
            networked=networked,
        )
        self.grant = root_grant([Layer("the settings", deny=tuple(deny))], None, None)
        if agent:
            self.grant = child_grant(self.grant, AgentSpec("child", **agent))
        self.view = self.policy.view(self.grant)

    def call(self, tool, kind, untrusted=False, **fields):
        return self.policy.judge(self.grant, Intent(tool, kind, **fields), untrusted)

    def file(self, tool, name, spelled=None, inside=None):
        outside = name.startswith("/")
        real = name if outside else f"{self.root}/{name}"
        place = Place(real, name, not outside if inside is None else inside, spelled)
        kind = "read" if tool in ("Read", "Grep", "Glob") else "edit"
        return self.call(tool, kind, places=(place,))

    def run(self, command, **fields):
        return self.call("Bash", "command", command=command, **fields)

    def fetch(self, url, **fields):
        return self.call("WebFetch", "fetch", url=url, **fields)


@pytest.fixture
def gate(project):
    return lambda *args, root=str(project), **options: Gate(root, *args, **options)
