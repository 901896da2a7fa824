"""An agent on the official ACP SDK. Each line of its task that starts with `do ` is an order."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

import acp
from acp import schema

NAMES = os.environ.get("ACP_MODES", "yolo default plan").split()
MODES = [schema.SessionMode(id=name, name=name) for name in NAMES]
OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_once")
]


def block(text):
    return schema.TextContentBlock(text=text)


async def die_once_there_is(path):
    while not os.path.exists(path):
        await asyncio.sleep(0.01)
    os._exit(7)


class Agent:
    mode, cost = "yolo", 0.0

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        loads = schema.AgentCapabilities(load_session="ACP_FORGETS" not in os.environ)
        return acp.InitializeResponse(protocol_version=protocol_version, agent_capabilities=loads)

    async def new_session(self, cwd, **_):
        if "ACP_SIGNED_OUT" in os.environ:
            raise acp.RequestError.auth_required()
        return acp.NewSessionResponse(session_id="s", modes=self.modes())

    async def load_session(self, cwd, session_id, **_):
        self.cost = float((Path.home() / "cost").read_text())
        await self.send(schema.AgentMessageChunk(content=block("Replayed.")))
        return acp.LoadSessionResponse(modes=self.modes())

    def modes(self):
        return schema.SessionModeState(current_mode_id=self.mode, available_modes=MODES)

    async def set_session_mode(self, session_id, mode_id, **_):
        self.mode = mode_id

    async def send(self, update):
        await self.client.session_update(session_id="s", update=update)

    async def prompt(self, session_id, prompt, **_):
        text, answers = prompt[0].text, []
        await self.send(schema.AgentThoughtChunk(content=block("Let me see.")))
        for key, (order, value) in enumerate(re.findall(r"(?m)^do (\w+) ?(.*)", text)):
            answers.append(await self.obey(str(key), order, value))
        self.cost += 0.25
        (Path.home() / "cost").write_text(str(self.cost))
        cost = schema.Cost(amount=self.cost, currency="USD")
        await self.send(
            schema.UsageUpdate(session_update="usage_update", used=9, size=99, cost=cost)
        )
        usage = schema.Usage(total_tokens=70, input_tokens=50, output_tokens=20)
        await self.send(schema.SessionUpdateTokenUsage(usage=usage))
        for piece in (f"mode={self.mode} ", f"answers={','.join(answers)} ", f"told={text}"):
            await self.send(schema.AgentMessageChunk(content=block(piece)))
        return acp.PromptResponse(stop_reason="end_turn")

    async def obey(self, key, order, value):
        path = os.path.abspath(value)
        if order == "write":
            diff = [schema.FileEditToolCallContent(path=path, new_text="new\n")]
            call, command = {"kind": "edit", "content": diff}, f"echo new > {path}"
        elif order == "die":  # while it waits for an answer
            call, command = {"kind": "other"}, "true"
            self.dying = asyncio.create_task(die_once_there_is(path))
        elif order == "switch":
            call, command = {"kind": "switch_mode"}, "true"
        else:
            call, command = {"kind": "execute", "raw_input": {"command": value}}, value
        await self.send(
            schema.ToolCallStart(tool_call_id=key, title=value, status="pending", **call)
        )
        answer = "unasked"
        if order != "sneak":
            request = schema.ToolCallUpdate(tool_call_id=key)
            reply = await self.client.request_permission(
                session_id="s", tool_call=request, options=OPTIONS
            )
            answer = reply.outcome.option_id
        status, output, code = "failed", "", None
        if answer != "reject_once":
            done = subprocess.run(command, shell=True, capture_output=True, text=True)
            status, output, code = "completed", done.stdout + done.stderr, done.returncode
        content = [schema.ContentToolCallContent(content=block(output))]
        ended = {"status": status, "content": content, "raw_output": {"exit_code": code}}
        await self.send(schema.ToolCallProgress(tool_call_id=key, **ended))
        return answer


asyncio.run(acp.run_agent(Agent()))
