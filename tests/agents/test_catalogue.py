import os
import subprocess
import sys

import pytest

from depute.agents.catalogue import FOLDERS
from depute.agents.prompts import main_agent, system_prompt
from depute.core.config import Source
from depute.core.errors import ToolError

BUILTINS = ["explorer", "plan", "code-reviewer", "advisor", "default", "editor", "general"]


def names(agents):
    return [spec.name for spec in agents]


def test_the_builtins_load_without_yaml(project):
    code = (
        "import sys; from depute.sdk.agents.manager import AgentManager as M; c = M().catalogue();"
        "print([d.spec.name for d in c.definitions if not d.warnings], 'yaml' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=project, text=True)
    assert output.strip() == f"{BUILTINS} False"


def test_every_folder_is_searched_and_the_first_name_wins(agent, load, home):
    for number, folder in enumerate(FOLDERS):
        agent(f"a{number}", folder=f"{folder}/group")
        agent("Twin", f"maxTurns: {number + 1}", folder)
    agent("twin", folder=home / ".claude/agents")
    agent("mine", folder=home / ".depute/agents")
    catalogue = load()
    assert len(catalogue.custom) == len(FOLDERS) + 2
    assert catalogue.lookup("TWIN").spec.max_turns == 1
    assert "hides" in catalogue.lookup("twin").warnings[0]
    assert catalogue.lookup("mine").scope == "user"


def test_files_as_people_save_them(agent, write, load):
    path = agent("a", "tools:\n  - Read")
    clean = load().lookup("a").spec
    write(path, b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load().lookup("a").spec == clean


def test_bad_files_are_reported_and_the_rest_load(agent, write, load, project, tmp_path):
    folder = agent("good").parent
    write(folder / "README.md", "# About these agents")
    write(folder / "huge.md", "---\n---\n" + "x" * 2_000_000)
    write(folder / "latin.md", b"---\nname: caf\xe9\n---\n")
    write(folder / "open.md", "---\nname: x\n")
    write(folder / "typo.toml", 'name = "x"\nmodel = oops\n')
    (folder / "key.md").symlink_to(write(".env", "---\nname: key\n---\nSECRET"))
    (folder / "out.md").symlink_to(agent("out", folder=tmp_path))
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.md")
    catalogue = load()
    assert list(catalogue.custom) == ["good"]
    assert {os.path.basename(p.path): p.error[:22] for p in catalogue.errors} == {
        "huge.md": "it is over 1,000,000 b",
        "key.md": "it is a link to anothe",
        "latin.md": "line 2: it is not UTF-",
        "open.md": "line 1: the front matt",
        "out.md": "it is a link that lead",
        "pipe.md": "it is not a regular fi",
        "typo.toml": "line 2: not valid TOML",
    }
    assert list(load(trusted=True).custom) == ["good", "out"]


@pytest.mark.parametrize("name", ["Explorer", "explore"])
def test_an_untrusted_namesake_gets_no_more_than_the_builtin(agent, load, name):
    agent(name, "tools: Read, Write\ncanSpawn: true\ndelegateOnly: Edit\ndeputeTools: x")
    offer = load().offered(None, True)
    spec = offer.get(name)
    assert (spec.tools, spec.read_only, spec.can_spawn) == (("Read",), True, False)
    assert (spec.delegate_only, spec.depute_tools, spec.prompt) == ((), None, f"Be {name}.")
    assert offer.get(f"builtin:{name}").builtin
    assert load(trusted=True).offered(None, True).get(name).tools == ("Read", "Write")


def test_settings_tune_builtins_and_define_roles(agent, write, load):
    agent("filed", "skills: a")
    write(
        ".depute/config.toml",
        'agent_order = ["role", "plan"]\n'
        '[agents.explore]\nmodel = "high"\ntools = ["Write"]\nenabled = false\nskills = []\n'
        '[agents.role]\ndescription = "D"\nprompt = "P"\ntools = ["Read File"]\n'
        '[agents.filed]\nskills = ["a", "b"]\n[agents.typo]\nmodel = "high"\n',
    )
    catalogue = load()
    explorer = catalogue.lookup("explorer")
    assert (explorer.spec.model, explorer.spec.skills, explorer.enabled) == ("high", (), True)
    assert "Write" not in explorer.spec.tools
    assert "`tools`, `enabled`" in explorer.warnings[0]
    assert catalogue.lookup("role").spec.tools == ("Read",)
    assert catalogue.lookup("filed").spec.skills == ("a",)
    assert names(catalogue.offered(None, True).agents)[:3] == ["role", "plan", "explorer"]
    assert [problem.path for problem in catalogue.errors] == ["[agents.typo] in settings"]


@pytest.mark.parametrize(
    ("source", "can_edit", "offered"),
    [
        (None, True, [*BUILTINS, "one", "two"]),
        (Source(), True, ["general", "one", "two"]),
        (Source(agents=("TWO",)), False, ["explorer", "two"]),
        (Source(builtins=("explore", "plan"), agents=()), True, ["explorer", "plan"]),
        (Source(kind="template", builtins="all"), True, BUILTINS),
        (Source(kind="bot", builtins="all"), True, ["explorer"]),
    ],
)
def test_sources_choose_agents(agent, load, source, can_edit, offered):
    agent("one"), agent("two"), agent("off", "enabled: false")
    assert names(load().offered(source, can_edit).agents) == offered


def test_bots_and_auto_mean_the_true_builtin(agent, load):
    agent("explorer"), agent("worker"), agent("other")
    catalogue = load(trusted=True)
    bot = catalogue.offered(Source(kind="bot"), True)
    assert bot.get("explorer").tools == ("Read", "Grep", "Glob", "Skill")
    assert catalogue.offered(Source(), True).get("worker").builtin
    for name in ("other", "builtin:general"):
        with pytest.raises(ToolError, match="not offered: a bot"):
            bot.get(name)


def test_many_agents_are_bounded_found_and_called(write, load):
    for number in range(400):
        about = "Tunes PostgreSQL queries. 数据库优化" if number == 377 else "Writes code. " * 60
        write(f".claude/agents/a{number:03}.md", f"---\ndescription: {about}\n---\nx")
    offer = load().offered(None, True)
    assert len(offer.listing().encode()) < 6_700
    assert "a377" not in offer.listing()
    assert "more are not listed" in offer.listing()
    assert offer.find("tuning a slow postgres query")[0] is offer.get("A377")
    assert names(offer.find("优化数据库")) == ["a377"]
    with pytest.raises(ToolError, match="a377"):
        offer.get("a377x")


def test_mentions(agent, load):
    agent("Code Critic"), agent("审查")
    mentioned = load().offered(None, True).mentioned
    text = "@code critic, then @explore. 请@审查看看 (@agent-plan)"
    assert names(mentioned(text)) == ["Code Critic", "explorer", "审查", "plan"]
    assert mentioned("me@plan.com @plan/x.py @plan.md @planet `@editor` @default(1)") == []


def test_prompts_are_tight_and_fit_the_role(agent, load):
    agent("marked")
    offer = load().offered(None, True)
    main = system_prompt(main_agent(), is_child=False, workspace="/w", agents=offer.listing())
    child = system_prompt(offer.get("explorer"), is_child=True, workspace="/w")
    assert "- marked: About marked" in main
    assert ("<delegation>" in main, "<report>" in main) == (True, False)
    assert ("<delegation>" in child, "<report>" in child) == (False, True)
    assert "<untrusted>" in child
    assert len(main) < 4_000
    assert len(child) < 1_300
