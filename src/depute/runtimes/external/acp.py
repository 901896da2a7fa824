"""Any agent that speaks the Agent Client Protocol on its standard streams.

The few messages are written by hand: importing the protocol's SDK takes half a second.
"""

import os
from collections.abc import Sequence
from math import inf
from typing import Any

import msgspec
from msgspec.structs import replace

from depute.core.messages import Usage
from depute.engine.halt import Halt
from depute.runtimes.external import cursor
from depute.runtimes.external.acp_calls import Calls, text_of
from depute.runtimes.external.channel import Channel, Failed, Message
from depute.runtimes.external.program import Brief, Program, tokens, tolerating
from depute.runtimes.external.relay import Relay

PROTOCOL = 1
AUTH_REQUIRED = -32000
NO_SUCH_METHOD = -32601
_SIGN_INS = {
    "gemini": (
        *("GEMINI_API_KEY", "GOOGLE_API_KEY", "~/.gemini/oauth_creds.json"),
        *("~/.gemini/google_accounts.json", "~/.gemini/settings.json"),
    ),
    "opencode": ("~/.local/share/opencode/auth.json", "~/.config/opencode/opencode.json"),
    "cursor-agent": cursor.SIGN_IN,
}
# Modes as agents call them, the most fitting first.
_READING = ("read-only", "readonly", "plan", "ask")
_ASKING = ("default", "agent", "build", "code")
_UNUSED = (
    *("user_message_chunk", "available_commands_update", "current_mode_update"),
    *("config_option_update", "session_info_update"),
)


class Acp(Program):
    sign_in = "Sign in with that program, and list what it needs under `credentials`."
    contained = False
    exit_wait = 0.3  # it is a server, and some never end by themselves

    @property
    def title(self) -> str:
        return os.path.basename(self.words[0]) if self.words else "An ACP agent"

    @property
    def setting(self) -> str:
        access = "writable" if self.terms.writes else "read-only"
        return f"the workspace {access} and the network open; what it asks for passes the gate"

    def credentials(self) -> Sequence[str]:
        return [*super().credentials(), *_SIGN_INS.get(self.title, ())]

    async def talk(self, channel: Channel, relay: Relay, brief: Brief, cwd: str) -> None:
        client = _Client(channel, relay)
        hello = await client.ask(
            "initialize",
            protocolVersion=PROTOCOL,
            clientCapabilities={},
            clientInfo={"name": "depute", "version": "1"},
        )
        if (version := hello.get("protocolVersion")) != PROTOCOL:
            raise Failed(f"speaks version {version} of ACP, and depute speaks {PROTOCOL}.")
        place = {"cwd": cwd, "mcpServers": []}
        if relay.session and (hello.get("agentCapabilities") or {}).get("loadSession"):
            try:
                session = await client.ask("session/load", sessionId=relay.session, **place)
            except Refusal:
                relay.session = None
        else:
            relay.session = None
        text = brief.news if relay.session else brief.whole
        if not relay.session:
            session = await client.ask("session/new", **place)
            relay.opened(session.get("sessionId"))
        await self._configure(client, session)
        client.prompting = True
        prompt = [{"type": "text", "text": text}]
        done = await client.ask("session/prompt", sessionId=relay.session, prompt=prompt)
        if isinstance(usage := done.get("usage"), dict) and not relay.usage.tokens:
            relay.usage = replace(_usage(usage), usd=relay.usage.usd)
        if (reason := done.get("stopReason")) == "max_turn_requests":
            raise Halt("max_turns", f"{self.title} stopped at its own limit of turns.")
        if reason != "end_turn":
            raise Failed(f"stopped early ({reason}).")

    def usage_since(self, before: Usage, reported: Usage) -> Usage:
        """Cost is a running total, though an agent may start it afresh when it loads a session."""
        if reported.usd and before.usd and reported.usd >= before.usd:
            return replace(reported, usd=reported.usd - before.usd)
        return reported

    async def _configure(self, client: "_Client", session: Message) -> None:
        """Choose the mode, and the model if the definition names one."""
        relay, modes = client.relay, session.get("modes") or {}
        options = {each.get("category"): each for each in session.get("configOptions") or ()}

        async def choose(category: str, wanted: Sequence[str]) -> bool:
            option = options.get(category, {})
            groups = (each.get("options", [each]) for each in option.get("options", ()))
            offered = [choice.get("value") for group in groups for choice in group]
            if value := next((each for each in wanted if each in offered), None):
                setting = {"configId": option["id"], "value": value}
                await client.ask("session/set_config_option", sessionId=relay.session, **setting)
            return bool(value)

        wanted = _ASKING if self.terms.writes else _READING
        offered = [mode.get("id") for mode in modes.get("availableModes", ())]
        if not await choose("mode", wanted):
            mode = next((each for each in wanted if each in offered), None)
            if mode and mode != modes.get("currentModeId"):
                await client.ask("session/set_mode", sessionId=relay.session, modeId=mode)
            if not (mode or self.terms.writes or self.terms.fetches):
                raise Failed(
                    "has no read-only mode to keep it off the network, so it was not given the "
                    "task. Add WebFetch to the agent's tools, or use another runtime."
                )
        relay.model = options.get("model", {}).get("currentValue")
        if self.model and await choose("model", [self.model]):
            relay.model = self.model
        elif self.model:
            relay.notes.append(f"{self.title} does not offer {self.model}, and used its default.")


class Refusal(Failed):
    """The agent answered a request with an error."""


class _Client:
    """One request at a time. While it waits, it serves whatever the agent sends."""

    def __init__(self, channel: Channel, relay: Relay) -> None:
        self.channel, self.relay = channel, relay
        self.prompting = False  # before that, updates only replay the conversation
        self._calls = Calls(relay)
        self._requests = 0

    async def ask(self, method: str, **params: Any) -> Message:
        self._requests += 1
        self._send(id=self._requests, method=method, params=params)
        while True:
            message = await self.channel.receive()
            if "method" in message:
                await self._serve(message)
            elif message.get("id") != self._requests:
                self.relay.skip("a stray response")
            elif error := message.get("error"):
                hint = " (not signed in)" if error.get("code") == AUTH_REQUIRED else ""
                said = " ".join(str(error[key]) for key in ("message", "data") if error.get(key))
                raise Refusal(f"refused {method}{hint}: {said}")
            else:
                return dict(message.get("result") or {})

    async def _serve(self, message: Message) -> None:
        method, params = message["method"], message.get("params") or {}
        if method == "session/request_permission":
            outcome = {"outcome": "cancelled"}
            with tolerating(self.relay, method):
                deciding = self._calls.decide(params["toolCall"], params["options"])
                outcome = await self.channel.while_alive(deciding)
            self._send(id=message.get("id"), result={"outcome": outcome})
        elif "id" in message:
            self._send(id=message["id"], error={"code": NO_SUCH_METHOD, "message": "Not offered"})
        elif method != "session/update":
            self.relay.skip(method)
        elif self.prompting:
            with tolerating(self.relay, method):
                self._update(params["update"])

    def _update(self, update: Message) -> None:
        relay = self.relay
        match kind := update["sessionUpdate"]:
            case "agent_message_chunk":
                relay.say(text_of(update["content"]))
            case "agent_thought_chunk":
                relay.think(text_of(update["content"]))
            case "tool_call" | "tool_call_update":
                self._calls.update(update)
            case "plan":
                for entry in update["entries"]:
                    if entry["status"] == "in_progress":
                        relay.notice(f"Next: {entry['content']}")
            case "notice":
                relay.notice(update["title"])
            case "token_usage":
                relay.usage += _usage(update["usage"])
                relay.model = update.get("model") or relay.model
            case "usage_update":
                cost = update.get("cost")
                if cost and cost["currency"] == "USD" and 0 <= (usd := float(cost["amount"])) < inf:
                    relay.usage = replace(relay.usage, usd=usd)
            case _ if kind not in _UNUSED:
                relay.skip(kind)

    def _send(self, **message: Any) -> None:
        self.channel.send(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")


def _usage(usage: Message) -> Usage:
    output = tokens(usage, "outputTokens")
    prompt = max(tokens(usage, "inputTokens"), tokens(usage, "totalTokens") - output)
    return Usage(prompt, tokens(usage, "cachedReadTokens"), output)
