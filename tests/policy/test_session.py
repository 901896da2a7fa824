"""Through a session, with a scripted model and real tools: a refused call has no effect."""

import random
import subprocess

import pytest
import tomlkit

import depute
from depute import AgentSpec
from depute.core.grant import MODES

FILES = {"a.txt": "old\n", "b.txt": "b\n", "c.txt": "c\n", "secrets/key.txt": "hunter2\n"}


@pytest.fixture
def session(project, tmp_path):
    """`session(task=[calls of each reply], ...)`; each run ends by quoting its last results."""
    for name, text in FILES.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)

    def open_session(tasks, **options):
        conversations = [
            {"task": f"^{task}$", "reply": [{"calls": calls}, {"text": "{results}"}]}
            for task, calls in tasks.items()
        ]
        script = tmp_path / "script.toml"
        script.write_text(tomlkit.dumps({"conversation": conversations}))
        return depute.Session(project, model=f"script/{script}", **options)

    return open_session


def agent(name, **fields):
    return AgentSpec(name, "Does a job.", "Do the job.", **fields)


def delegate(name, prompt):
    return {"tool": "Agent", "subagent_type": name, "description": prompt, "prompt": prompt}


def bash(command, **more):
    return {"tool": "Bash", "command": command, **more}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def denied(report):
    return [denial.tool for denial in report.receipt.denied]


WRITES = [
    {"tool": "Write", "file_path": "new.txt", "content": "x"},
    {"tool": "Edit", "file_path": "a.txt", "old_string": "old", "new_string": "new"},
    {"tool": "Move", "source": "b.txt", "destination": "moved.txt"},
    {"tool": "Delete", "file_path": "c.txt"},
    bash("touch touched.txt"),
]
EFFECTS = {"Write": "new.txt", "Edit": "a.txt", "Move": "b.txt", "Delete": "c.txt"}
EFFECTS["Bash"] = "touched.txt"
READ = {"tool": "Read", "file_path": "a.txt"}


@pytest.mark.parametrize("kind", ["auto", "external"])
async def test_a_read_only_agent_observes_but_cannot_write(session, project, need, kind):
    git = [need("git", "apt install git"), "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "a.txt"], ["commit", "-qm", "First words"]):
        subprocess.run([*git, *words], cwd=project, check=True)
    before = contents(project)
    refused = [*WRITES, bash("git diff --output=x"), bash("touch y", access="host")]
    calls = [READ, *refused, bash("git log --oneline")]
    options = {"mode": "bypass", "settings": {"sandbox": {"kind": kind}}}
    async with session({"look": calls}, **options) as opened:
        report = await opened.dispatch("explorer", "look")
    assert denied(report) == [call["tool"] for call in refused]
    assert "First words" in report.text
    assert contents(project) == before


async def test_a_reviewer_whose_file_denies_editing_cannot_edit(session, project):
    before = contents(project)
    reviewer = agent("reviewer", disallowed_tools=("Edit",))
    async with session({"review": [READ, *WRITES[:4]]}, mode="bypass", agents=[reviewer]) as opened:
        report = await opened.dispatch("reviewer", "review")
    assert denied(report) == ["Write", "Edit", "Move", "Delete"]
    assert all("agent reviewer" in denial.reason for denial in report.receipt.denied)
    assert contents(project) == before


async def test_a_coordinators_worker_has_the_tools_but_not_what_the_user_denied(session, project):
    secret = {"tool": "Read", "file_path": "secrets/key.txt"}
    tasks = {
        "lead": [bash("touch lead.txt"), delegate("hand", "work")],
        "work": [READ, bash("touch hand.txt"), secret, bash("cat secrets/key.txt")],
    }
    agents = [
        agent("lead", tools=(), can_spawn=True, delegate_only=("Read", "Bash")),
        agent("hand", tools=("Read", "Bash")),
    ]
    async with session(tasks, mode="bypass", deny=["Read(secrets/**)"], agents=agents) as opened:
        report = await opened.dispatch("lead", "lead")
    (worker,) = report.children
    assert denied(worker) == ["Read", "Bash"]
    assert "a.txt" in worker.receipt.files_read
    assert "hunter2" not in worker.text
    assert set(contents(project)) - set(FILES) == {"hand.txt"}


async def test_a_denied_path_stays_out_of_search(session):
    calls = [{"tool": "Grep", "pattern": "hunter|old"}, {"tool": "Glob", "pattern": "**/*.txt"}]
    async with session({"find": calls}, deny=["Read(SECRETS/**)"]) as opened:
        report = await opened.dispatch("explorer", "find")
    assert "a.txt" in report.text
    assert "key.txt" not in report.text


async def test_a_child_cannot_delegate_by_default(session):
    tasks = {"work": [delegate("explorer", "look")], "look": [READ]}
    async with session(tasks, mode="bypass") as opened:
        report = await opened.dispatch("general", "work")
    assert (denied(report), list(report.children)) == (["Agent"], [])


@pytest.mark.parametrize("seed", range(20))
async def test_a_call_has_its_effect_exactly_if_it_is_not_refused(session, project, seed):
    rng = random.Random(seed)
    tools = list(EFFECTS)

    def fields():
        return {
            "tools": rng.choice([None, ("Read", *rng.sample(tools, 4))]),
            "disallowed_tools": tuple(rng.sample(tools, rng.random() < 0.3)),
            "permission_mode": rng.choice([None, None, None, *MODES]),
        }

    async def approve(request):
        return rng.random() < 0.7

    agents = [agent("lead", can_spawn=True, **fields()), agent("hand", **fields())]
    tasks = {"lead": [delegate("hand", "work")], "work": [READ, *WRITES]}
    deny = rng.sample(["Edit(a.txt)", "Delete", "Bash(touch:*)", "Read(b.txt)"], rng.randint(0, 1))
    before = contents(project)
    options = {"mode": rng.choice(MODES), "deny": deny, "agents": agents, "approve": approve}
    async with session(tasks, **options) as opened:
        (worker,) = (await opened.dispatch("lead", "lead")).children
    after = contents(project)
    effective = {tool for tool, name in EFFECTS.items() if before.get(name) != after.get(name)}
    assert effective == set(EFFECTS) - set(denied(worker))
    for definition in agents:
        assert effective <= set(definition.tools or tools) - set(definition.disallowed_tools)
