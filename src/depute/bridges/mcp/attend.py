"""One call's wait for a job: it sends progress, and puts the job's approvals to the user.

Older clients are asked while the call is open. Since protocol 2026-07-28 a server cannot ask:
the call returns the question, and the client calls again with the answer.
"""

import asyncio
import time
from typing import Any, cast

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from depute.bridges.mcp.job import Job
from depute.bridges.wording import choices, particulars, question
from depute.core.events import Answer, ApprovalAsked
from depute.engine.approvals import Decision

TICK = 0.1  # seconds between looks at a job
HEARTBEAT = 10.0  # seconds; some clients give up on a call that is silent
MAX_ROUNDS = 8  # of questions in one call; the official client gives up at 10

Context = ServerRequestContext[Any, Any]


def can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


async def attend(
    context: Context, job: Job, patience: float, rounds: int = 0
) -> types.InputRequiredResult | None:
    """Return when the job ends, when `patience` seconds have passed, or with a question."""
    deadline, progress = time.monotonic() + patience, _Progress(context, job)
    while not job.ended.done():
        await progress.send()
        if can_ask(context) and not job.asking and (waiting := job.approvals):
            if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                await _ask(context, job, waiting[0], progress)
            elif rounds < MAX_ROUNDS:
                asked: types.InputRequests = {
                    waiting[0].id: types.ElicitRequest(params=_form(waiting[0]))
                }
                state = f"{rounds + 1} {job.id}"
                return types.InputRequiredResult(input_requests=asked, request_state=state)
            else:
                return None
        elif (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([job.ended], timeout=min(TICK, left))
        else:
            return None
    if job.counts:
        await progress.send()
    return None


def take_answers(job: Job, responses: dict[str, Any]) -> None:
    for request in job.approvals:
        if isinstance(response := responses.get(request.id), types.ElicitResult):
            job.session.answer(request.id, _decision(request, response))


async def _ask(context: Context, job: Job, request: ApprovalAsked, progress: "_Progress") -> None:
    form = _form(request)
    asking = asyncio.create_task(
        context.session.elicit_form(form.message, form.requested_schema, context.request_id)
    )
    job.asking = True
    try:
        while not asking.done() and request in job.approvals:
            await progress.send()
            await asyncio.wait([asking], timeout=TICK)
        if asking.done():
            job.session.answer(request.id, _decision(request, asking.result()))
    except (MCPError, ValueError) as error:
        job.session.answer(request.id, Decision("no", f"The client could not ask: {error}"))
    finally:
        job.asking = False
        asking.cancel()


def _form(request: ApprovalAsked) -> types.ElicitRequestFormParams:
    options = choices(request)
    fields = {
        "answer": {
            "type": "string",
            "title": "Answer",
            "enum": list(options),
            "enumNames": list(options.values()),
            "default": "once",
        },
        "message": {"type": "string", "title": "If you refuse, what should it do instead?"},
    }
    return types.ElicitRequestFormParams(
        message=f"{question(request)}\n\n{particulars(request)}",
        # Required, so that a client that accepts empty forms by itself approves nothing.
        requested_schema={"type": "object", "properties": fields, "required": ["answer"]},
    )


def _decision(request: ApprovalAsked, response: types.ElicitResult) -> Decision:
    content = response.content or {}
    answer, message = str(content.get("answer")), str(content.get("message") or "")
    agreed = response.action == "accept" and answer in choices(request)
    return Decision(cast(Answer, answer) if agreed else "no", message)


class _Progress:
    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._job = context, job
        self._wanted = (context.meta or {}).get("progress_token") is not None
        self._said: tuple[str, int] | None = None
        self._at = 0.0
        self._repeats = 0

    async def send(self) -> None:
        if not self._wanted:
            return
        done, total = self._job.counts or (0, None)
        news, now = (self._job.progress(), done), time.monotonic()
        if self._said and (self._said[1] == total or (news == self._said and now < self._at)):
            return
        self._repeats = self._repeats + 1 if self._said and self._said[1] == done else 0
        self._said, self._at = news, now + HEARTBEAT
        # The number must grow each time, even while a map's count stands still.
        extra = self._repeats if total is None else self._repeats / (self._repeats + 1000)
        await self._context.session.report_progress(done + extra, total, news[0])
