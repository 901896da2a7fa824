"""OpenAI's Codex CLI, through `codex exec --json`.

It gets a CODEX_HOME of its own, with the user's sign-in and choice of model but none of their MCP
servers, hooks or sandbox exceptions, since those would reach past the grant.
"""

import os
import re
import shlex
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from glob import escape, glob
from typing import Any

import msgspec

from depute.core.errors import UsageError
from depute.core.files import write_atomic
from depute.core.messages import Usage
from depute.runtimes.external.channel import Channel, Failed, Message
from depute.runtimes.external.program import Brief, Program, tokens, tolerating
from depute.runtimes.external.relay import Relay

_KEY = "CODEX_API_KEY"  # it does not read OPENAI_API_KEY
# Of the user's settings, those that say which model answers, and what is reported to OpenAI.
_KEPT = (
    r"model(?!_providers|.*_file|.*_json).*|(openai|chatgpt)_base_url|forced_.*|service_tier"
    r"|analytics|feedback"
)
_OFF = (
    *("apps", "plugins", "remote_plugin", "hooks", "browser_use", "computer_use", "goals"),
    *("image_generation", "daemon_auto_start", "unbounded_connection_retries"),
)


class _Provider(msgspec.Struct):
    env_key: str = ""
    experimental_bearer_token: str = ""
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}


class _Shape(msgspec.Struct):
    """The parts of its settings that depute looks into."""

    model_provider: str = ""
    model_providers: dict[str, _Provider] = {}
    features: dict[str, Any] = {}


class Codex(Program):
    names = ("codex",)
    install = "Install it with `npm install -g @openai/codex`."
    sign_in = "Run `codex login`, or set CODEX_API_KEY."
    private_home = False
    concealed = (".codex",)
    _litter = ""

    @property
    def title(self) -> str:
        return "Codex"

    @property
    def setting(self) -> str:
        network = " with the network" if self.terms.network else ""
        return f"sandbox {self._sandbox}{network}, {'' if self.terms.search else 'no '}web search"

    def credentials(self) -> Sequence[str]:
        """A key goes only to the provider that Codex is set to use."""
        provider = self._provider
        named = [provider.get("env_key"), *provider.get("env_http_headers", {}).values()]
        own = [_KEY, self._auth] if self._uses_sign_in else []
        return [*super().credentials(), *filter(None, [*named, *own])]

    def variables(self) -> dict[str, str]:
        return super().variables() | _without_secrets(self._provider)[1]

    def why_signed_out(self) -> str | None:
        env = self.folder.env
        if (variable := self._provider.get("env_key")) and not env.get(variable):
            return f"Its provider needs a key: set {variable}."
        if not self._uses_sign_in or os.path.exists(self._auth) or env.get(_KEY):
            return None
        if self._settings.get("cli_auth_credentials_store", "file") != "file":
            return (
                "The sandbox cannot reach a keyring. Set "
                f'cli_auth_credentials_store = "file" in its config.toml. {self.sign_in}'
            )
        return self.sign_in

    def remembers(self, state: str, session: str) -> bool:
        return bool(_logs(state, session))

    def prepare(self, state: str, brief: Brief) -> dict[str, str]:
        terms, own = self.terms, self._settings
        if terms.writes and not os.path.lexists(path := f"{self.folder.root}/.aws"):
            self._litter = path  # its sandbox's placeholder, which stays if it is stopped
        off = [name for name, on in own.get("features", {}).items() if on is False]
        settings = {key: value for key, value in own.items() if re.fullmatch(_KEPT, key)} | {
            "developer_instructions": brief.role,
            "project_doc_max_bytes": 0,  # the role holds the project's instructions
            "approval_policy": "never",
            "web_search": "cached" if terms.search else "disabled",
            "check_for_update_on_startup": False,
            "agents": {"enabled": False},  # their tokens would be missing from the stream
            "features": dict.fromkeys((*off, *_OFF), False),
            "sandbox_workspace_write": {"network_access": terms.network},
            "shell_environment_policy": {"exclude": list(self.variables())},
        }
        if self._provider:  # the others may hold keys
            provider, _ = _without_secrets(self._provider)
            settings["model_providers"] = {own["model_provider"]: provider}
        if self.agent.effort:
            settings["model_reasoning_effort"] = self.agent.effort
        lines = (f"{_toml(key)} = {_toml(value)}\n" for key, value in settings.items())
        write_atomic(f"{state}/config.toml", "".join(lines).encode(), 0o600, follow=False)
        if self._uses_sign_in and os.path.exists(self._auth):
            with suppress(FileExistsError):  # a link, so that a refreshed token reaches the user
                os.symlink(os.path.realpath(self._auth), f"{state}/auth.json")
        return {"CODEX_HOME": state}

    def arguments(self, brief: Brief, cwd: str, session: str | None) -> list[str]:
        words = ["exec", "--json", "--skip-git-repo-check", "-s", self._sandbox]
        if self.model:
            words.append(f"--model={self.model.removeprefix('openai/')}")
        if self.terms.writes:
            words += [f"--add-dir={path}" for path in self.folder.shell.enclosure.planner.writable]
        return [*words, "resume", session, "-"] if session else [*words, "-"]

    async def talk(self, channel: Channel, relay: Relay, brief: Brief, cwd: str) -> None:
        channel.send((brief.news if relay.session else brief.story).encode(), last=True)
        while True:
            event = await channel.receive()
            with tolerating(relay, kind := event.get("type")):
                match kind:
                    case "thread.started":
                        relay.opened(event["thread_id"])
                    case "item.started" | "item.updated" | "item.completed":
                        _item(relay, event["item"], done=kind == "item.completed")
                    case "error":
                        relay.warn(event["message"])
                    case "turn.failed":
                        raise Failed(f"failed: {event['error']['message']}")
                    case "turn.completed":
                        relay.usage = _usage(event.get("usage") or {})
                        return
                    case _ if kind != "turn.started":
                        relay.skip(kind)

    def logged(self, state: str, session: str | None) -> tuple[Usage, str | None]:
        """The stream names no model, and no usage until all has gone well."""
        total, model = Usage(), None
        for path in _logs(state, session) if session else ():
            with suppress(OSError), open(path, "rb") as log:
                for line in log:
                    with suppress(AttributeError, LookupError, TypeError, ValueError):
                        if b'"type":"turn_context"' in line[:200]:
                            model = str(msgspec.json.decode(line)["payload"]["model"])
                        elif b'"type":"token_count"' in line[:200]:
                            info = msgspec.json.decode(line)["payload"]["info"]
                            total = _usage(info["total_token_usage"])
        return total, model

    def tidy(self) -> None:
        with suppress(OSError):
            os.rmdir(self._litter)

    def usage_since(self, before: Usage, reported: Usage) -> Usage:
        return Usage(
            max(0, reported.input_tokens - before.input_tokens),
            max(0, reported.cached_tokens - before.cached_tokens),
            max(0, reported.output_tokens - before.output_tokens),
        )

    @property
    def _sandbox(self) -> str:
        return "workspace-write" if self.terms.writes else "read-only"

    @cached_property
    def _home(self) -> str:
        home = self.folder.env.get("CODEX_HOME") or self.in_home("~/.codex")
        return home and os.path.abspath(home)

    @property
    def _auth(self) -> str:
        return self._home and f"{self._home}/auth.json"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        if not (self._home and os.path.exists(path := f"{self._home}/config.toml")):
            return {}
        try:
            with open(path, encoding="utf-8-sig") as file:
                settings = tomllib.loads(file.read())
            msgspec.convert(settings, _Shape)
            return settings
        except (OSError, ValueError) as error:
            raise UsageError(f"Codex's settings in {path} cannot be read: {error}") from None

    @property
    def _provider(self) -> dict[str, Any]:
        providers = self._settings.get("model_providers", {})
        return dict(providers.get(self._settings.get("model_provider"), {}))

    @property
    def _uses_sign_in(self) -> bool:
        name = self._settings.get("model_provider", "openai")
        return name == "openai" or bool(self._provider.get("requires_openai_auth"))


def _without_secrets(provider: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """And the variables that now hold them: its commands can read its settings, but not these."""
    provider, variables = dict(provider), {}
    if (token := provider.pop("experimental_bearer_token", None)) and "env_key" not in provider:
        provider["env_key"] = name = "CODEX_PROVIDER_TOKEN"
        variables[name] = token
    for header, value in provider.pop("http_headers", {}).items():
        name = "CODEX_HEADER_" + re.sub(r"\W", "_", header).upper()
        provider["env_http_headers"] = {header: name} | provider.get("env_http_headers", {})
        variables[name] = value
    return provider, variables


def _logs(state: str, session: str) -> list[str]:
    paths = glob(f"{escape(state)}/sessions/*/*/*/*{escape(session)}.jsonl")
    return list(filter(os.path.isfile, paths))


def _item(relay: Relay, item: Message, done: bool) -> None:
    key, kind, failed = item["id"], item["type"], item.get("status") in ("failed", "declined")
    text = ""
    match kind:
        case "agent_message" | "reasoning":
            if done:
                relay.new_message()
                (relay.think if kind == "reasoning" else relay.say)(item["text"])
        case "error":
            relay.notice(item["message"])
        case "command_execution":
            relay.begin(key, "Bash", _unwrapped(item["command"]))
            text = item.get("aggregated_output") or ""
        case "file_change":
            paths = (relay.name_of(change["path"]) for change in item["changes"])
            relay.begin(key, "Edit", ", ".join(paths))
        case "web_search":
            relay.begin(key, "WebSearch", item.get("query") or "")
        case "mcp_tool_call":
            relay.begin(key, f"mcp__{item['server']}__{item['tool']}", "")
        case "todo_list":
            if step := next((each for each in item["items"] if not each["completed"]), None):
                relay.notice(f"Next: {step['text']}")
        case _:
            relay.skip(kind)
    if done:
        relay.end(key, text, failed=failed, exit_code=item.get("exit_code"))


def _unwrapped(command: str) -> str:
    """`/bin/bash -lc 'ls'` as `ls`."""
    with suppress(ValueError):
        shell, flag, script = shlex.split(command)
        if shell.endswith("sh") and flag in ("-c", "-lc"):
            return script
    return command


def _usage(usage: Message) -> Usage:
    names = "input_tokens", "cached_input_tokens", "output_tokens"
    fresh, cached, output = (tokens(usage, name) for name in names)
    return Usage(fresh, cached, output)


def _toml(value: object) -> str:
    """As an inline value. Importing a TOML writer would take longer than all else here."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")
