"""The one loop. The main agent and every child run it."""

from depute.core import events as ev
from depute.core.errors import ContextOverflow, ModelUnavailable
from depute.engine.calls import answer_calls
from depute.engine.halt import Halt
from depute.engine.host import Runtime
from depute.engine.request import request
from depute.engine.run import Run
from depute.engine.window import cut_to, is_full, open_prompt, shrink

MAX_REPEATS = 5  # of one failing call
MAX_OBJECTIONS = 2
MAX_TRIES = 4  # of one turn, after an overflow or a change of model


async def converse(run: Run, take_turn: Runtime | None = None) -> None:
    """Return once the run has given its answer. Any other ending raises."""
    record, objections = run.record, 0
    while True:
        if record.calls:
            await answer_calls(run)
        if record.inbox:
            run.log(ev.Delivered())
        if record.reply_due:
            await (take_turn or _take_turn)(run)
        elif run.children or await run.start_owed():
            await run.idle()
        elif objection := await _objection(run):
            if (objections := objections + 1) > MAX_OBJECTIONS:
                raise Halt("failed", f"No usable answer: {objection}")
            run.tell(objection)
        elif not record.inbox:
            return


def _check_limits(run: Run) -> None:
    record, limit = run.record, run.spec.max_turns
    if limit is not None and record.turns - record.first_turn >= limit:
        raise Halt("max_turns", f"Stopped at the limit of {limit} turns (maxTurns, --max-turns).")
    for (tool, _), repeats in record.failures.items():
        if repeats >= MAX_REPEATS:
            raise Halt("failed", f"Stopped: the same {tool} call failed {repeats} times.")


async def _take_turn(run: Run) -> None:
    _check_limits(run)
    for tries_left in reversed(range(MAX_TRIES)):
        prompt = run.prompt or await open_prompt(run)
        if is_full(run, prompt) and await shrink(run):
            prompt = await open_prompt(run)
        try:
            reply = await request(run, prompt, run.model.info.max_output)
        except ContextOverflow as error:
            # Either the window or our count of tokens was wrong: assume a smaller window.
            run.streamed.clear()
            run.window = min(error.window or run.window, prompt.tokens * 4 // 5)
            if not tries_left or not await shrink(run):
                raise
        except Halt:
            # Reports that were paid for are worth an answer, even if they must be cut to afford it.
            if run.parent or not (tries_left and run.record.reports):
                raise
            if not await cut_to(run, run.tree.purse.room_to_answer(run.model, prompt.tokens)):
                raise
        except ModelUnavailable:
            if not tries_left or not _reroute(run):
                raise
            run.streamed.clear()
        else:
            run.streamed.clear()
            run.log(ev.Replied(reply=reply))
            return


def _reroute(run: Run) -> bool:
    """Move a child that has not begun to its parent's model."""
    if run.parent is None or run.record.turns:
        return False
    model, note = run.tree.host.choose_model(run.spec.agent, run.parent.model)
    if model.name == run.model.name or not note:
        return False
    run.model, run.window, run.prompt = model, model.info.context_window, None
    run.log(ev.Rerouted(model=model.name, effort=model.effort, note=run.tree.clean(note)))
    return True


async def _objection(run: Run) -> str | None:
    """Why the last reply cannot stand as the answer."""
    reply, schema = run.record.last_reply, run.spec.output_schema
    if reply is None:
        return None
    if reply.stop == "refusal":
        raise Halt("failed", "The model refused to answer.")
    if reply.stop == "length":
        return "The reply was cut off at the output limit. Go on from exactly where it stopped."
    if not reply.text.strip() and not run.record.text.strip():
        return "The reply was empty. Say what you did and what you found."
    if schema is not None:
        from depute.engine.output import parse

        try:
            output = parse(run.record.text, schema)
            if validate := run.tree.validators.get(repr(schema)):
                validate(output)
        except ValueError as error:
            return str(error)
        run.output = output
    hooks = run.kit.hooks
    return await hooks.stop(run.id, run.name, run.record.text) if hooks else None
