"""Random parallel edits, conflicts and `kill -9`: every change lands whole or stays recoverable."""

import asyncio
import os
import random
import sys

import pytest
from support import scripted
from support.folders import commit, files_in, git_state, sh, shelf
from support.scripted import agent, call, finish

CRASHING = os.path.join(os.path.dirname(scripted.__file__), "crashing.py")
SEEDS = range(int(os.environ.get("CRASH_SEEDS", 6)))
MAP = ("map", "--agent", "general", "--prompt", "{item}", "--items", "-", "--mode", "edit")
ISOLATED = ("--isolation", "worktree", "--json", "--quiet")


async def crash(project, folder, step, *arguments, stdin=b""):
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, "-P", CRASHING, str(folder), str(step), *arguments
    process = await asyncio.create_subprocess_exec(
        *command, cwd=project, stdin=pipe, stdout=pipe, stderr=pipe
    )
    return await finish(process, stdin)


def until_done(script):
    """A writer that runs its command again whenever it is told that it did not count."""

    def reply(request):
        done = request.messages[-1]["role"] == "tool" and "Outcome unknown" not in request.last
        return "Done" if done else call("Bash", command=script)

    return reply


@pytest.mark.parametrize("seed", SEEDS)
async def test_every_change_is_in_the_workspace_or_recoverable(model, cli, project, seed):
    dice = random.Random(seed)
    commit(project, "for f in a b c; do seq -f 'line %g:' 0 29 > $f; done; touch gone{0..4}")
    sh(project, "echo staged >> a; git add a; echo unstaged >> a; echo untracked > mine")
    state, marks = git_state(project), {}
    for number in range(5):
        name = f"writer{number}"
        lines = [(dice.choice("abc"), dice.choice((3, 10, 17))) for _ in range(dice.randint(1, 3))]
        edits = [f"perl -pi -e 's/$/ {name}/ if /^line {n}:/ && !/{name}/' {f}" for f, n in lines]
        bad = "touch bad" if dice.random() < 0.15 else "true"
        script = [*edits, f"echo {name} > {name}", f"rm -f gone{number}", bad]
        model.on(name, until_done("; ".join(script)))
        marks[name] = {name, *(file for file, _ in lines)}

    arguments = (*MAP, *ISOLATED, *dice.choice([(), ("--check", "test ! -e bad")]))
    stdin = "\n".join(marks).encode()
    for _ in range(dice.randint(1, 2)):
        where, step = dice.choice([(project, dice.randint(1, 9)), ("/", dice.randint(20, 220))])
        await crash(project, where, step, *arguments, stdin=stdin)
        arguments, stdin = ("resume", "--json", "--quiet"), b""
    reports = (await cli(*arguments)).lines

    assert sorted(report["item"] for report in reports) == sorted(marks)
    files = {name: content.decode() for name, (content, _) in files_in(project).items()}
    for report in reports:
        name, merge = report["item"], report["receipt"]["merge"]
        landed = {file for file, content in files.items() if name in content}
        assert (f"gone{name[-1]}" in files) == (not landed)
        if report["status"] == "completed":
            assert landed == marks[name]
            assert marks[name] <= set(report["receipt"]["files_changed"])
        else:
            assert report["status"] in ("conflict", "check_failed"), report["error"]
            assert not landed
            kept = sh(project, f"git grep -l {name} {merge['ref']}").split()
            assert {line.partition(":")[2] for line in kept} == marks[name]
    assert files["a"].endswith("line 29:\nstaged\nunstaged\n")
    assert files["mine"] == "untracked\n"
    assert not [name for name in files if name.startswith(".")]
    assert git_state(project) == state


@pytest.mark.parametrize("step", [30, 90])
async def test_attempts_land_once_across_a_crash(model, cli, project, step):
    commit(project)
    model.on("Main", agent("Try", "general", attempts=3, check="true"), "Done")
    model.on("Try", until_done("rm -f won*; mktemp wonXXXXXX"))
    assert (await crash(project, "/", step, "run", "Main", "--mode", "edit")).status == -9
    top = (await cli("resume", "--json")).json
    assert top["children"][0]["receipt"]["merge"]["status"] == "merged"
    assert len(files_in(project)) == 1


@pytest.mark.parametrize("afterwards", ["run", "delete"])
async def test_a_merge_cut_short_is_taken_back_and_its_work_kept(model, cli, project, afterwards):
    commit(project, "touch a b c")
    before = files_in(project)
    model.on("Work", until_done("echo x | tee a b c"))
    model.on("Other", "Hello")
    assert (await crash(project, project, 2, *MAP, *ISOLATED, stdin=b"Work")).status == -9
    assert files_in(project) != before
    (session,) = os.listdir(f"{os.environ['DEPUTE_HOME']}/sessions")
    (run,) = os.listdir(f"{os.environ['DEPUTE_HOME']}/sessions/{session}/worktrees")
    assert (await cli("diff", run)).out.count("+x") == 3
    if afterwards == "run":
        await cli("run", "Other")
        assert files_in(project) == before
    assert (await cli("sessions", "delete", session, "--yes")).status == 0
    assert files_in(project) == before
    assert sh(project, f"git show {shelf(project)[0]}:c") == "x\n"
