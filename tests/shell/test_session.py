"""Commands in a whole session, driven by a scripted model."""

import asyncio
import subprocess

import psutil
from support.scripted import call

import depute
from depute.core.report import Command


def scripted(tmp_path, *calls):
    replies = "".join(f"[[conversation.reply]]\ncalls = [{call}]\n" for call in calls)
    path = tmp_path / "script.toml"
    path.write_text(f'[[conversation]]\n{replies}[[conversation.reply]]\ntext = "Done."\n')
    return f"script/{path}"


async def test_the_receipt_has_what_a_background_command_did(agent, project, tmp_path, sleeper):
    server, wait = f"touch made; {sleeper.command}", "until [ -e made ]; do sleep 0.05; done"
    model = scripted(
        tmp_path,
        f'{{ tool = "Bash", command = "{server}", background = true }}',
        f'{{ tool = "Bash", command = "{wait}" }}',
        '{ tool = "BashOutput", id = 1 }',
    )
    async with depute.Session(project, model=model, mode="edit") as session:
        receipt = (await session.run("Serve")).receipt
    assert receipt.denied == []
    assert receipt.commands == [Command(wait, 0), Command(server, None)]
    assert receipt.files_changed + receipt.files_uncertain == ["made"]
    await sleeper.reaches(0)


async def test_the_receipt_has_what_a_cancelled_command_did(agent, project, tmp_path, sleeper):
    command = f"touch made; {sleeper.command}"
    model = scripted(tmp_path, f'{{ tool = "Bash", command = "{command}" }}')
    async with depute.Session(project, model=model, mode="edit") as session:
        child = await session.start(subagent_type="general", prompt="Work")
        await sleeper.reaches(1)
        await child.cancel()
        report = await child.wait()
    assert report.status == "cancelled"
    assert report.receipt.commands == [Command(command, None)]
    assert report.receipt.files_changed == ["made"]
    await sleeper.reaches(0)


async def test_a_silent_failure_names_the_sandbox(model, session, project, need):
    need("bwrap", "apt install bubblewrap")
    (project / "a").write_text("1")
    start = "git init -q; git add a; git -c user.name=t -c user.email=t@example.com commit -qm x"
    subprocess.run(f"{start}; echo 2 > a", shell=True, cwd=project, check=True)
    model.on("Go", call("Bash", command="git stash"), "ok")
    for deny, hint in (([], 'access="host"'), (["Read(.git/**)"], "The sandbox hides .git")):
        async with session(mode="edit", deny=deny) as s:
            await s.dispatch("general", "Go")
        assert hint in model.requests[-1].last


async def test_a_cancel_in_the_middle_of_a_runs_end_leaves_no_process(agent, sleeper):
    run = agent()
    await run.bash("true")
    before = set(psutil.Process().children(recursive=True))
    await run.bash(sleeper.command, background=True)
    ending = asyncio.create_task(run.folder.release(run.id))
    await asyncio.sleep(0)
    ending.cancel()
    await asyncio.wait([ending])
    assert set(psutil.Process().children(recursive=True)) <= before
