import threading
from typing import Annotated, Literal

import pydantic
import pytest

from depute.core.errors import ToolError, UsageError
from depute.tools.function import FunctionTool, read_only


async def test_the_signature_and_docstring_describe_the_tool(run):
    def find(ticket: Annotated[int, "Its number"], /, state: Literal["open", "shut"] = "open"):
        """Look up a ticket."""
        return {"ticket": ticket, "state": state, "thread": threading.current_thread().name}

    tool = FunctionTool(find)
    assert (tool.name, tool.description, tool.writes) == ("find", "Look up a ticket.", True)
    assert tool.schema["required"] == ["ticket"]
    assert tool.schema["properties"]["ticket"] == {"type": "integer", "description": "Its number"}
    text = (await run.call(tool, ticket=7)).text
    assert text.startswith('{"ticket":7,"state":"open"') and "MainThread" not in text
    assert run.intents[0].kind == "act"
    for wrong in ({"ticket": 1, "state": "lost"}, {"ticket": 1, "sate": "shut"}, {}):
        with pytest.raises(ToolError, match="Wrong arguments for find"):
            await run.call(tool, **wrong)


async def test_an_async_method_can_be_marked_read_only(run):
    class Stock:
        async def level(self, items: list[str] = ["bolts"]) -> str:  # noqa: B006
            return f"no {items[0]}"

    tool = FunctionTool(read_only(Stock().level))
    assert (await run.call(tool)).text == "no bolts"
    assert (tool.writes, run.intents[0].kind) == (False, "query")


async def test_pydantic_models_and_constraints_work(run):
    class Point(pydantic.BaseModel):
        x: int

    def shift(point: Point, by: int = 1) -> Point:
        return Point(x=point.x + by)

    def spend(amount: Annotated[int, pydantic.Field(le=10)]) -> None: ...

    assert (await run.call(FunctionTool(shift), point={"x": 2})).text == '{"x":3}'
    with pytest.raises(ToolError, match="less than or equal to 10"):
        await run.call(FunctionTool(spend), amount=11)


async def test_an_exception_becomes_an_error_result(run):
    def divide(by: int):
        return 1 // by

    outcome = await run.call(FunctionTool(divide), by=0)
    assert outcome.is_error and outcome.text.startswith("ZeroDivisionError")


def test_what_cannot_be_a_tool_is_refused_by_name():
    def wait(event: threading.Event): ...

    with pytest.raises(UsageError, match="wait cannot be a tool"):
        FunctionTool(wait)
    with pytest.raises(UsageError, match="lambda"):
        FunctionTool(lambda: 1)
