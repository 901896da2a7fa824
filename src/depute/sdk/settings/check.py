"""Checking one level of settings before it is merged with the others."""

import msgspec

from depute.core.config import Config
from depute.core.errors import UsageError
from depute.sdk.settings.file import Table


def checked(table: Table, origin: str, warnings: list[str]) -> Table:
    """`table` with its hooks spelled one way, or a UsageError that names `origin` and the key."""
    if not table:
        return table
    try:
        if "hooks" in table:
            from depute.core.hooks import parse_hooks

            hooks, skipped = parse_hooks(table["hooks"])
            warnings += [f"{origin}: {warning}" for warning in skipped]
            table = table | {"hooks": [msgspec.to_builtins(hook) for hook in hooks]}
        _check_meaning(msgspec.convert(table, Config))
    except msgspec.ValidationError as error:
        from depute.sdk.settings.errors import describe

        raise UsageError(f"{origin}: {describe(table) or error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin}: {error}") from None
    return table


def _check_meaning(config: Config) -> None:
    rules = {
        "permissions.allow": config.permissions.allow,
        "permissions.deny": config.permissions.deny,
        "workspace.tools": config.workspace.tools,
    } | {f"sources.{name}.tools": source.tools for name, source in config.sources.items()}
    for key, texts in rules.items():
        for text in texts or ():
            from depute.policy.rules import check_rule

            try:
                check_rule(text)
            except UsageError as error:
                raise ValueError(f"{key}: {error}") from None
    urls = {f"providers.{name}.base_url": each.base_url for name, each in config.providers.items()}
    urls |= {f"mcp.{name}.url": server.url or "" for name, server in config.mcp.items()}
    urls["web.searxng"] = config.web.searxng or ""
    for key, url in urls.items():
        if url and not url.lower().startswith(("http://", "https://", "${")):
            raise ValueError(f"{key} must start with http:// or https://")
    for name, provider in config.providers.items():
        if provider.api_key_env and not provider.api_key_env.isidentifier():
            raise ValueError(
                f"providers.{name}.api_key_env must name an environment variable, not hold a key"
            )
    for name, server in config.mcp.items():
        if server.command and server.url:
            raise ValueError(f"mcp.{name} needs a command or a url, not both")
    for name, source in config.sources.items():
        if source.kind == "template" and not source.prompt:
            raise ValueError(f"sources.{name}.prompt is missing: a template needs one")
