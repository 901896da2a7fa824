"""A run's outfit on a worker: the worker's keys, servers and sandbox, and the caller's agents."""

from pathlib import Path
from sys import intern
from typing import cast

from msgspec.structs import replace

from depute.agents.offer import Offer
from depute.engine.halt import Halt
from depute.engine.host import Kit
from depute.engine.run import Run
from depute.policy.grants import why_not_server
from depute.policy.judge import Policy
from depute.runtimes.remote import notes
from depute.runtimes.remote.visit import current
from depute.sdk.outfitter import Outfitter
from depute.sdk.remote.caller import needs_the_caller
from depute.sdk.settings.levels import Settings
from depute.workspace.folder import Folder

_LOGINS = ("DEPUTE_DATABASE_URL", "TEMPORAL_API_KEY", "PGPASSWORD")  # no run's program gets these
_COPY = (
    "\n<remote>\nYou work in a copy of the workspace. In commands, use relative paths.\n</remote>"
)


class WorkerOutfitter(Outfitter):
    """Implements `runtimes.remote.site.Outfit`."""

    def __init__(self, own: Settings, setup: notes.Setup, root: Path, store: Path) -> None:
        config = own.config
        env = {name: value for name, value in own.env.items() if name not in _LOGINS}
        # The caller's prices are those of its budget. Listing a local model lets it be downloaded.
        prices = {k: v for k, v in setup.model_info.items() if not k.startswith("local/")}
        config = replace(
            config,
            models=setup.models,
            model_info=config.model_info | prices,
            limits=setup.limits,
            hooks=(*config.hooks, *setup.hooks),
            permissions=replace(config.permissions, add_dirs=()),
            sandbox=replace(config.sandbox, network=config.sandbox.network and setup.network),
            mcp={name: server for name, server in config.mcp.items() if name in setup.servers},
        )
        super().__init__(
            replace(own, config=config, env=env, workspace=root, project=root),
            session=str(store.relative_to(own.home / "sessions")),
            notify=self._note,
        )
        self._setup = setup
        self.secrets = (*self.models.secrets, *(own.env.get(name, "").strip() for name in _LOGINS))
        self._said: dict[str, None] = {}
        self.offer, self.one_offs = Offer(setup.agents, setup.builtins, {}), setup.one_offs

    def policy_for(self, rules: notes.Rules) -> Policy:
        """Paths in rules mean what they mean to the caller."""
        return Policy(
            rules.mode,
            rules.allow,
            root=self._setup.workspace,
            user_home=self._setup.user_home,
            sandboxed=lambda: True,  # or the worker would not have started
            networked=self.settings.config.sandbox.network,
            copy=str(self.settings.workspace),
        )

    async def equip(self, run: Run) -> Kit:
        here, setup = current.get(), self._setup
        if reason := needs_the_caller(run.spec):
            raise Halt("failed", f"Not started: {reason}, so only a local agent can start it.")
        if (setup.hooks or run.spec.agent.hooks) and self.settings.ceilings:
            raise Halt(
                "failed",
                f"Not started: hooks run outside the sandbox, and worker {here.worker} has a "
                "ceiling that they could pass. Move them to the worker's own settings.",
            )
        cast(Folder, run.workspace).guard.alias = setup.workspace
        kit = await super().equip(run)
        self._report_servers(run)
        if run is not here.run:
            return kit
        plain = run.spec.fork_at is not None or "Bash" not in kit.tools
        return replace(kit, system=intern(here.brief.system + ("" if plain else _COPY)))

    def _report_servers(self, run: Run) -> None:
        """A server that fails is tried once for all runs, and each run's receipt says so."""
        known = self.settings.config.mcp.keys() | self.catalogue.servers.keys()
        for name in dict.fromkeys((*self._setup.servers, *(run.spec.agent.mcp_servers or ()))):
            if not why_not_server(run.grant, name):
                said = [text for text in self._said if f"MCP server {name} " in text]
                for text in said if name in known else [f"The MCP server {name} is not set up."]:
                    current.get().warn(run, text)

    def _note(self, text: str) -> None:
        self._said[text] = None
        if "MCP server" not in text and (here := current.get(None)) and hasattr(here, "run"):
            here.warn(here.run, text)
