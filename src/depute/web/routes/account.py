"""The signed-in user, and their browsers."""

from msgspec import Struct

from depute.core.grant import Mode
from depute.sdk.options import template_fields
from depute.web.accounts import PERMISSIONS, Permission
from depute.web.routing import Body, Ctx, Routes

routes = Routes("account")


class Me(Struct):
    name: str
    can: list[Permission]
    custom_agents: bool
    workspace: str
    mode: Mode  # the loosest that a session can have
    source: str | None  # the one that every session has, if the server was started so
    sources: dict[str, str]  # the kind of each
    fields: dict[str, list[str]]  # those that each source's prompt needs


class Preferences(Body):
    custom_agents: bool


class Login(Struct):
    token: str


@routes("GET /me", None)
def get_me(ctx: Ctx) -> Me:
    """The user, and the terms on which they can start sessions."""
    user, config, fixed = ctx.user, ctx.site.settings().config, ctx.site.source(None)
    sources = {name: it for name, it in config.sources.items() if fixed in (None, name)}
    return Me(
        name=user.name,
        can=[permission for permission in PERMISSIONS if user.may(permission)],
        custom_agents=user.custom_agents,
        workspace=str(ctx.site.workspace),
        mode=config.permissions.mode,
        source=fixed,
        sources={name: source.kind for name, source in sources.items()},
        fields={name: template_fields(source) for name, source in sources.items()},
    )


@routes("PUT /me", None)
def set_preferences(ctx: Ctx, body: Preferences) -> Me:
    """Turn "Custom subagents by default" on or off."""
    ctx.user = ctx.site.accounts.set_custom_agents(ctx.user.name, body.custom_agents)
    return get_me(ctx)


@routes("POST /login", None, 201)
def sign_in(ctx: Ctx) -> Login:
    """A token for one browser. It lasts 30 days, and ends with the user's own."""
    return Login(ctx.site.accounts.sign_in(ctx.user.name))


@routes("DELETE /login", None, 204)
def sign_out(ctx: Ctx) -> None:
    """End the browser's token that this request carries."""
    ctx.site.accounts.sign_out(ctx.user.name, ctx.token)
