"""depute: a coding agent built around subagents. Start with `Session`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depute.core.agent import AgentSpec as AgentSpec
    from depute.core.errors import DeputeError as DeputeError
    from depute.core.errors import UsageError as UsageError
    from depute.core.events import ApprovalAsked as ApprovalAsked
    from depute.core.events import Event as Event
    from depute.core.messages import Image as Image
    from depute.core.messages import Usage as Usage
    from depute.core.report import Receipt as Receipt
    from depute.core.report import Report as Report
    from depute.engine.approvals import Decision as Decision
    from depute.sdk.agents.manager import AgentManager as AgentManager
    from depute.sdk.child import Child as Child
    from depute.sdk.history.sessions import History as History
    from depute.sdk.remote.worker import Worker as Worker
    from depute.sdk.session import Session as Session
    from depute.tools.function import read_only as read_only

# Imported on first use, so that a command that needs none of them starts quickly.
_HOMES = {
    "AgentManager": "sdk.agents.manager",
    "AgentSpec": "core.agent",
    "ApprovalAsked": "core.events",
    "Child": "sdk.child",
    "Decision": "engine.approvals",
    "DeputeError": "core.errors",
    "Event": "core.events",
    "History": "sdk.history.sessions",
    "Image": "core.messages",
    "Receipt": "core.report",
    "Report": "core.report",
    "Session": "sdk.session",
    "Usage": "core.messages",
    "UsageError": "core.errors",
    "Worker": "sdk.remote.worker",
    "read_only": "tools.function",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'depute' has no attribute {name!r}")
    return getattr(import_module(f"depute.{_HOMES[name]}"), name)
