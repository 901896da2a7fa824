"""Definitions at work in a real session, with a scripted model."""

from support.scripted import agent as delegate
from support.scripted import call


async def test_a_project_agent_is_offered_and_runs_as_defined(model, session, write, project):
    write(
        ".codex/agents/scribe.toml",
        'description = "MARK-D"\ndeveloper_instructions = "MARK-P"\ntools = ["Write File"]\n'
        'model = "openai/pinned"\nmodel_reasoning_effort = "low"\n',
    )
    model.on("Go", delegate("Note it", "Scribe"), "Done")
    model.on("Note it", call("Write", file_path="note.txt", content="x"), "Noted")
    async with session(mode="edit") as opened:
        await opened.run("Go")
    assert "- scribe: MARK-D" in model.sent("Go")[0].system
    child = model.sent("Note it")[0]
    assert "MARK-P" in child.system
    assert (child.tools, child.body["model"]) == (["Write"], "pinned")
    assert child.body["reasoning_effort"] == "low"
    assert (project / "note.txt").read_text() == "x"


async def test_a_file_that_denies_editing_cannot_edit(model, session, write, project):
    write(".opencode/agent/critic.md", "---\npermission:\n  edit: deny\n---\nReview.")
    model.on("Review", call("Write", file_path="a.txt", content="x"), "Tried")
    async with session(mode="bypass") as opened:
        report = await opened.dispatch("critic", "Review")
    assert [denial.tool for denial in report.receipt.denied] == ["Write"]
    assert not (project / "a.txt").exists()


async def test_an_agent_whose_tools_are_all_lacking_does_not_start(model, session, agent):
    agent("ide", "tools: [problems, vscodeAPI]")
    async with session() as opened:
        report = await opened.dispatch("ide", "Look")
    assert (report.status, model.requests) == ("failed", [])


async def test_400_agents_fit_and_the_last_is_found_and_called(model, session, write):
    for number in range(400):
        about = "Knows zebras." if number == 399 else "Does careful work on code. " * 30
        write(f".claude/agents/a{number:03}.md", f"---\ndescription: {about}\n---\nI am {number}.")
        write(f".claude/skills/s{number}/SKILL.md", "---\ndescription: Lists steps.\n---\nSteps.")
    find = call("AgentControl", action="find", message="zebra")
    model.on("Go", find, delegate("Stripes?", "a399"), "Done")
    model.on("Stripes", "Yes")
    async with session() as opened:
        await opened.run("Go")
    first, second, _ = model.sent("Go")
    assert len(first.raw) < 20_000
    assert "a399" in second.last
    assert "I am 399." in model.sent("Stripes")[0].system


async def test_skills_and_instructions_reach_a_child(model, session, write):
    write("AGENTS.md", "TOP-RULE"), write("lib/CLAUDE.md", "LIB-RULE"), write("lib/a.py", "x = 1")
    write(".claude/skills/pdf/SKILL.md", "---\ndescription: Forms\n---\nSKILL-BODY")
    model.on("Look", call("Skill", name="pdf") + call("Read", file_path="lib/a.py"), "Seen")
    async with session() as opened:
        await opened.dispatch("explorer", "Look")
    first, second = model.requests
    assert "TOP-RULE" in first.system
    assert "- pdf: Forms" in first.system
    for later in (b"SKILL-BODY", b"LIB-RULE"):
        assert (later in first.raw, later in second.raw) == (False, True)
