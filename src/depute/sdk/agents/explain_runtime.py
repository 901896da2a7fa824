"""What `explain` and `doctor` say of an agent that runs in another program."""

from msgspec import Struct

from depute.core.agent import AgentSpec
from depute.core.errors import DeputeError
from depute.policy.grants import child_grant
from depute.runtimes.external.admission import admit
from depute.sdk.outfitter import Outfitter


class Prospect(Struct, frozen=True):
    refusal: str | None = None
    terms: str = ""
    writes: bool = False
    tools: tuple[str, ...] = ()  # ours, for which the program has its own counterparts


async def prospect(outfitter: Outfitter, agent: AgentSpec) -> Prospect:
    """As a child of the main agent. It starts nothing."""
    grant, policy = child_grant(outfitter.grant, agent), outfitter.policy
    try:
        admission = await admit(agent, grant, policy, outfitter.folder, bool(agent.isolation))
    except DeputeError as error:
        return Prospect(str(error))
    verdict, terms = policy.judge(grant, admission.intent), admission.program.terms
    if verdict.action == "deny":
        return Prospect(verdict.reason)
    if agent.fork:
        return Prospect("An external runtime cannot be a fork.")
    if remedy := admission.program.why_signed_out():
        return Prospect(f"{admission.program.title} is not signed in. {remedy}")
    editors = ("Edit", "Write", "Move", "Delete") * terms.writes
    tools = ("Read", "Grep", "Glob", "Bash", *editors, *("WebSearch",) * terms.search)
    said = f"{admission.intent.summary}. {verdict.reason}".strip()
    return Prospect(None, said, terms.writes, tools)
