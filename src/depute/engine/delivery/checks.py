"""A run's check: a command that the harness runs, under the grant of whoever dispatched the run."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from depute.core import events as ev
from depute.core.errors import Denied
from depute.core.grant import Grant
from depute.core.inheritance import bequeathing
from depute.core.report import Command
from depute.core.text import clip, one_line
from depute.core.tool import Intent, Permit
from depute.core.workspace import Workspace
from depute.engine.gate import authorise
from depute.engine.halt import Halt
from depute.engine.run import Run
from depute.engine.work import work

TIMEOUT = 1800.0
MAX_OUTPUT = 8000


class Result(Struct, frozen=True):
    exit_code: int | None  # None: it ran out of time
    output: str

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    @property
    def ending(self) -> str:
        return "ran out of time" if self.exit_code is None else f"exited with {self.exit_code}"


def dispatcher_grant(run: Run) -> Grant:
    """What a coordinator may only pass on counts here, since the work is its child's."""
    if run.parent and run.parent.spec.attempts > 1:
        run = run.parent
    return replace(run.outer_grant, withheld=())


@contextmanager
def waiting(run: Run) -> Iterator[None]:
    """While it waits for a check or a merge, a run holds no slot and its clock stands still."""
    run.leave_slot()
    run.show(ev.Phase(phase="waiting"))
    with run.clock_paused(ancestors=False):
        yield


class Check:
    def __init__(self, run: Run, command: str) -> None:
        self.command = command
        self.grant = dispatcher_grant(run)
        self.failures = 0
        self._run = run
        self._permit = Permit()
        self._approved_untrusted: bool | None = None

    async def admit(self) -> None:
        """Raise Halt if it could never run, before any work is wasted on it."""
        if reason := await self._run.workspace.why_unrunnable(self.command):
            raise Halt("failed", f"The check `{one_line(self.command)}` cannot run: {reason}.")
        await self.authorise()

    async def authorise(self) -> None:
        """One yes covers every time that it runs, unless the run has read untrusted text since."""
        run, untrusted = self._run, self._run.record.evidence.untrusted
        intent = Intent("Bash", "command", summary=f"check: {self.command}", command=self.command)
        asks = run.tree.policy.judge(self.grant, intent, untrusted).action == "ask"
        if asks and self._approved_untrusted == untrusted:
            return
        try:
            self._permit = await authorise(run, intent, grant=self.grant)
        except Denied as error:
            run.log(ev.Refused(tool="Bash", reason=run.tree.clean(str(error))))
            raise Halt(
                "failed", f"The check `{one_line(self.command)}` may not run. {error}"
            ) from None
        self._approved_untrusted = untrusted

    async def run_in(self, folder: Workspace) -> Result:
        run, tree = self._run, self._run.tree
        timeout = run.spec.timeout or TIMEOUT
        async with tree.check_slots:
            await tree.writer.committed()
            with bequeathing(run.terms):  # the task may be a map's, or the merge queue's
                ran = await folder.check(
                    self.command,
                    owner=f"{run.id}-check",
                    view=tree.policy.view(self.grant),
                    read_only=self._permit.read_only,
                    timeout=timeout,
                )
        output = clip(tree.clean(ran.output), MAX_OUTPUT)
        if ran.timed_out:
            return Result(None, f"{output}\n[stopped after {timeout:g} s]")
        return Result(ran.exit_code, output)

    async def insist(self) -> None:
        """Have a run that is not isolated work until the check passes where it works."""
        run = self._run
        while True:
            await work(run)
            await self.authorise()
            with waiting(run):
                self.record(result := await self.run_in(run.workspace))
            if not result.passed:
                self.send_back(result)
            elif not run.record.inbox:
                return

    async def once(self) -> None:
        """Run it in the run's folder, and raise Halt unless it passes."""
        await self.authorise()
        self.record(result := await self.run_in(self._run.workspace))
        if not result.passed:
            raise self._failed(result)

    def record(self, result: Result) -> None:
        command = Command(self._run.tree.clean(self.command), result.exit_code)
        self._run.log(ev.Checked(check=command, output=result.output))

    def send_back(self, result: Result, context: str = "") -> None:
        """Give a failure to the run, or raise Halt if it has had all its tries."""
        self.failures += 1
        if self.failures > self._run.tree.limits.check_retries:
            raise self._failed(result)
        self._run.tell(
            f"Not done yet: the check `{self.command}` {result.ending}. {context}"
            f"Fix the cause, then answer again.\n<output>\n{result.output}\n</output>"
        )

    def _failed(self, result: Result) -> Halt:
        tail = " ".join(result.output[-400:].split())
        reason = f"The check `{one_line(self.command)}` {result.ending}. {tail}"
        return Halt("check_failed", reason.strip())


def with_item(command: str, item: str | None) -> str:
    """Put an item into a command as plain text, whether or not `{item}` stands within quotes."""
    if item is None:
        return command
    quoted = shlex.quote(item)
    opened = [""]

    def fill(match: re.Match[str]) -> str:
        token, within = match[0], opened[-1]
        if token == "{item}":
            if quoted == item:
                return item
            if "`" in opened:  # the shell takes one level of backslashes off what is in backticks
                raise Halt("failed", "In a check, write $(…) and not backticks around {item}.")
            return f"{within}{quoted}{within}" if within in ("'", '"') else quoted
        if within == "'":
            if token.endswith("'"):
                opened.pop()
        elif token == within or (token == ")" and within in ("$(", "(")):
            opened.pop()
        elif token in ("$(", "`") or (within != '"' and token in ("'", '"', "(")):
            opened.append(token)
        return token

    return re.sub(r"""\{item\}|\\[^{]|\$\(|["'`()]""", fill, command)
