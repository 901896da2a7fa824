"""The fields that start programs. In a project, they apply only once it is trusted."""

from typing import Any

import msgspec

from depute.agents.draft import Draft, NotUnderstood, flag, names, text
from depute.agents.front_matter import Malformed
from depute.core.config import McpServer
from depute.core.hooks import parse_hooks

_UNTRUSTED = "is not applied until you run `depute trust`"
RUNTIME_WITHHELD = f"`runtime` {_UNTRUSTED}"


def read_runtime(draft: Draft, value: Any) -> None:
    runtime = text(value).lower()
    if draft.trusted or runtime == "native":
        draft.values["runtime"] = runtime
    else:
        draft.warnings.append(RUNTIME_WITHHELD)


def read_command(draft: Draft, value: Any) -> None:
    import shlex

    if not draft.trusted:
        draft.warnings.append(f"`command` {_UNTRUSTED}")
        return
    try:
        words = value if isinstance(value, list) else shlex.split(text(value))
    except ValueError:
        raise NotUnderstood("a command line") from None
    draft.values["command"] = tuple(map(text, words))


def read_credentials(draft: Draft, value: Any) -> None:
    if not draft.trusted:
        draft.warnings.append(f"`credentials` {_UNTRUSTED}")
        return
    listed = names(value)
    if listed is None or not all(x.isidentifier() or x.startswith(("/", "~/")) for x in listed):
        raise NotUnderstood("a list of variables, and of paths that start with ~/ or /")
    draft.values["credentials"] = tuple(listed)


def read_hooks(draft: Draft, value: Any) -> None:
    if not draft.trusted:
        draft.warnings.append(f"`hooks` {_UNTRUSTED}")
        return
    try:
        draft.values["hooks"], skipped = parse_hooks(value)
    except ValueError as error:  # it may be a guard, and the agent must not run without that
        raise Malformed(str(error)) from None
    draft.warnings += skipped


def read_servers(draft: Draft, value: Any) -> None:
    """Names of servers, definitions by name, or a list of both."""
    chosen: list[str] = []
    switched_off = False
    scopes: dict[str, list[str]] = {}
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            chosen += ["*"] if (listed := names(item)) is None else listed
            continue
        for name, table in item.items():
            server = table if isinstance(table, dict) else {"enabled": table}
            if not flag(server.get("enabled", True)):
                draft.deny(f"mcp__{name}__*")
                switched_off = True
                continue
            chosen.append(name)
            scopes[name] = _scope(draft, name, server)
            if "command" in server or "url" in server:
                _define(draft, name, server)
    if chosen == ["*"]:
        return
    if chosen or not switched_off:  # to switch one server off leaves the others
        draft.values["mcp_servers"] = tuple(chosen)
    if any(tools != ["*"] for tools in scopes.values()):
        rules = (f"mcp__{name}__{tool}" for name in chosen for tool in scopes.get(name, ["*"]))
        draft.values.setdefault("mcp_tools", tuple(rules))


def _scope(draft: Draft, name: str, server: dict[str, Any]) -> list[str]:
    disabled = names(server.get("disabled_tools", ()))
    draft.deny(*(f"mcp__{name}__{tool}" for tool in (["*"] if disabled is None else disabled)))
    tools = names(server.get("tools", server.get("enabled_tools", "*")))
    if tools == []:
        draft.deny(f"mcp__{name}__*")
    return tools or ["*"]


def _define(draft: Draft, name: str, server: dict[str, Any]) -> None:
    if not draft.trusted:
        draft.warnings.append(f"the inline MCP server `{name}` {_UNTRUSTED}")
        return
    known = {key: server[key] for key in McpServer.__struct_fields__ if key in server}
    if "${{" in str(known):
        draft.warnings.append(
            f"the inline MCP server `{name}` is not applied: it uses GitHub's ${{{{ }}}} values"
        )
        return
    try:
        draft.servers[name] = msgspec.convert(known, McpServer, strict=False)
    except msgspec.ValidationError as error:
        draft.warnings.append(f"the inline MCP server `{name}` is not applied: {error}")
    if rest := server.keys() - {*known, "type", "tools", "enabled_tools", "disabled_tools"}:
        draft.warnings.append(f"not applied to MCP server `{name}`: {', '.join(sorted(rest))}")
