import asyncio
import os
import re
import subprocess
import sys

import pytest

from depute.core.errors import ToolError
from depute.core.report import Command
from depute.workspace.programs import job, process


async def test_gives_output_exit_code_and_changes(agent, kind):
    command = "echo out; echo err >&2; cat; echo x > made.txt; exit 3"
    outcome = await agent(sandbox=kind).bash(command)
    assert outcome.text == "out\nerr\n[Exit code 3]"
    assert outcome.is_error
    assert outcome.command == Command(command, 3)
    assert [change.path for change in outcome.changes] == ["made.txt"]


async def test_output_is_plain_text(agent):
    assert await agent().says(r"printf '1%%\r\033[31m100%%\033[0m\r\nb\377'") == "100%\nb\ufffd"


async def test_keys_are_in_no_environment(agent, kind):
    key = "sk-0123456789abcdef"
    run = agent(sandbox=kind, env={"MODEL_PASS": key, "HEADER": f"Bearer {key}", "KEPT": "1"})
    for access in ("sandbox", "network", "host"):
        assert await run.says("echo $MODEL_PASS$HEADER$KEPT", access=access) == "1"


async def test_a_timeout_ends_everything_and_keeps_the_changes(agent, kind, sleeper):
    command = f"trap '' TERM; echo so far; touch a; timeout 900 {sleeper.command} & wait"
    outcome = await agent(sandbox=kind).bash(command, timeout=1.5)
    assert outcome.text.startswith("so far\n[Timed out")
    assert outcome.command.exit_code is None
    assert [change.path for change in outcome.changes] == ["a"]
    await sleeper.reaches(0)


async def test_what_a_command_leaves_running_ends_with_it(agent, kind, sleeper):
    assert await agent(sandbox=kind).says(f"{sleeper.command} & echo done") == "done"
    await sleeper.reaches(0)


async def test_a_cancelled_command_ends_and_is_accounted_for(agent, kind, sleeper):
    run = agent(sandbox=kind)
    call = asyncio.create_task(run.bash(f"touch a; {sleeper.command}"))
    await sleeper.reaches(1)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert run.accounted == [(["a"], None)]
    await sleeper.reaches(0)


async def test_a_background_command_belongs_to_its_run(agent, kind, sleeper):
    run = agent(sandbox=kind)
    command = f"touch a; until [ -e go ]; do sleep 0.05; done; echo up; {sleeper.command}"
    assert "id 1" in await run.says(command, background=True)
    (run.folder.root / "go").touch()
    await sleeper.reaches(1)
    assert (await run.output(id=1, wait=0.05)).startswith("up\n[Running")
    assert (await run.output(id=1)).startswith("[Running")
    with pytest.raises(ToolError, match="No command has id 1"):
        await agent(folder=run.folder).output(id=1)
    await run.folder.release(run.id)
    assert run.accounted == [(["a", "go"], Command(command, None))]
    await sleeper.reaches(0)


async def test_a_background_command_can_be_awaited_or_stopped(agent, sleeper):
    run = agent()
    await run.says(sleeper.command, background=True)
    await run.says("until [ -e go ]; do sleep 0.05; done; echo late", background=True)
    await run.says("touch go")
    assert await run.output(id=2, wait=30) == "late\n[Exit code 0]"
    assert await run.output(id=1, stop=True) == "[Stopped]"
    await sleeper.reaches(0)


async def test_cut_output_can_be_read_in_full(agent):
    run = agent()
    text = await run.says("seq 30000", read_only=True)
    assert len(text) < 25_000
    assert "\n30000" in text
    assert "BashOutput(id=1" in text
    whole, offset = "", "0"
    while offset:
        page, _, note = (await run.output(id=1, offset=int(offset))).rpartition("\n")
        whole += page
        offset = "".join(re.findall(r"offset (\d+)", note))
    assert whole.split() == [str(number) for number in range(1, 30001)]


async def test_endless_output_is_bounded(agent, monkeypatch):
    monkeypatch.setattr(job, "MAX_OUTPUT", 8 << 20)
    run = agent()
    assert "MiB of output" in (await run.bash("yes")).text
    assert "not kept" in await run.output(id=1, offset=job.KEPT - 10)


@pytest.mark.parametrize(
    "arguments",
    [{"command": " "}, {"command": "a\0"}, {"command": "a" * 200_000}, {"timeout": -1}],
    ids=["empty", "nul", "long", "timeout"],
)
async def test_bad_arguments_are_refused(agent, arguments):
    with pytest.raises(ToolError):
        await agent().call("Bash", {"command": "true"} | arguments)


HOST = """
import asyncio, os, sys
from pathlib import Path
from depute.core.config import Config, Sandbox
from depute.core.grant import Grant
from depute.policy.paths import Roots
from depute.policy.view import PathView
from depute.workspace.folder import Folder

home = Path(os.environ["DEPUTE_HOME"])
shell = Folder(Path.cwd(), config=Config(sandbox=Sandbox(kind=sys.argv[1])), env=os.environ,
               home=home, user_home=None, store=home / "s", hidden_variables=frozenset()).shell
view = PathView(Grant(), Roots(os.getcwd(), None))
asyncio.run(shell.run(sys.argv[2], owner="a", view=view, timeout=60))
"""


async def test_commands_do_not_outlive_a_killed_depute(agent, kind, sleeper, project):
    command = f"timeout 900 {sleeper.command} & {sleeper.command}; true"
    with subprocess.Popen([sys.executable, "-c", HOST, kind["kind"], command], cwd=project) as host:
        try:
            await sleeper.reaches(2)
        finally:
            host.kill()
    await sleeper.reaches(0)
    async with asyncio.timeout(20):
        while os.listdir(project):  # the sandbox's placeholders go too
            await asyncio.sleep(0.02)


async def test_run_feeds_and_collects_a_program():
    done = await process.run(["cat"], env=os.environ, input=b"x" * 500_000, limit=300_000)
    assert (done.returncode, done.stdout) == (0, b"x" * 300_000)
    with pytest.raises(TimeoutError):
        await process.run(["sleep", "60"], env=os.environ, timeout=0.05)
    with pytest.raises(FileNotFoundError):
        await process.run(["no-such-program"], env=os.environ)
