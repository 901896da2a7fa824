"""The task list. It lives in the conversation: each call holds the whole list."""

from typing import Literal

from msgspec import Struct

from depute.core.errors import ToolError
from depute.core.tool import Action, Caller, Intent, Outcome, Permit, Tool

MAX_TASKS = 200


class Todo(Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoArguments(Struct):
    todos: list[Todo]


class TodoWrite(Tool[TodoArguments]):
    name = "TodoWrite"
    description = "Keep a task list for work of several steps. Send the whole list each time."
    arguments = TodoArguments

    def prepare(self, arguments: TodoArguments, caller: Caller) -> Action:
        todos = arguments.todos
        if len(todos) > MAX_TASKS:
            raise ToolError(f"A list holds at most {MAX_TASKS} tasks. Group them.")
        if not all(todo.content.strip() for todo in todos):
            raise ToolError("Each task needs some `content`.")
        left = [todo for todo in todos if todo.status != "completed"]
        summary = f"{len(todos) - len(left)} of {len(todos)} done"
        if left:
            current = next((todo for todo in left if todo.status == "in_progress"), None)
            summary += f"; now: {current.content}" if current else f"; next: {left[0].content}"

        async def run(permit: Permit) -> Outcome:
            return Outcome(summary)

        return Action(Intent(self.name, "internal", summary), run)
