"""The five tools, as a caller's model sees them."""

from typing import Annotated, Any

from mcp import types
from msgspec import Meta, Struct

from depute.core.schema import schema_of
from depute.tools.delegation import Check, Isolated, Schema

INSTRUCTIONS = (
    "Hand self-contained tasks to depute's subagents. Each works in its own context and returns a "
    "short report, with a receipt of what it really read, changed and ran. Trust the receipt over "
    "the text. A result whose status is running is not an answer yet: call status with its id."
)


def _doc(text: str) -> Meta:
    return Meta(description=text)


Background = Annotated[bool, _doc("Return at once; get the result with status")]


class Arguments(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class ListAgents(Arguments, kw_only=True):
    query: Annotated[str, _doc("Words to look for; leave out for all")] = ""


class Dispatch(Arguments, kw_only=True):
    subagent_type: Annotated[str | None, _doc("A name from list_agents")] = None
    prompt: Annotated[str, _doc("The whole task: it sees nothing else")]
    description: Annotated[str, _doc("A few words, shown to the user")] = ""
    output: Schema = None
    isolation: Isolated = None
    check: Check = None
    attempts: Annotated[int, _doc("Isolated tries; the first to pass check wins")] = 1
    fork: Annotated[bool | None, _doc("No use here: it cannot see your conversation")] = None
    system_prompt: Annotated[str | None, _doc("With tools: a one-off agent, not a type")] = None
    tools: list[str] | None = None
    background: Background = False


class Map(Arguments, kw_only=True):
    subagent_type: str
    prompt: Annotated[str, _doc("The task, with {item} where each item goes")]
    items: list[str | int] | None = None
    glob: Annotated[str | None, _doc("Instead of items: the files that match")] = None
    output: Schema = None
    isolation: Isolated = None
    check: Check = None
    final_check: Annotated[str | None, _doc("A command to run once, after the last item")] = None
    background: Background = False


class Status(Arguments, kw_only=True):
    id: Annotated[str | None, _doc("Leave out to list what is running")] = None
    wait: Annotated[bool, _doc("Wait a while for it to end")] = True
    offset: Annotated[int, Meta(ge=0, description="Where a long result goes on")] = 0


class Cancel(Arguments, kw_only=True):
    id: str


_TOOLS: dict[str, tuple[type[Arguments], str]] = {
    "list_agents": (ListAgents, "List the subagents that dispatch and map can start."),
    "dispatch": (
        Dispatch,
        "Give one task to a subagent and get its report. explorer searches and reads, plan drafts "
        "a plan, code-reviewer reviews, general edits and runs commands; list_agents has the rest.",
    ),
    "map": (Map, "Run one subagent for each item, many at once, and get every report."),
    "status": (Status, "Get the progress or the result of a dispatch, a map or any subagent."),
    "cancel": (Cancel, "Stop a dispatch, a map or one subagent, and get what it did so far."),
}
ARGUMENTS = {name: kind for name, (kind, _) in _TOOLS.items()}


def listing() -> list[types.Tool]:
    def annotations(name: str) -> Any:
        return types.ToolAnnotations(read_only_hint=name in ("list_agents", "status"))

    return [
        types.Tool(
            name=name, description=text, input_schema=schema_of(kind), annotations=annotations(name)
        )
        for name, (kind, text) in _TOOLS.items()
    ]
