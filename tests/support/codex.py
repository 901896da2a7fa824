"""The real Codex CLI, set up to talk to a scripted Responses server on loopback and nothing else.

from support.codex import codex, run_command

async def test_it(codex):
    codex.play(run_command("ls"), "Done.")   # one reply for each request; the last repeats
    ... start `codex.program`, which is on the PATH and reads `codex.home / "config.toml"` ...
    assert "ls" in codex.text(1)
"""

import json
import os
from pathlib import Path

import pytest
from support.provider import Provider, responses_events, stream

TOOLS = Path(__file__).parents[2] / ".tools/node_modules/.bin"
KEY = "sk-codex-own-0123456789"
CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
api_key_model_discovery = false
daemon_auto_start = false
shell_snapshot = false
unbounded_connection_retries = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_CODEX_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


def tool_call(name, **arguments):
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}


def run_command(command):
    return tool_call("exec_command", cmd=command, login=False)


class Codex(Provider):
    """Each reply uses 100 input tokens, 60 of them cached, and 20 output tokens."""

    def play(self, *replies):
        """A reply is text, an output item such as a `tool_call`, or an aiohttp handler."""
        *self.plan, self.otherwise = map(self._handler, replies)

    def text(self, request):
        return json.dumps(self.bodies[request]["input"], ensure_ascii=False)

    def results(self, request=-1):
        """What its tools had returned by then."""
        items = self.bodies[request]["input"]
        return [item["output"] for item in items if item.get("type", "").endswith("call_output")]

    def _handler(self, reply):
        async def answer(request):
            if isinstance(reply, str):
                return stream(list(responses_events(reply, (), "", False))[-2:])
            *_, completed = responses_events("", (), "", False)
            item = reply | {"call_id": f"call_{len(self.raw)}"}
            return stream([{"type": "response.output_item.done", "item": item}, completed])

        return reply if callable(reply) else answer


@pytest.fixture
async def codex(home, monkeypatch, need):
    monkeypatch.setenv("PATH", f"{TOOLS}:{os.environ['PATH']}")
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    async with Codex() as server:
        server.program = need("codex", ".ci/npm-tools")
        server.home = home / ".codex"
        server.home.mkdir()
        (server.home / "config.toml").write_text(CONFIG.format(url=server.url))
        monkeypatch.setenv("CODEX_HOME", str(server.home))
        monkeypatch.setenv("SCRIPTED_CODEX_KEY", KEY)
        yield server
