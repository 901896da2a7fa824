"""One model request: take a slot, reserve its cost, commit the record, send, settle."""

from asyncio import CancelledError

from depute.core.messages import Reply, Usage
from depute.engine.prompt import Prompt
from depute.engine.purse import worst_case
from depute.engine.run import Run

LEAST_ROOM = 256


class _Silent:
    def delta(self, text: str, thinking: bool = False) -> None: ...
    def retrying(self, reason: str) -> None: ...


async def request(run: Run, prompt: Prompt, max_output: int, aside: bool = False) -> Reply:
    """An `aside` is no part of the conversation, so nobody sees it stream."""
    model, purse, is_main = run.model, run.tree.purse, run.parent is None
    if not run.has_slot:
        await run.take_slot()
    tokens = prompt.billed_tokens
    # Some servers refuse an output limit that passes the window, and our count is an estimate.
    room = run.window * 31 // 32 - prompt.tokens
    output = min(max_output, model.info.max_output, max(LEAST_ROOM, room))
    held = worst_case(model, max(prompt.most_tokens, purse.surprise), output)
    if is_main:
        purse.keep_for_answer(model, tokens)
    if not purse.try_reserve(held, is_main):
        with run.clock_paused():
            held = await purse.reserve(model, held, tokens, is_main)
    used, sent = Usage(), False
    try:
        await run.tree.writer.committed()
        sent, run.thought = True, 0
        reply = await prompt.thread.reply(held.output_tokens, _Silent() if aside else run)
        used = reply.usage
        if not used.tokens:  # a server that reports no usage must not make the budget endless
            used = worst_case(model, tokens, len(reply.text) // 3)
        return reply
    except BaseException as error:
        if sent and not aside and (estimate := run.broke_off()):
            used = estimate
        elif sent and isinstance(error, CancelledError):
            used = worst_case(model, tokens, 0)  # it may be billed, though nothing came of it
        raise
    finally:
        purse.settle(held, used)
