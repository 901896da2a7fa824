"""What one server works on: a workspace, under the terms that the operator started it with."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.exceptions import HTTPException

from depute.core.grant import MODES, Mode
from depute.sdk.agents.manager import AgentManager
from depute.sdk.history.sessions import History
from depute.sdk.options import as_overrides
from depute.sdk.settings.levels import Settings, load_settings
from depute.web.accounts import Accounts, User


class Site:
    def __init__(self, arguments: Mapping[str, Any], notify: Callable[[str], None]) -> None:
        """`arguments` are a Session's. Every session that the server starts gets them."""
        self.arguments, self.notify = dict(arguments), notify
        first = self.settings()
        self.workspace, self.home, self.env = first.workspace, first.home, first.env
        self.arguments |= {"workspace": self.workspace, "config_from": first.commit}
        self.accounts = Accounts(self.home)
        self.history = History(self.home, self.env)

    def settings(self) -> Settings:
        """Read afresh, since the command line and editors change the same files."""
        given = self.arguments
        return load_settings(
            given.get("workspace") or ".",
            overrides=as_overrides(given),
            config_from=given.get("config_from"),
        )

    def manager(self, user: User) -> AgentManager:
        return AgentManager(self.workspace, by=user.name)

    def mode(self, wanted: Mode | None) -> Mode:
        """A request can tighten the server's mode, and nothing else."""
        most = self.settings().config.permissions.mode
        if wanted and MODES.index(wanted) > MODES.index(most):
            raise HTTPException(403, f"This server runs in {most} mode, and {wanted} is looser.")
        return wanted or most

    def source(self, wanted: str | None) -> str | None:
        fixed: str | None = self.arguments.get("source")
        if fixed and wanted not in (None, fixed):
            raise HTTPException(403, f"Every session of this server has the source {fixed}.")
        return fixed or wanted
