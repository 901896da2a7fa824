"""An external program's model. depute only names and prices it: the program does the talking."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from depute.core.agent import AgentSpec
from depute.core.config import ModelFacts
from depute.core.errors import ModelError
from depute.core.messages import Usage
from depute.core.model import ModelInfo, Thread
from depute.core.tool import Tool
from depute.models.prices import Listing, Rates, find_listing
from depute.models.providers import KNOWN, Endpoint, maker_of
from depute.models.registry import ALIASES, TIERS
from depute.workspace.folder import Folder

DEFAULT = "default"
UNGATED = "Its tool calls do not pass depute's gate, and its spend is known only when it ends."
# Only for asking whether the budget has room to start. Nothing is charged at these rates.
_TYPICAL = Listing(rates=(Rates(0, 2.0, 2.0, 2.0, 10.0),))


class ExternalModel(Struct, frozen=True):
    """Implements `core.model.Model`. Its name is `RUNTIME:MODEL`."""

    name: str
    effort: str | None = None
    info: ModelInfo = ModelInfo()

    async def ready(self) -> None: ...

    def worst_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return _TYPICAL.worst_cost(input_tokens, output_tokens)

    def open(self, system: str, tools: Sequence[Tool[Any]]) -> Thread:
        raise ModelError(f"{self.name} answers only through its own program.")


def model_of(agent: AgentSpec) -> tuple[ExternalModel, str]:
    """With what `explain` and the receipt must say of such a run."""
    wanted = (agent.model or "inherit").strip()
    is_tier = wanted.lower() in (*TIERS, *ALIASES)
    name = DEFAULT if is_tier or wanted.lower() in ("inherit", "auto") else wanted
    unapplied = {
        f"the tier {wanted}": is_tier and wanted.lower() != DEFAULT,
        "effort": agent.effort and agent.runtime != "codex",
        "maxTurns": agent.max_turns,
        "canSpawn": agent.can_spawn,
        "mcpServers": agent.mcp_servers,
        "skills": agent.skills,
        "memory": agent.memory,
        "tool hooks": any(hook.event != "Stop" for hook in agent.hooks),
    }
    note = f"Runs in {agent.runtime}. {UNGATED}"
    if fields := ", ".join(field for field, given in unapplied.items() if given):
        note += f" Not applied: {fields}."
    return ExternalModel(f"{agent.runtime}:{name}", agent.effort), note


def chosen(model: str) -> str | None:
    """The part of an ExternalModel's name that its program is told."""
    name = model.partition(":")[2]
    return None if name == DEFAULT else name


async def priced(usage: Usage, runtime: str, model: str | None, folder: Folder) -> Usage:
    """By `[model_info."RUNTIME:MODEL"]`, else at the list price of the model's maker."""
    if usage.usd is not None or not usage.tokens:
        return usage
    names = f"{runtime}:{model}", f"{runtime}:{DEFAULT}"
    known = folder.config.model_info
    facts = next((known[name] for name in names if name in known), ModelFacts())
    listing = Listing()
    if model and maker_of(model) and None in (facts.input_usd, facts.output_usd):
        endpoint = Endpoint(provider=runtime, api="responses", url=KNOWN["openai"].url)
        listing = await find_listing(endpoint, model, facts, folder.home)
    # The tokens are a sum over many requests, so rates for one long prompt do not apply.
    listing = Listing(rates=listing.amended(names[0], facts).rates[:1])
    usd = listing.cost(usage.input_tokens, usage.cached_tokens, 0, usage.output_tokens)
    return replace(usage, usd=usd)
