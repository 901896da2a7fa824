"""Whole first requests, as snapshots. UPDATE_SNAPSHOTS=1 rewrites them."""

import json
import os
import re
from pathlib import Path

import pytest

BUILTINS = ["explorer", "plan", "code-reviewer", "advisor", "default", "editor", "general"]
MOST_BYTES = {"main": 12_000, "explorer": 5_000}


@pytest.mark.parametrize("name", ["main", *BUILTINS])
async def test_first_request(model, session, project, name):
    model.on("The task", "Done")
    async with session(agent=None if name == "main" else name) as s:
        await s.run("The task")
    (request,) = model.requests
    assert len(request.raw) < MOST_BYTES.get(name, 8_000)

    body = dict(request.body)
    body.pop("messages")
    tools = [json.dumps(tool["function"]) for tool in body.pop("tools")]
    text = "\n\n".join([json.dumps(body), *tools, request.system, *request.said]) + "\n"
    text = re.sub(r"(?m)^(Platform|Date): .*", r"\1: …", text.replace(str(project), "WORKSPACE"))
    snapshot = Path(__file__).with_name("snapshots") / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()
