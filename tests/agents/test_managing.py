import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from depute.core.errors import Conflict, UsageError
from depute.sdk.agents.manager import AgentManager

FIELDS = {"name": "Critic", "description": "When: always", "prompt": "Find faults."}


def test_names_are_unique_and_three_fields_are_required(manager):
    manager.create(FIELDS)
    for name in ("critic", "explore"):
        with pytest.raises(Conflict):
            manager.create(FIELDS | {"name": name}, "user")
    for key in FIELDS:
        with pytest.raises(UsageError, match=f"needs a {key}"):
            manager.create(FIELDS | {key: " "})
    assert manager.create(FIELDS | {"name": "plan"}, shadow=True).definition.scope == "project"


def test_a_name_never_leads_out_of_the_folder(manager, project):
    path = manager.create(FIELDS | {"name": "../../x"}).definition.path
    assert path == str(project / ".depute/agents/x.md")


def test_editing_keeps_comments_unknown_fields_and_line_ends(manager, write):
    text = (
        "\ufeff---\n# top\nname: a\nmax_turns: 2  # few\ncolor: red\n"
        "tools:\n  # why\n  - Read\n---\nOld\n"
    )
    path = write(".claude/agents/a.md", text.replace("\n", "\r\n"))
    manager.update("a", {"maxTurns": 5, "tools": ["Grep"], "model": "high", "prompt": "New"})
    assert path.read_bytes().decode() == (
        "\ufeff---\n# top\nname: a\nmax_turns: 5  # few\ncolor: red\n"
        "tools: Grep\n  # why\nmodel: high\n---\nNew\n"
    ).replace("\n", "\r\n")


def test_editing_toml(manager, write):
    path = write(".codex/agents/a.toml", '# top\ndeveloper_instructions = "Old"\n[x]\ny = 1\n')
    spec = manager.update("a", {"prompt": 'One\n"Two"', "model": "high"}).definition.spec
    assert (spec.prompt, spec.model) == ('One\n"Two"', "high")
    assert path.read_text().startswith("# top\ndeveloper_instructions")


@pytest.mark.parametrize("change", [{"maxTurns": "x"}, {"nope": 1}, {"name": "plan"}, {"name": ""}])
def test_a_bad_change_leaves_the_file(manager, agent, change):
    before = (path := agent("a")).read_text()
    with pytest.raises(UsageError):
        manager.update("a", change)
    assert path.read_text() == before


@pytest.mark.parametrize("name", ["a", "explorer"])
def test_of_two_editors_one_gets_a_conflict(manager, agent, project, name):
    agent("a")
    version = manager.get(name).version

    def edit(model):
        try:
            return AgentManager(project).update(name, {"model": model}, version)
        except Conflict:
            return None

    with ThreadPoolExecutor() as pool:
        (winner,) = filter(None, pool.map(edit, ["high", "max", "default"]))
    assert manager.get(name) == winner


def test_builtins_follow_their_rules(manager):
    spec = manager.update("explore", {"model": "high", "skills": ["a"]}).definition.spec
    assert (spec.model, spec.skills) == ("high", ("a",))
    assert manager.update("explorer", {"model": None}).definition.spec.model == "instant"
    for attempt in (manager.delete, manager.disable, lambda n: manager.update(n, {"tools": []})):
        with pytest.raises(UsageError, match="built in"):
            attempt("explorer")


@pytest.mark.parametrize("in_file", [True, False])
def test_an_agents_life(manager, agent, write, in_file):
    settings = write(".depute/config.toml", "# mine\n")
    if in_file:
        agent("a")
    else:
        write(settings, '# mine\n[agents.a]\ndescription = "D"\nprompt = "P"\n')
    assert not manager.disable("a").definition.enabled
    assert manager.enable("a").definition.enabled
    assert manager.move("a", 1)[:3] == ["explorer", "a", "plan"]
    manager.update("a", {"name": "b", "model": "max"})
    second = manager.catalogue().definitions[1].spec
    assert (second.name, second.model) == ("b", "max")
    manager.delete("b")
    assert not manager.catalogue().custom
    assert "# mine" in settings.read_text()


def test_moving_a_file_home_does_not_get_round_trust(manager, agent, home):
    agent("plain"), agent("runner", "runtime: codex")
    assert manager.relocate("plain", "user").definition.path == f"{home}/.depute/agents/plain.md"
    with pytest.raises(UsageError, match="depute trust"):
        manager.relocate("runner", "user")


def test_the_command_line(depute, write, project):
    assert depute("agents", "new", "a").returncode == 2
    made = depute("agents", "new", "a", "--description", "D", "--prompt", "P", "--tools", "LS")
    assert made.returncode == 0
    broken = write(".claude/agents/b.md", "---\ntools: [\n---\n")
    listed = json.loads(depute("agents", "list", "--json").stdout)
    assert listed["agents"][0]["path"] is None
    assert listed["agents"][-1] == {
        "name": "a",
        "description": "D",
        "path": str(project / ".depute/agents/a.md"),
        "enabled": True,
        "tools": ["Glob"],
        "model": None,
        "warnings": [],
        "scope": "project",
    }
    error = "line 2: the value of `tools` is not valid YAML"
    assert listed["errors"] == [{"path": str(broken), "error": error}]
    assert depute("agents", "delete", "a").returncode == 2
    assert depute("agents", "delete", "a", "--yes").returncode == 0


def test_check_flags_a_secret_without_printing_it(depute, agent, write):
    agent("fine", "color: red")
    assert depute("agents", "check").returncode == 0
    assert depute("agents", "check", "--strict").returncode == 1
    key = "sk-" + "a1B2" * 8
    write(".depute/agents/leaky.md", f"---\ndescription: D\n---\nAPI_KEY=your_key\nUse {key}\n")
    result = depute("agents", "check")
    assert result.returncode == 1
    assert "leaky.md: error: line 5" in result.stdout
    assert "1 error" in result.stdout
    assert key not in result.stdout


def test_an_editors_mistake_is_kept_but_not_saved(depute, agent, monkeypatch, tmp_path):
    before = (path := agent("a")).read_text()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("VISUAL", "echo broken >")
    assert "your text is in" in depute("agents", "edit", "a").stderr
    assert path.read_text() == before
    monkeypatch.setenv("VISUAL", "echo More. >>")
    assert depute("agents", "edit", "a").returncode == 0
    assert path.read_text() == before + "More.\n"


def test_a_toml_file_that_cannot_be_rewritten_is_named_and_left_alone(manager, write):
    text = 'name = "a"\ndescription = "Colours"\nprompt = """Print \x1b[31m"""\n'
    path = write(".codex/agents/a.toml", text)
    with pytest.raises(UsageError, match=r"a\.toml"):
        manager.disable("a")
    assert path.read_text() == text


def test_a_change_that_would_make_the_settings_too_large_is_refused(manager, write):
    write(".depute/config.toml", '[agents.a]\ndescription = "A"\nprompt = "Short"\n')
    with pytest.raises(UsageError, match="1 MiB"):
        manager.update("a", {"prompt": "x" * 2**20})
    assert manager.get("a").definition.spec.prompt == "Short"


def test_settings_narrow_a_list_of_skills_in_any_spelling(manager, write):
    write(".depute/agents/a.md", "---\ndescription: A\nskills: PDF-tools, sql\n---\nGo.")
    write(".depute/config.toml", '[agents.a]\nskills = ["pdf_tools", "other"]\n')
    assert manager.get("a").definition.spec.skills == ("pdf_tools",)
