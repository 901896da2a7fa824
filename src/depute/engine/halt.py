from depute.core.report import Status


class Halt(Exception):
    """How a run ends. Raise it to end one early."""

    def __init__(self, status: Status, error: str | None = None, resumable: bool = False) -> None:
        super().__init__(error)
        self.status: Status = status
        self.error = error
        self.resumable = resumable


def interrupted() -> Halt:
    return Halt("cancelled", "Interrupted.", resumable=True)


def cancelled_by_user() -> Halt:
    return Halt("cancelled", "Cancelled by the user.")
