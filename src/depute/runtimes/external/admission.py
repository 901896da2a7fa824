"""Whether an external agent can start, and on what terms. `explain` asks the same code."""

from msgspec import Struct

from depute.core.agent import AgentSpec
from depute.core.errors import Denied, UsageError
from depute.core.grant import Grant
from depute.core.tool import Access, Intent
from depute.policy.judge import Policy
from depute.policy.view import is_protected
from depute.runtimes.external.acp import Acp
from depute.runtimes.external.codex import Codex
from depute.runtimes.external.cursor import Cursor
from depute.runtimes.external.launch import find_command
from depute.runtimes.external.model import chosen, model_of
from depute.runtimes.external.program import Program
from depute.runtimes.external.terms import terms_for
from depute.workspace.folder import Folder
from depute.workspace.threads import offload

PROGRAMS: dict[str, type[Program]] = {"codex": Codex, "cursor": Cursor, "acp": Acp}


class Admission(Struct, frozen=True):
    program: Program
    command: list[str]
    intent: Intent  # the one call that the gate judges: starting it


async def admit(
    agent: AgentSpec, grant: Grant, policy: Policy, folder: Folder, isolated: bool
) -> Admission:
    """Raises a DeputeError that says why not."""
    if not (kind := PROGRAMS.get(agent.runtime)):
        known = ", ".join(["native", *PROGRAMS])
        raise UsageError(f"The runtime {agent.runtime!r} is not known. Use one of {known}.")
    sandbox = folder.config.sandbox
    try:
        terms = terms_for(
            grant, policy.mode_for(grant), networked=sandbox.network, contained=kind.contained
        )
    except Denied as error:
        raise Denied(f"The {agent.runtime} runtime cannot be held to its grant. {error}") from None
    program = kind(agent, folder, terms, chosen(model_of(agent)[0].name))
    command = find_command(program)
    access: Access = "network" if terms.network or not kind.contained else "sandbox"
    if not folder.shell.sandboxed:
        await _check_without_sandbox(program, grant, policy, isolated)
        access = "host" if sandbox.kind == "auto" else access
    places = (folder.locate("."),) if terms.writes else ()
    summary = f"{program.title} ({program.setting})"
    intent = Intent("Runtime", "runtime", summary, places, access=access, name=agent.runtime)
    return Admission(program, command, intent)


async def _check_without_sandbox(
    program: Program, grant: Grant, policy: Policy, isolated: bool
) -> None:
    lacking = "depute's sandbox is not in use here"
    if not (program.terms.writes or program.contained):
        raise Denied(f"Nothing would keep {program.title} from writing: {lacking}.")
    view, planner = policy.view(grant), program.folder.shell.enclosure.planner
    exposed = view.denied_elsewhere()
    if not isolated:  # a worktree holds no hidden file, and its merge is judged
        for found in await offload(planner.survey, view, planner.root):
            ruled = program.terms.writes and not is_protected(found.path)
            exposed += [found.path] if found.hidden or ruled else []
    if exposed:
        remedy = "" if exposed[0][:1] == "/" else " Give the agent `isolation: worktree`."
        raise Denied(f"{exposed[0]} cannot be kept from {program.title}: {lacking}.{remedy}")
