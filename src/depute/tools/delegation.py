"""Agent, AgentMap and AgentControl: how a model starts, steers and hears from its children."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from depute.agents.offer import Offer
from depute.core.agent import MAX_ATTEMPTS, AgentSpec, Isolation, Task
from depute.core.errors import ToolError, UsageError
from depute.core.events import Collected
from depute.core.labels import usage_label
from depute.core.report import Report
from depute.core.text import count, one_line
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool, View
from depute.engine.digest import digest
from depute.engine.halt import Halt
from depute.engine.mapping import map_for_model
from depute.engine.run import Run

if TYPE_CHECKING:
    from depute.workspace.folder import Folder

MAX_LISTED = 50


def _doc(text: str) -> Meta:
    return Meta(description=text)


def _call_of(caller: Caller) -> tuple[Run, str]:
    """The calling run, and `TURN.POSITION`, by which a replay finds what this call started."""
    parent = cast(Run, caller)
    return parent, f"{parent.record.turns}.{parent.position}"


Check = Annotated[str | None, _doc("A command that must pass before it counts as done")]
Isolated = Annotated[Isolation | None, _doc("Work in a private copy, merged back at the end")]
Schema = Annotated[dict[str, Any] | None, _doc("JSON Schema that its answer must fit")]


class AgentArguments(Struct, kw_only=True):
    subagent_type: str | None = None
    description: Annotated[str, _doc("A few words, shown to the user")] = ""
    prompt: Annotated[str, _doc("The whole task: it sees nothing else")]
    background: Annotated[bool | None, _doc("Return at once; its report comes later")] = None
    isolation: Isolated = None
    check: Check = None
    attempts: Annotated[int | None, _doc("Isolated tries; the first to pass check wins")] = None
    fork: Annotated[bool | None, _doc("Give it this whole conversation too")] = None
    output_schema: Schema = None
    system_prompt: Annotated[str | None, _doc("With tools: a one-off agent, not a type")] = None
    tools: list[str] | None = None


class Agent(Tool[AgentArguments]):
    name = "Agent"
    description = "Hand a self-contained task to a subagent and get its report."
    arguments = AgentArguments

    def __init__(self, offer: Offer, one_offs: bool) -> None:
        self._offer, self._one_offs = offer, one_offs

    def prepare(self, arguments: AgentArguments, caller: Caller) -> Action:
        parent, key = _call_of(caller)
        if not arguments.prompt.strip():
            raise ToolError("The prompt is empty. Say what the subagent is to do.")
        if not 0 <= (arguments.attempts or 0) <= MAX_ATTEMPTS:
            raise ToolError(f"attempts is a number from 1 to {MAX_ATTEMPTS}.")
        agent = self._agent(arguments)
        task = Task(
            agent,
            arguments.prompt,
            arguments.description,
            background=agent.background if arguments.background is None else arguments.background,
            isolation=arguments.isolation,
            check=arguments.check or None,
            attempts=arguments.attempts or 1,
            fork=arguments.fork,
            output_schema=_checked(arguments.output_schema),
        )

        async def run(permit: Permit) -> Outcome:
            try:
                child = await parent.tree.spawn(parent, key, task)
            except Halt as refusal:
                raise ToolError(f"{refusal.error} Go on without it.") from None
            return await _await(parent, child, wait=not task.background)

        summary = f"{agent.name}: {task.description or one_line(task.prompt, 60)}"
        return Action(Intent(self.name, "delegate", summary, name=agent.name), run)

    def _agent(self, arguments: AgentArguments) -> AgentSpec:
        if arguments.subagent_type:
            return self._offer.get(arguments.subagent_type)
        if not arguments.system_prompt:
            raise ToolError("Give subagent_type, or system_prompt and tools for a one-off agent.")
        if not self._one_offs:
            raise ToolError("This session offers no one-off agents. Give subagent_type.")
        return one_off(arguments.system_prompt, arguments.tools)


def one_off(prompt: str, tools: list[str] | None) -> AgentSpec:
    from depute.agents.tool_names import translate

    rules: list[str] = []
    for tool in tools or ():
        known = translate(tool)
        rules += (tool,) if known is None else known
    return AgentSpec("one-off", prompt=prompt, tools=None if tools is None else tuple(rules))


class MapArguments(Struct):
    subagent_type: str
    prompt: Annotated[str, _doc("The task, with {item} where each item goes")]
    items: list[str | int] | None = None
    glob: Annotated[str | None, _doc("Instead of items: the files that match")] = None
    isolation: Isolation | None = None
    check: Annotated[str | None, _doc("May use {item}")] = None
    output_schema: dict[str, Any] | None = None


class AgentMap(Tool[MapArguments]):
    name = "AgentMap"
    description = "Run one subagent for each item, in parallel, and get a digest of the reports."
    arguments = MapArguments

    def __init__(self, offer: Offer) -> None:
        self._offer = offer

    def prepare(self, arguments: MapArguments, caller: Caller) -> Action:
        parent, key = _call_of(caller)
        if "{item}" not in arguments.prompt:
            raise ToolError("The prompt needs {item}, where each item goes.")
        if bool(arguments.items) == bool(arguments.glob):
            raise ToolError("Give either items or glob.")
        task = Task(
            self._offer.get(arguments.subagent_type),
            arguments.prompt,
            isolation=arguments.isolation,
            check=arguments.check or None,
            output_schema=_checked(arguments.output_schema),
        )

        async def run(permit: Permit) -> Outcome:
            # A resume must find the items it had, though its children may have added files.
            items = parent.record.maps.get(key) or await self._items(arguments, parent)
            begun = [*parent.record.reports, *parent.record.unfinished]
            new = len(items) - len({run for run in begun if run.startswith(f"{parent.id}.{key}-")})
            try:
                await parent.tree.purse.make_room(new)
            except Halt as refusal:
                raise ToolError(f"{refusal.error} There are {len(items)} items.") from None
            return await map_for_model(parent, key, task, items)

        over = arguments.glob or count(len(arguments.items or ()), "item")
        intent = Intent(self.name, "delegate", f"{task.agent.name}: {over}", name=task.agent.name)
        return Action(intent, run)

    async def _items(self, arguments: MapArguments, parent: Run) -> tuple[str, ...]:
        if not arguments.glob:
            return tuple(map(str, arguments.items or ()))
        return await matching_files(cast("Folder", parent.workspace), arguments.glob, parent.view)


async def matching_files(folder: Folder, glob: str, view: View) -> tuple[str, ...]:
    from depute.workspace.search import glob_files

    if not (names := tuple(await glob_files(folder.guard, glob, view, folder.env))):
        raise ToolError(f"No file matches {glob}.")
    return names


class ControlArguments(Struct):
    action: Literal["status", "wait", "send", "cancel", "report", "find"]
    id: str = ""
    message: str = ""
    offset: Annotated[int, Meta(ge=0)] = 0


class AgentControl(Tool[ControlArguments]):
    name = "AgentControl"
    description = (
        "Manage your subagents by id. status and wait: one, or all without an id. send: steer a "
        "running one with message, or ask a finished one a follow-up. cancel: stop one. report: "
        "read a report from offset. find: search agent types for the words in message."
    )
    arguments = ControlArguments

    def __init__(self, offer: Offer) -> None:
        self._offer = offer

    def prepare(self, arguments: ControlArguments, caller: Caller) -> Action:
        parent, key = _call_of(caller)

        async def run(permit: Permit) -> Outcome:
            if arguments.action == "find":
                return self._find(arguments.message or arguments.id)
            if arguments.id:
                return await _control(parent, _descendant(parent, arguments.id), arguments, key)
            if arguments.action == "status":
                return Outcome(_statuses(parent))
            if arguments.action != "wait":
                raise ToolError(f"{arguments.action} needs an id.\n{_statuses(parent)}")
            return await _await_all(parent)

        summary = f"{arguments.action} {arguments.id or one_line(arguments.message, 40)}".strip()
        return Action(Intent(self.name, "delegate", summary), run)

    def _find(self, query: str) -> Outcome:
        lines = [f"{a.name}: {one_line(a.description, 300)}" for a in self._offer.find(query)]
        return Outcome("\n".join(lines) or "No agent type matches. Try other words.")


async def _control(
    parent: Run, child: Run | Report, arguments: ControlArguments, key: str
) -> Outcome:
    own = child.id in parent.children or child.id in parent.record.reports
    if arguments.action in ("send", "wait", "cancel") and not own:
        raise ToolError(f"{child.id} was started by one of your subagents. Address that one.")
    match arguments.action, child:
        case "report", Report():
            return Outcome(digest(child, arguments.offset))
        case "send", _:
            if not arguments.message.strip():
                raise ToolError("send needs a message.")
            was_running = isinstance(child, Run) and not child.ending
            child = await parent.tree.follow_up(parent, child.id, arguments.message, key)
            if was_running:
                return Outcome(f"Sent. {child.id} reads it before its next turn.")
            return await _await(parent, child)
        case "cancel", Run():
            child.stop(Halt("cancelled", "Cancelled by its parent."))
            return Outcome((await _await(parent, child)).text)
        case "wait", _:
            return await _await(parent, child)
    return Outcome(_status(child))


async def _await(parent: Run, child: Run | Report, wait: bool = True) -> Outcome:
    if wait and (report := await parent.tree.collect(parent, child)):
        return Outcome(digest(report), report.status != "completed")
    return Outcome(
        f"{child.id} is working in the background. Its report comes to you as a message when it "
        "ends, so carry on or end your turn; do not poll."
    )


async def _await_all(parent: Run) -> Outcome:
    """Reports stay in the inbox until the last is in, so that no interruption can lose one."""
    parent.leave_slot()
    while parent.children:
        await parent.changed()
    waiting = [message for message in parent.record.inbox if message.child]
    for message in waiting:
        parent.log(Collected(child=message.child or ""))
    return Outcome("\n".join(message.text for message in waiting) or "No subagent is running.")


def _descendant(parent: Run, run_id: str) -> Run | Report:
    run_id = run_id.strip()
    if run_id.startswith(f"{parent.id}."):
        if run := parent.tree.runs.get(run_id):
            return run
        records = [parent.record, *(child.record for child in parent.children.values())]
        for record in records:
            for child in record.reports.values():
                if run_id.startswith(child.id):
                    for report in child.walk():
                        if report.id == run_id:
                            return report
    raise ToolError(f"You have no subagent {one_line(run_id)!r}.\n{_statuses(parent)}")


def _statuses(parent: Run) -> str:
    children: dict[str, Run | Report] = {**parent.record.reports, **parent.children}
    lines = [_status(child) for child in list(children.values())[-MAX_LISTED:]]
    if len(children) > MAX_LISTED:
        lines.insert(0, f"The last {MAX_LISTED} of {len(children)}:")
    return "\n".join(lines) or "You have started no subagent."


def _status(child: Run | Report) -> str:
    if isinstance(child, Report):
        about, state = f"{child.agent}: {child.description}", str(child.status)
        calls, usage = child.receipt.tool_calls, child.usage
    else:
        about = f"{child.name}: {child.spec.description}"
        calls, usage = child.record.evidence.calls, child.record.usage
        state = "running" if child.has_slot or child.record.turns else "queued"
    return f"{child.id} ({about}) {state}; {count(calls, 'tool call')}; {usage_label(usage)}"


def _checked(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    if not schema:
        return None
    from depute.engine.output import schema_for

    try:
        return schema_for(schema)
    except UsageError as error:
        raise ToolError(str(error)) from None
