import asyncio
import base64
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from acp import PROTOCOL_VERSION, RequestError, schema, spawn_agent_process
from aiohttp import web
from support.scripted import agent, call, hang


class Editor:
    """Keeps what an editor would show."""

    def __init__(self):
        self.updates, self.questions, self.answers = [], [], []
        self.calls = {}

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        fields = update.model_dump(exclude_none=True)
        if update.session_update == "tool_call":
            assert update.tool_call_id not in self.calls
            self.calls[update.tool_call_id] = fields
        elif update.session_update == "tool_call_update":
            self.calls[update.tool_call_id] |= fields

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append((tool_call, options))
        if not self.answers:
            await asyncio.Event().wait()
        chosen = schema.AllowedOutcome(outcome="selected", option_id=self.answers.pop(0))
        return schema.RequestPermissionResponse(outcome=chosen)

    def text(self, kind="agent_message_chunk"):
        return [each.content.text for each in self.updates if each.session_update == kind]

    def shown(self):
        return [(each["title"], each["status"]) for each in self.calls.values()]

    async def say(self, *blocks):
        blocks = [words(each) if isinstance(each, str) else each for each in blocks]
        response = await self.agent.prompt(session_id=self.session, prompt=blocks)
        await asyncio.sleep(0)  # the client gives each notification a task
        return response.stop_reason


def words(text):
    return schema.TextContentBlock(type="text", text=text)


@pytest.fixture
def editor(project, model, tmp_path):
    @asynccontextmanager
    async def start(*flags, load=None, servers=()):
        editor, command = Editor(), (sys.executable, "-m", "depute", "acp", *flags)
        how = {"env": os.environ, "cwd": tmp_path, "transport_kwargs": {"stderr": PIPE}}
        async with spawn_agent_process(editor, *command, **how) as both:
            editor.agent, process = both
            hello = await editor.agent.initialize(protocol_version=PROTOCOL_VERSION)
            assert hello.agent_capabilities.load_session
            place = {"cwd": str(project), "mcp_servers": list(servers)}
            if load:
                opened = await editor.agent.load_session(session_id=load, **place)
                await asyncio.sleep(0)
            else:
                opened = await editor.agent.new_session(**place)
            editor.session, editor.modes = load or opened.session_id, opened.modes
            yield editor
        assert b"Traceback" not in await process.stderr.read()
        assert process.returncode == 0

    return start


async def test_a_conversation_streams_and_loads_again(editor, model, project):
    (project / "a.py").write_text("x = 1\n")
    todos = call("TodoWrite", todos=[{"content": "Look", "status": "in_progress"}])
    mapped = call("AgentMap", subagent_type="plan", prompt="Item {item}", items=[1, 2])
    answer = "It is there."
    model.on("Look", todos + agent("Find x") + mapped, answer, "Second answer.")
    model.on("Find x", call("Read", file_path="a.py"), "At a.py:1")
    model.on("Item", "Fine.")
    async with editor() as first:
        link = schema.ResourceContentBlock(
            type="resource_link", name="a b.py", uri=(project / "a b.py").as_uri()
        )
        assert await first.say("Look at", link) == "end_turn"
        assert model.requests[0].task == f"Look at {project}/a b.py"
        assert "".join(first.text()).endswith(answer)
        assert [status for _, status in first.shown()] == ["completed"] * 3
        child = first.calls[f"{first.session}.1.1"]
        assert child["title"] == "explorer: Find x"
        assert "read 1 file" in str(child["content"]) and "At a.py:1" in str(child["content"])
        assert "Read a.py" in str(first.updates) and "1/2" in str(first.updates)
        [plan] = [each for each in first.updates if each.session_update == "plan"]
        assert (plan.entries[0].content, plan.entries[0].status) == ("Look", "in_progress")

    async with editor(load=first.session) as second:
        assert second.text("user_message_chunk") == [f"Look at {project}/a b.py"]
        assert second.text() == [answer] and second.shown() == first.shown()
        assert await second.say("And then?") == "end_turn"
        assert second.text()[-1] == "Second answer." and model.requests[-1].turn == 2
        listed = await second.agent.list_sessions(cwd=str(project))
        assert [each.session_id for each in listed.sessions] == [first.session]
        await second.agent.close_session(session_id=first.session)
        for wrong in (
            second.say("Hello?"),
            second.agent.load_session(session_id="nothing", cwd=str(project), mcp_servers=[]),
            second.agent.new_session(cwd=str(project / "absent"), mcp_servers=[]),
        ):
            with pytest.raises(RequestError, match=r"not found|not a folder"):
                await wrong


async def test_words_come_before_the_reply_ends(editor, model):
    async def halting(request):
        async def body():
            yield b'data: {"choices": [{"index": 0, "delta": {"content": "First"}}]}\n\n'
            while "First" not in ui.text():
                await asyncio.sleep(0.01)
            yield model.stream(", then more.", request).body

        return web.Response(body=body(), content_type="text/event-stream")

    model.on("Talk", halting)
    async with editor() as ui:
        assert await ui.say("Talk") == "end_turn"
        assert ui.text()[-2:] == ["First", ", then more."]


async def test_replies_stay_apart_and_the_cost_is_the_whole_trees(editor, model):
    async def after_the_parent_has_spoken(request):
        while "Started." not in ui.text():
            await asyncio.sleep(0.01)
        return "Found."

    model.on("Top", agent("Find", background=True), "Started.", "It is found.")
    model.on("Find", after_the_parent_has_spoken)
    model.usage = lambda request: (1000, 20)
    async with editor() as ui:
        await ui.say("Top")
    assert "".join(ui.text()) == "Started.\n\nIt is found."
    *_, last = (each for each in ui.updates if each.session_update == "usage_update")
    assert last.used == 1020 and last.cost.amount == pytest.approx(4 * 0.0011)


async def test_permissions_and_modes(editor, model, project):
    def write(name):
        return call("Write", file_path=name, content="text")

    turns = write("a") + write("b"), agent("Child", "general"), "One.", write("d"), "Two."
    model.on("Go", *turns, write("e"), "Three.")
    model.on("Child", write("c"), "Wrote.")
    async with editor() as ui:
        assert ui.modes.current_mode_id == "ask" and len(ui.modes.available_modes) == 4
        ui.answers = ["once", "no", "once"]
        assert await ui.say("Go") == "end_turn"
        asked = [question for question, _ in ui.questions]
        assert [each.tool_call_id for each in asked[:2]] == [f"{ui.session}.1.{n}" for n in "01"]
        assert asked[2].title == "main › general asks: Write c" and "+text" in str(asked[2].content)
        assert {"allow_once", "allow_always", "reject_once"} == {o.kind for o in ui.questions[0][1]}
        assert [status for _, status in ui.shown()] == ["completed", "failed", *["completed"] * 2]
        for mode in ("edit", "plan"):
            await ui.agent.set_session_mode(session_id=ui.session, mode_id=mode)
            assert await ui.say("More") == "end_turn"
        assert {path.name for path in project.iterdir()} == {"a", "c", "d"}
        assert len(ui.questions) == 3
        with pytest.raises(RequestError, match="plan, ask, edit, bypass"):
            await ui.agent.set_session_mode(session_id=ui.session, mode_id="wild")


async def test_cancel_failure_and_limits(editor, model, project):
    model.on("Go", agent("Hang") + agent("Ask", "general"), "Carried on.")
    model.on("Hang", hang)
    model.on("Ask", call("Write", file_path="a", content="text"))
    model.on("Fail", web.json_response({"error": {"message": "No such model"}}, status=400))
    model.on("Many", agent("Quick") + agent("Quick") + agent("Quick"), "Done.")
    model.on("Quick", "Done.")
    async with editor("--max-agents", "2") as ui:
        turn = asyncio.create_task(ui.say("Go"))
        await model.until("Hang")
        while not ui.questions:
            await asyncio.sleep(0.01)
        await ui.agent.cancel(session_id=ui.session)
        assert await turn == "cancelled"
        assert [status for _, status in ui.shown()] == ["failed"] * 3
        assert await ui.say("Again") == "end_turn" and not (project / "a").exists()

        ui.session = (await ui.agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        with pytest.raises(RequestError, match="No such model"):
            await ui.say("Fail")

        ui.session = (await ui.agent.new_session(cwd=str(project), mcp_servers=[])).session_id
        ui.answers = ["once"]
        assert await ui.say("Many") == "end_turn" and len(model.sent("Quick")) == 3
        assert "2 agents" in ui.questions[-1][0].title


async def test_closing_a_session_answers_its_prompt(editor, model):
    model.on("Go", agent("Hang"))
    model.on("Hang", hang)
    async with editor() as ui, asyncio.timeout(60):
        turn = asyncio.create_task(ui.say("Go"))
        await model.until("Hang")
        await ui.agent.close_session(session_id=ui.session)
        assert await turn == "cancelled"


async def test_attachments_and_the_editors_servers(editor, model, home):
    with (home / ".depute/config.toml").open("a") as file:
        file.write("images = true\n")
    script = Path(__file__).parents[1] / "support/mcp_server.py"
    server = schema.McpServerStdio(
        name="own", command=sys.executable, args=[str(script), str(home / "log")], env=[]
    )
    model.on("", "Seen.")
    unsaved = schema.TextResourceContents(uri="file:///notes.md", text="unsaved words")
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
    async with editor(servers=[server]) as ui:
        await ui.say(
            "Compare",
            schema.EmbeddedResourceContentBlock(type="resource", resource=unsaved),
            schema.ImageContentBlock(type="image", mime_type="image/png", data=picture),
        )
    [request] = model.requests
    assert "unsaved words" in request.task and picture.encode() in request.raw
    assert any(tool.startswith("mcp__own__") for tool in request.tools)
