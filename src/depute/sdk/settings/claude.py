"""What depute honours of Claude Code's files: deny rules, and MCP servers."""

import os
import re
from collections.abc import Mapping

from depute.core.errors import UsageError
from depute.sdk.settings.check import checked
from depute.sdk.settings.file import Table, read_table

_SERVER_KEYS = ("command", "args", "env", "url", "headers")


def deny_rules(folder: str, warnings: list[str]) -> list[str]:
    """From the settings files in a `.claude` folder."""
    rules = []
    for path in (f"{folder}/settings.json", f"{folder}/settings.local.json"):
        permissions = read_table(path).get("permissions") or {}
        denied = (permissions.get("deny") or []) if isinstance(permissions, dict) else None
        if not isinstance(denied, list) or not all(isinstance(rule, str) for rule in denied):
            raise UsageError(f"{path}: permissions.deny must be a list of rules.")
        for rule in denied:
            from depute.policy.rules import check_rule

            try:
                check_rule(rule)
                rules.append(rule)
            except UsageError as error:
                warnings.append(f"{path}: a deny rule is not applied: {error}")
    return rules


def mcp_servers(path: str, warnings: list[str]) -> Table:
    """The servers of a `.mcp.json`, shaped like `[mcp]`. A faulty one is left out."""
    if os.path.isdir(path):  # the sandbox's placeholder, while a command runs
        return {}
    try:
        table = read_table(path)
    except UsageError as error:
        warnings.append(f"{error} Its servers are left out.")
        return {}
    entries = table.get("mcpServers", table.get("servers", table))
    if not isinstance(entries, dict):
        warnings.append(f"{path}: mcpServers must be an object.")
        return {}
    servers: Table = {}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or not (entry.get("command") or entry.get("url")):
            warnings.append(f"{path}: server {name} has no command or url, and is left out.")
            continue
        server = {key: entry[key] for key in _SERVER_KEYS if entry.get(key) is not None}
        if entry.get("disabled") or entry.get("enabled") is False:
            server["enabled"] = False
        try:
            servers |= checked({"mcp": {name: server}}, path, warnings)["mcp"]
        except UsageError as error:
            warnings.append(f"{error} The server is left out.")
    return servers


def expanded(server: Table, env: Mapping[str, str]) -> Table:
    """With `${VAR}` and `${VAR:-default}` filled in. Raises KeyError for an unset variable."""

    def value(match: re.Match[str]) -> str:
        return env[match[1]] if match[2] is None else env.get(match[1]) or match[2]

    def fill(item: object) -> object:
        if isinstance(item, str) and "${" in item:
            return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", value, item)
        if isinstance(item, dict):
            return {key: fill(each) for key, each in item.items()}
        return [fill(each) for each in item] if isinstance(item, list | tuple) else item

    return {key: fill(item) for key, item in server.items()}
