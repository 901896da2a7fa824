"""One queue of approvals for the whole tree."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, get_args

from msgspec import Struct

from depute.core.errors import Denied
from depute.core.events import Answer, ApprovalAnswered, ApprovalAsked
from depute.core.grant import Grant
from depute.core.tool import Intent
from depute.policy.judge import Policy, Verdict

if TYPE_CHECKING:
    from depute.engine.run import Run


class Decision(Struct, frozen=True):
    answer: Answer
    message: str = ""  # reaches the agent when the answer is no
    by: str | None = None


# True means once, and a string that is not an Answer means no, with that message.
Approve = Callable[[ApprovalAsked], Awaitable[Decision | bool | str | None]]


class _Waiting(Struct):
    request: ApprovalAsked
    grant: Grant
    intent: Intent
    untrusted: bool
    decision: asyncio.Future[Decision]


class Approvals:
    def __init__(
        self,
        policy: Policy,
        approve: Approve | None,
        remember: Callable[[Sequence[str], bool], None],
    ) -> None:
        """`remember(rules, always)` makes a yes last for the session, or beyond it."""
        self._policy, self._approve, self._remember = policy, approve, remember
        self._waiting: dict[str, _Waiting] = {}
        self._server: asyncio.Task[None] | None = None

    @property
    def possible(self) -> bool:
        return self._approve is not None

    @property
    def pending(self) -> list[ApprovalAsked]:
        return [entry.request for entry in self._waiting.values() if not entry.decision.done()]

    async def ask(
        self,
        run: Run,
        grant: Grant,
        intent: Intent,
        verdict: Verdict,
        preview: Callable[[], str] | None,
    ) -> None:
        """Return on a yes, and raise Denied on a no."""
        if self._approve is None:
            flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in verdict.rules)
            raise Denied(
                f"{verdict.reason} Nobody is here to approve it, so it was refused. "
                f"The user can allow it with {flags or '--mode bypass'}."
            )
        clean, untrusted = run.tree.clean, run.record.evidence.untrusted
        request = ApprovalAsked(
            id=run.tree.new_id(),
            ancestors=tuple(ancestor.name for ancestor in run.ancestors()),
            tool=intent.tool,
            summary=clean(intent.summary),
            preview=clean(preview() if preview else intent.command or intent.url),
            reason=clean(verdict.reason),
            rules=tuple(map(clean, verdict.rules)),
            contained=self._policy.contains(grant, intent, untrusted),
        )
        run.log(request)
        future: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        self._waiting[request.id] = _Waiting(request, grant, intent, untrusted, future)
        if not self._server or self._server.done():
            self._server = asyncio.create_task(self._serve(self._approve))
        decision = Decision("no", "The run ended first.")
        try:
            with run.clock_paused():
                run.leave_slot()
                decision = await future
        finally:
            del self._waiting[request.id]
            said = clean(decision.message)
            run.log(
                ApprovalAnswered(
                    id=request.id, answer=decision.answer, message=said, by=decision.by
                )
            )
        if decision.answer == "no":
            raise Denied(f"The user said no. {said or 'Do not try it another way.'}")
        await run.take_slot()

    def answer(self, request: str, decision: Decision) -> bool:
        """Settle a request, and any that are identical or that its answer now allows."""
        if not (entry := self._waiting.get(request)) or entry.decision.done():
            return False
        if decision.answer in ("session", "always"):
            self._remember(entry.request.rules, decision.answer == "always")
        for other in self._waiting.values():
            same = other.intent == entry.intent and other.request.preview == entry.request.preview
            if same and other.untrusted <= entry.untrusted and not other.decision.done():
                other.decision.set_result(decision)
        self.reconsider(decision.by)
        return True

    def reconsider(self, by: str | None = None) -> None:
        """Judge the waiting requests again, after the mode or the rules changed."""
        for entry in self._waiting.values():
            verdict = self._policy.judge(entry.grant, entry.intent, entry.untrusted)
            if verdict.action != "ask" and not entry.decision.done():
                answer: Answer = "once" if verdict.action == "allow" else "no"
                entry.decision.set_result(Decision(answer, verdict.reason, by))

    async def _serve(self, approve: Approve) -> None:
        """Put requests to the callback one at a time. One settled meanwhile is withdrawn."""
        while pending := self.pending:
            entry = self._waiting[pending[0].id]
            asking = asyncio.create_task(self._put(approve, entry))
            await asyncio.wait([entry.decision])
            asking.cancel()
            await asyncio.wait([asking])

    async def _put(self, approve: Approve, entry: _Waiting) -> None:
        try:
            self.answer(entry.request.id, _decision(await approve(entry.request)))
        except Exception as error:
            self.answer(entry.request.id, Decision("no", f"The approval failed: {error}"))


def _decision(reply: Decision | bool | str | None) -> Decision:
    if isinstance(reply, Decision):
        return reply if reply.answer in get_args(Answer) else Decision("no", reply.message)
    if isinstance(reply, str):
        return Decision(reply) if reply in get_args(Answer) else Decision("no", reply)  # type: ignore[arg-type]
    return Decision("once" if reply is True else "no")
