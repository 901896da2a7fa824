import asyncio
import subprocess
import sys

from support.scripted import agent, call


async def test_a_whole_task_in_a_real_terminal(model, project, need, tmp_path_factory):
    socket = tmp_path_factory.mktemp("t") / "s"
    program = need("tmux", "apt-get install tmux"), "-u", "-f", "/dev/null", "-S", socket

    def tmux(*words):
        return subprocess.run([*program, *words], capture_output=True, check=True).stdout.decode()

    async def see(text):
        for _ in range(600):
            if text in (screen := tmux("capture-pane", "-p")):
                return
            await asyncio.sleep(0.05)
        raise AssertionError(screen)

    model.on("Go", agent("Write it", "editor"), "All done")
    model.on("Write it", call("Write", file_path="a.txt", content="漢字\n"), "ok")
    script = '"$0" -m depute --mode ask; echo "status $?"; read line'
    tmux("new", "-d", "-x80", "-y24", "-c", project, "sh", "-c", script, sys.executable)
    try:
        await see("ask mode")
        tmux("send-keys", "Go", "M-Enter", "on", "Enter")
        await see("y yes")
        await see("1 + 漢字")
        tmux("send-keys", "y")
        await see("All done")
        await see("Ask for anything")
        tmux("send-keys", "C-d", "C-d")
        await see("Continue with: depute --session")
        await see("status 0")
    finally:
        tmux("kill-server")
    assert model.requests[0].task == "Go\non"
    assert (project / "a.txt").read_text() == "漢字\n"
