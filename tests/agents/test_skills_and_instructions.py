from types import SimpleNamespace

import pytest

from depute.agents.instructions import Instructions
from depute.agents.skills import Skills
from depute.core.agent import AgentSpec
from depute.core.errors import ToolError
from depute.core.grant import Grant
from depute.core.tool import Permit
from depute.policy.grants import child_grant
from depute.policy.judge import Policy
from depute.tools.skill import Skill, SkillArguments
from depute.workspace.guard import PathGuard


@pytest.fixture
def policy(project):
    return Policy("ask", (), root=str(project), user_home=None, sandboxed=lambda: True)


@pytest.fixture
def skills(project, home, write):
    write(".claude/skills/pdf/SKILL.md", "---\ndescription: Fill forms: any\n---\nUse the tool.")
    write(".claude/skills/pdf/notes/forms.md", "Details")
    write(".claude/skills/pdf/.env", "KEY=1")
    write(".agents/skills/ops/deploy/SKILL.md", "---\ndisable-model-invocation: true\n---\nShip.")
    write(home / ".depute/skills/mine/SKILL.md", "# My way\nSteps")
    return Skills(project, home=home / ".depute", user_home=home)


def test_skills_are_listed_by_grant(skills):
    assert skills.listing(Grant()) == "- pdf: Fill forms: any\n- mine: My way"
    assert (
        skills.listing(child_grant(Grant(), AgentSpec("a", skills=("mine",)))) == "- mine: My way"
    )
    assert skills.listing(child_grant(Grant(), AgentSpec("a", tools=("Read",)))) == ""


async def test_the_skill_tool(skills, policy):
    caller = SimpleNamespace(grant=Grant(), view=policy.view(Grant()))

    def prepare(*arguments):
        return Skill(skills).prepare(SkillArguments(*arguments), caller)

    text = (await prepare("PDF").run(Permit())).text
    assert "Use the tool." in text
    assert text.endswith(": notes/forms.md\n</skill>")
    assert (await prepare("pdf", "notes/forms.md").run(Permit())).text == "Details"
    for name in (".env", "../../../.agents/skills/ops/deploy/SKILL.md", "absent"):
        with pytest.raises(ToolError):
            await prepare("pdf", name).run(Permit())
    with pytest.raises(ToolError, match="- pdf"):
        prepare("forms")
    without = child_grant(Grant(), AgentSpec("a", skills=()))
    assert policy.judge(without, prepare("pdf").intent).action == "deny"


def test_a_skill_that_links_out_is_refused(skills, project, write, tmp_path):
    write(tmp_path / "private/SKILL.md", "Secret")
    (project / ".claude/skills/out").symlink_to(tmp_path / "private")
    assert "out" not in skills.all
    assert "leads out" in skills.errors[0][1]


@pytest.fixture
def instructions(project, home, policy):
    def readable(path):
        place = PathGuard(project).locate(path)
        return place.inside and not policy.view(Grant()).hides(place.name)

    return Instructions(project, home=home / ".depute", user_home=home, readable=readable)


def test_imports_pass_the_path_guard(instructions, write, home, tmp_path):
    write(home / ".depute/AGENTS.md", "MINE")
    write("AGENTS.md", "TOP @docs/a.md. `@b.md` @.env @../outside.md @nobody")
    write("CLAUDE.md", "SECOND CHOICE")
    write("docs/a.md", "IMPORTED @../AGENTS.md")
    for hidden in ("b.md", ".env", tmp_path / "outside.md"):
        write(hidden, "HIDDEN")
    text = instructions.top()
    assert text.startswith("MINE\n\nTOP")
    assert (text.count("TOP"), text.count("IMPORTED"), text.count("left out")) == (1, 1, 2)
    assert "HIDDEN" not in text
    assert "SECOND" not in text


def test_nested_instructions_come_outermost_first(instructions, write, project):
    write("AGENTS.md", "top"), write("a/CLAUDE.md", "outer"), write("a/b/c/AGENTS.md", "inner")
    expected = [("a/CLAUDE.md", "outer"), ("a/b/c/AGENTS.md", "inner")]
    assert instructions.nested("a/b/c/d/x.py") == expected
    assert instructions.nested("x.py") == instructions.nested("/etc/x") == []
    (project / "a/b/e").mkdir()
    (project / "a/b/e/AGENTS.md").symlink_to(write(".env", "HIDDEN"))
    assert "HIDDEN" not in str(instructions.nested("a/b/e/x.py"))
