"""Tiers, the ceiling, MCP servers and sources. Each can widen what runs may do: all take admin."""

from typing import Any

from msgspec import Struct
from starlette.exceptions import HTTPException

from depute.core.text import one_line
from depute.sdk.outfitter import Outfitter
from depute.sdk.settings.editor import Entry, Section, SettingsEditor
from depute.sdk.settings.model_choices import tier_setting
from depute.tools.mcp import check_server
from depute.web.routing import Body, Context, Ctx, Routes
from depute.web.trust import keeping_trust

routes = Routes("settings")


class SettingsView(Struct):
    models: dict[str, Entry]
    workspace: dict[str, Entry]
    mcp: dict[str, Entry]
    sources: dict[str, Entry]
    default_model: str | None  # what new sessions get, with flags and variables counted
    warnings: tuple[str, ...]


class SettingChange(Body):
    value: str | list[str] | dict[str, Any] | None
    version: str | None = None


class Reached(Struct):
    ok: bool
    seconds: float
    tools: list[str]
    error: str | None


@routes("GET /settings", "admin")
def get_settings(ctx: Ctx) -> SettingsView:
    """As the files spell them. The values of MCP servers' variables and headers are masked."""
    settings, editor = ctx.site.settings(), _editor(ctx)
    return SettingsView(
        models=editor.entries("models"),
        workspace=editor.entries("workspace"),
        mcp=editor.entries("mcp"),
        sources=editor.entries("sources"),
        default_model=tier_setting(settings, "default"),
        warnings=settings.warnings,
    )


@routes("PUT /settings/{section}/{name}", "admin")
def change_setting(ctx: Ctx, section: Section, name: str, body: SettingChange) -> SettingsView:
    """Replace one entry of config.toml; null removes it. A stale `version` gives 409."""
    with keeping_trust(ctx.site, ctx.user) as changed:
        _editor(ctx).replace(section, name, body.value, body.version)
        changed.append(f"{section}.{name}")
    return get_settings(ctx)


@routes("POST /settings/mcp/{name}/test", "admin")
async def test_mcp_server(ctx: Ctx, name: str) -> Reached:
    """Start or reach the server, and list its tools."""
    settings = ctx.site.settings()
    if not (server := settings.config.mcp.get(name)):
        problem = f"No MCP server {one_line(name)} is in force."
        raise HTTPException(404, " ".join((problem, *settings.warnings)))
    found = await check_server(
        name,
        server,
        env=settings.env,
        home=settings.home,
        workspace=settings.workspace,
        hidden_variables=Outfitter(settings).models.key_variables,
    )
    return Reached(found.ok, found.seconds, [tool.name for tool in found.tools], found.error)


def _editor(ctx: Context) -> SettingsEditor:
    return SettingsEditor(ctx.site.settings(), ctx.user.name)
