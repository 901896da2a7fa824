"""The operating system's sandbox: a `plan` lays out what a program may see, and `bubblewrap`
(Linux) or `seatbelt` (macOS) turns that layout into a command line."""

import sys
from collections.abc import Mapping

from depute.core.config import Sandbox
from depute.core.files import AnyPath


def sandbox_problem(config: Sandbox, env: Mapping[str, str], workspace: AnyPath) -> str | None:
    """Why commands cannot be sandboxed here, with the remedy. None if they can, or already are."""
    if config.kind == "external":
        return None
    from depute.workspace.sandbox import bubblewrap, seatbelt

    problem = seatbelt.problem() if sys.platform == "darwin" else bubblewrap.problem(env, workspace)
    return problem and f"{problem} If depute already runs in a sandbox, pass --sandbox external."
