"""What `run`, `map` and `resume` share: progress, approvals, signals, output and exit status."""

import argparse
import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from depute.cli.options import session_arguments
from depute.cli.progress import Progress
from depute.core.errors import DeputeError
from depute.core.report import Report
from depute.core.text import printable
from depute.engine.digest import answer, never_began
from depute.sdk.session import Session

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Headless:
    def __init__(self, args: argparse.Namespace, **arguments: Any) -> None:
        self._args = args
        self._signal = 0
        self._failed = False
        self._unwritable: OSError | None = None
        self._command: asyncio.Task[Any] | None = None  # while the session is open
        self.progress = Progress(args.quiet)
        arguments = session_arguments(args) | arguments
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            from depute.cli.questions import Questions

            questions = Questions(self.progress)
            arguments |= {"approve": questions.approve, "on_limit": questions.go_on}
        self.session = Session(notify=self.progress.warn, **arguments)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Session]:
        loop = asyncio.get_running_loop()
        with self.progress:
            async with self.session as session:
                session.subscribe(self.progress.hear)
                if self._args.events:
                    session.subscribe(self._print_json, deltas=True)
                for number in _SIGNALS:
                    if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
                        loop.add_signal_handler(number, self._interrupt, number)
                self._command = asyncio.current_task()
                try:
                    yield session
                except asyncio.CancelledError:
                    raise SystemExit(128 + (self._signal or signal.SIGINT)) from None
                finally:
                    self._command = None

    def _interrupt(self, number: int) -> None:
        self._signal = number
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        if self._command and self.session.busy:
            self.session.interrupt()
        elif self._command:  # or work that has not begun would go ahead
            self._command.cancel()

    def print(self, report: Report) -> None:
        """Print a report, and let it count toward the exit status."""
        faults = [fault for fault in self._args.fail_on if _has(report, fault)]
        self._failed |= report.status != "completed" or bool(faults)
        if self._args.json:
            self._print_json(report)
        elif not self._args.events and (text := _shown(report)):
            self._write(printable(text).encode(errors="replace"))
        if faults:
            self.progress.warn(f"{report.id} fails on: {', '.join(faults)}.")

    def _print_json(self, value: object) -> None:
        self._write(msgspec.json.encode(value))

    def _write(self, line: bytes) -> None:
        try:
            with self.progress.aside(sys.stdout):
                sys.stdout.buffer.write(line + b"\n")
                sys.stdout.buffer.flush()
        except OSError as error:  # nobody gets the results, so stop paying for them
            self._unwritable = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if self._command:
                self.session.interrupt()

    @property
    def exit_status(self) -> int:
        if isinstance(error := self._unwritable, BrokenPipeError):
            raise error
        if error:
            raise DeputeError(f"Standard output cannot be written: {error.strerror}.")
        return 128 + self._signal if self._signal else int(self._failed)


def _has(report: Report, fault: str) -> bool:
    receipts = [run.receipt for run in report.walk()]
    if fault == "denied":
        return any(receipt.denied for receipt in receipts)
    return any(cited.status != "seen" for receipt in receipts for cited in receipt.citations)


def _shown(report: Report) -> str:
    text = answer(report)
    if report.item is None or never_began(report):
        return text
    return f"## {report.item}\n{text if report.status == 'completed' else report.status}\n"
