"""An ACP agent's tool calls: their progress, and its requests for permission."""

import shlex

from msgspec.structs import replace

from depute.core.errors import Denied, ToolError
from depute.core.text import clip
from depute.core.tool import Intent
from depute.runtimes.external.channel import Message
from depute.runtimes.external.relay import MAX_RESULT, Relay

_TOOLS = {
    "read": "Read",
    "search": "Grep",
    "edit": "Edit",
    "move": "Move",
    "delete": "Delete",
    "execute": "Bash",
    "fetch": "WebFetch",
    "think": "TodoWrite",
}


class Calls:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._known: dict[str, Message] = {}  # an update carries only the fields that changed
        self._ended: set[str] = set()

    def update(self, update: Message) -> Message:
        relay, key = self._relay, update["toolCallId"]
        if update.get("sessionUpdate") == "tool_call":  # ids may be used again
            self._ended.discard(key)
        if key in self._ended:
            return update
        call = self._known.setdefault(key, {})
        call.update((name, value) for name, value in update.items() if value is not None)
        status, paths = call.get("status", "pending"), _paths(call)
        if status != "pending":  # until then, its arguments may still be streaming
            self._begin(call)
        if status in ("completed", "failed"):
            output = call.get("rawOutput")
            output = output if isinstance(output, dict) else {}
            relay.end(
                key,
                "\n".join(text_of(part.get("content")) for part in call.get("content", ())),
                failed=status == "failed",
                exit_code=output.get("exit_code", output.get("exitCode")),
                read=paths[0] if paths and call.get("kind") == "read" else None,
            )
            self._end(key)
        return call

    async def decide(self, update: Message, options: list[Message]) -> dict[str, str]:
        """Never "always": the agent would stop asking, and the answer would outlive its rule."""
        self._ended.discard(key := update["toolCallId"])
        call, answer = self.update(update), "allow_once"
        self._begin(call)
        try:
            await self._relay.run.permit(self._intent(call), lambda: _preview(call))
        except ToolError as error:
            self._relay.end(key, str(error), denied=True)
            self._end(key)
            answer = "reject_once"
        for option in options:
            if option["kind"] == answer:
                return {"outcome": "selected", "optionId": option["optionId"]}
        return {"outcome": "cancelled"}

    def _begin(self, call: Message) -> None:
        tool = _TOOLS.get(call.get("kind", "")) or call.get("name") or "Tool"
        self._relay.begin(call["toolCallId"], tool, self._summary(call))

    def _end(self, key: str) -> None:
        self._known.pop(key, None)
        self._ended.add(key)

    def _summary(self, call: Message) -> str:
        paths = ", ".join(map(self._relay.name_of, _paths(call)))
        return (
            _argument(call, "command") or _argument(call, "url") or paths or call.get("title", "")
        )

    def _intent(self, call: Message) -> Intent:
        """What the call would be among our own tools. One that says too little always asks."""
        run, summary = self._relay.run, self._summary(call)
        tool = _TOOLS.get(kind := call.get("kind", ""), "")
        if kind == "switch_mode":
            raise Denied("Its mode follows its grant, and cannot be switched.")
        if kind == "think":
            return Intent("Read", "internal", summary)
        if kind == "execute" and (command := _argument(call, "command")):
            intent = Intent(tool, "command", summary, command=command)
            observes = run.tree.policy.judge(run.grant, intent).permit.read_only
            # Its commands share the network over which it talks to its model.
            return intent if observes else replace(intent, access="network")
        if kind == "fetch" and (url := _argument(call, "url")):
            return Intent(tool, "fetch", summary, url=url)
        places = tuple(map(run.workspace.locate, _paths(call)))
        if kind in ("read", "search"):
            return Intent(tool, "read", summary, places)
        if kind in ("edit", "move", "delete") and places:
            return Intent(tool, "edit", summary, places)
        return Intent(tool or "Bash", "act", summary, name=run.spec.agent.runtime)


def text_of(block: object) -> str:
    return str(block.get("text", "")) if isinstance(block, dict) else ""


def _argument(call: Message, name: str) -> str:
    value = raw.get(name) if isinstance(raw := call.get("rawInput"), dict) else None
    return shlex.join(value) if isinstance(value, list) else str(value or "")


def _paths(call: Message) -> list[str]:
    parts = (*call.get("locations", ()), *call.get("content", ()))
    return list(dict.fromkeys(part["path"] for part in parts if "path" in part))


def _preview(call: Message) -> str:
    import difflib

    lines: list[str] = []
    for part in call.get("content", ()):
        if part.get("type") == "diff":
            old, new = ((part.get(side) or "").splitlines() for side in ("oldText", "newText"))
            lines += difflib.unified_diff(old, new, part["path"], part["path"], lineterm="")
    shown = "\n".join(lines) or str(call.get("rawInput") or call.get("title", ""))
    return _argument(call, "command") or clip(shown, MAX_RESULT)
