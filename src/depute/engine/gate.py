"""The one gate: grant, deny rules, guards and mode; then hooks; then approval."""

from collections.abc import Callable

from depute.core.errors import Denied
from depute.core.grant import Grant
from depute.core.tool import Intent, Permit
from depute.engine.run import Run


async def authorise(
    run: Run,
    intent: Intent,
    preview: Callable[[], str] | None = None,
    arguments: str | None = None,
    grant: Grant | None = None,
) -> Permit:
    """Return the terms on which a call may run, or raise Denied.

    Hooks see only a model's own calls, which come with `arguments`. What the harness does for a
    run's dispatcher, such as a check or a merge, is judged under the dispatcher's `grant`.
    """
    folder = run.outer_workspace if grant else run.workspace
    # An edit in a worktree is a draft. The merge that makes it real is what asks.
    draft = folder is not run.tree.workspace and intent.kind == "edit"
    draft = draft and not any(place.name.startswith("/") for place in intent.places)
    grant = grant or run.grant
    verdict = run.tree.policy.judge(grant, intent, run.record.evidence.untrusted, draft)
    if verdict.action == "deny":
        raise Denied(verdict.reason)
    hooks = arguments is not None and run.kit.hooks
    if hooks and (reason := await hooks.before(run.id, run.name, intent.tool, arguments or "")):
        raise Denied(reason)
    if verdict.action == "ask":
        await run.tree.approvals.ask(run, grant, intent, verdict, preview)
    return verdict.permit


def has_effects(run: Run, intent: Intent) -> bool:
    """Such a call keeps its order, and is recorded before it runs."""
    if intent.kind == "command":
        return not run.tree.policy.judge(run.grant, intent).permit.read_only
    return intent.kind in ("edit", "act")
