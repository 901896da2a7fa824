"""Cursor's CLI, through `agent -p --output-format stream-json`. It follows Cursor's documents, and
has not been run against the real program."""

from collections.abc import Sequence

from depute.core.messages import Usage
from depute.runtimes.external.channel import Channel, Failed, Message
from depute.runtimes.external.program import Brief, Program, tokens, tolerating
from depute.runtimes.external.relay import Relay
from depute.workspace.programs.shell import MAX_COMMAND

SIGN_IN = (
    "CURSOR_API_KEY",
    "CURSOR_AUTH_TOKEN",
    "~/.config/cursor/auth.json",
    "~/.cursor/auth.json",
)
_TOOLS = {"shell": "Bash", "ls": "Glob", "mcp": "mcp__cursor", "updateTodos": "TodoWrite"}
_MAIN_ARGUMENTS = ("command", "pattern", "globPattern", "url", "searchTerm", "query", "toolName")
_TEXTS = ("content", "stdout", "stderr", "message", "reason", "error")


class Cursor(Program):
    names = ("cursor-agent", "agent")
    install = "Install it from https://cursor.com/cli."
    sign_in = "Run `agent login`, or set CURSOR_API_KEY."
    concealed = (".cursor",)

    @property
    def title(self) -> str:
        return "Cursor"

    @property
    def setting(self) -> str:
        return " ".join(self._flags)

    @property
    def _flags(self) -> list[str]:
        # --force approves every call, including a command's request to leave Cursor's sandbox.
        force = ["--force"] if self.terms.network else []
        return [*(force if self.terms.writes else ["--mode", "ask"]), "--sandbox", "enabled"]

    def credentials(self) -> Sequence[str]:
        return [*super().credentials(), *SIGN_IN]

    def arguments(self, brief: Brief, cwd: str, session: str | None) -> list[str]:
        words = ["-p", "--output-format", "stream-json", "--trust", "--workspace", cwd]
        words += self._flags
        words += ["--model", self.model] if self.model else []
        words += ["--resume", session] if session else []
        prompt = _prompt(brief, session)
        return [*words, prompt] if _fits(prompt) else words

    async def talk(self, channel: Channel, relay: Relay, brief: Brief, cwd: str) -> None:
        prompt = _prompt(brief, relay.session)
        channel.send(b"" if _fits(prompt) else prompt.encode(), last=True)
        has_spoken = False
        while True:
            event = await channel.receive()
            with tolerating(relay, kind := event.get("type")):
                match kind:
                    case "system":
                        relay.opened(event["session_id"])
                        relay.model = self.model or str(event.get("model") or "")
                    case "assistant":
                        relay.new_message()
                        relay.say("".join(p.get("text", "") for p in event["message"]["content"]))
                        has_spoken = True
                    case "thinking":
                        relay.think(event.get("text", ""))
                    case "tool_call":
                        _call(relay, event)
                    case "result":
                        relay.usage = _usage(event.get("usage") or {})
                        text = event.get("result") or ""
                        if event.get("is_error") or event.get("subtype", "success") != "success":
                            raise Failed(f"failed: {text or event.get('subtype')}")
                        if not has_spoken:  # else this is all of its messages, run together
                            relay.say(text)
                        return
                    case _ if kind != "user":
                        relay.skip(kind)


def _prompt(brief: Brief, session: str | None) -> str:
    """In tags, so that it cannot be taken for an option or a subcommand."""
    return f"<task>\n{brief.news}\n</task>" if session else brief.whole


def _fits(argument: str) -> bool:
    return len(argument.encode()) < MAX_COMMAND and "\0" not in argument


def _call(relay: Relay, event: Message) -> None:
    kind, call = next(item for item in event["tool_call"].items() if isinstance(item[1], dict))
    name = call["name"] if kind == "function" else kind.removesuffix("ToolCall")
    key, arguments = event["call_id"].partition("\n")[0], call.get("args") or {}
    path = arguments.get("path")
    main = next((str(arguments[each]) for each in _MAIN_ARGUMENTS if arguments.get(each)), "")
    tool = _TOOLS.get(name) or name[:1].upper() + name[1:]
    relay.begin(key, tool, main or (relay.name_of(path) if path else ""))
    if event["subtype"] == "completed":
        verdict, result = next(iter((call.get("result") or {"success": {}}).items()))
        result = result if isinstance(result, dict) else {"message": result}
        text = "\n".join(str(result[each]) for each in _TEXTS if result.get(each))
        refused = verdict in ("rejected", "permissionDenied")
        relay.end(
            key,
            text or ("Cursor refused it." if refused else ""),
            failed=verdict != "success",
            exit_code=result.get("exitCode", 0 if verdict == "success" else None),
            read=path if name == "read" else None,
            denied=refused,
        )


def _usage(usage: Message) -> Usage:
    cached = tokens(usage, "cacheReadTokens")
    prompt = tokens(usage, "inputTokens") + cached + tokens(usage, "cacheWriteTokens")
    return Usage(prompt, cached, tokens(usage, "outputTokens"))
