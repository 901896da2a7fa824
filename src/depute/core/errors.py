"""Failures whose message is complete: a face prints it as one line, with no traceback."""


class DeputeError(Exception):
    """The base of every expected failure."""


class UsageError(DeputeError):
    """Wrong usage or settings. The command line exits with status 2."""


class Conflict(UsageError):
    """A name is taken, or an agent or a setting changed since it was read."""


class JournalError(DeputeError):
    """The journal cannot be read or written, so no further work may start."""


class ToolError(DeputeError):
    """A call failed. The model reads the message and the run goes on."""


class Denied(ToolError):
    """The gate refused a call. The receipt lists it."""


class ModelError(DeputeError):
    """A request failed for good, after any retries."""


class ModelUnavailable(ModelError):
    """The server cannot be reached, refuses the key or lacks the model. Another model may do."""


class ContextOverflow(ModelError):
    """The provider says that the prompt does not fit its window."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class WorkspaceError(ToolError):
    """A snapshot, a worktree, a merge or an undo cannot be had."""


class Outdated(WorkspaceError):
    """Changes were not applied, because these paths are no longer what they started from."""

    def __init__(self, paths: list[str]) -> None:
        more = f" and {len(paths) - 10:,} more" if len(paths) > 10 else ""
        super().__init__(f"{', '.join(paths[:10])}{more} changed since")
        self.paths = paths
