"""What every wizard offers for a new agent."""

from typing import Any

from depute.agents.tool_names import EDIT, READ

ACCESS: dict[str, tuple[str, dict[str, Any]]] = {
    "read": ("Read only", {"tools": [*READ, "Skill"], "readOnly": True}),
    "run": ("Read and run commands", {"tools": [*READ, "Skill", "Bash"], "readOnly": None}),
    "edit": (
        "Read, edit and run commands",
        {"tools": [*READ, *EDIT, "Skill", "Bash", "TodoWrite"], "readOnly": None},
    ),
}
MODELS = {
    "inherit": "The same as its parent",
    "instant": "Fast and cheap",
    "default": "Your default model",
    "high": "Stronger",
    "max": "The strongest",
}
PLACES = {"project": "This project, in .depute/agents", "user": "All your projects"}
