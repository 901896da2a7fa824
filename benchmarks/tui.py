"""The terminal UI in a real pseudo-terminal, against a scripted server in another process.

python -m benchmarks.tui [ROUNDS [GAP]]
"""

import asyncio
import fcntl
import itertools
import json
import multiprocessing
import os
import pty
import select
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import time
from statistics import median

from aiohttp import web

import depute
from benchmarks.support.measure import row, table

CHILDREN, MESSAGES = 200, 2000
PIECES = 60  # in each reply of a child
GAP = float(sys.argv[2]) if sys.argv[2:] else 0.025  # seconds between them. 0: a flood
ROWS, COLUMNS = 40, 120
OPTIONS = ["--mode", "edit", "--max-agents", "200", "--max-parallel", "200"]
REPLY = "Reply {}: see `a.py`.\n\n- one\n- **two**\n\n```python\ndef f(x):\n    return x + 1\n```"


async def reply(request):
    messages = (await request.json())["messages"]
    task, turn = str(messages[1]["content"]), sum(m["role"] == "assistant" for m in messages)
    calls, pieces = [], [REPLY.format(turn)]
    if task == "Fan out":
        jobs = ({"subagent_type": "explorer", "prompt": f"Job {n}"} for n in range(CHILDREN))
        calls, pieces = ([], ["FINISHED"]) if turn else ([("Agent", job) for job in jobs], [])
    elif task.startswith("Job"):
        reads = [("Read", {"file_path": "a.py"})] * (turn < 2)
        calls, pieces = reads, ["word "] * PIECES
    deltas = [{"content": piece} for piece in pieces] + [
        {"tool_calls": [{"index": at, "id": f"c{at}", "function": function}]}
        for at, (name, arguments) in enumerate(calls)
        for function in [{"name": name, "arguments": json.dumps(arguments)}]
    ]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for delta in deltas:
        await response.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
        if task.startswith("Job"):
            await asyncio.sleep(GAP)
    end = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    await response.write(f"data: {json.dumps(end)}\n\ndata: [DONE]\n\n".encode())
    return response


def serve(listener):
    app = web.Application(client_max_size=1 << 28)
    app.router.add_post("/v1/chat/completions", reply)
    web.run_app(app, sock=listener, print=None, backlog=1024)


class Screen:
    def __init__(self, env, folder, *options):
        self.fd, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        self.output, self.began = b"", time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "depute", *OPTIONS, *options],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            cwd=folder,
            env=env,
        )
        os.close(theirs)
        self.letters = map(chr, itertools.count(0x4E00))  # each shows for the first time
        self.wait_for("edit mode")
        self.keystroke()
        self.ready = time.perf_counter() - self.began

    def read(self, seconds):
        if readable := select.select([self.fd], [], [], seconds)[0]:
            self.output += os.read(self.fd, 1 << 20)
        return readable

    def wait_for(self, text, start=0):
        while text.encode() not in self.output[start:]:
            assert self.read(60), f"{text} did not appear"

    def keystroke(self):
        """Seconds from a key to its letter on the screen."""
        letter, start, began = next(self.letters), len(self.output), time.perf_counter()
        os.write(self.fd, letter.encode())
        self.wait_for(letter, start)
        return time.perf_counter() - began

    def type_until(self, done):
        delays = []
        while not done(delays):
            delays.append(self.keystroke())
            rest = time.perf_counter() + 0.08
            while (left := rest - time.perf_counter()) > 0 and not done(delays):
                self.read(left)
        return delays

    def close(self):
        self.process.terminate()
        while self.process.poll() is None:
            try:
                self.read(0.05)
            except OSError:
                self.process.wait()
        os.close(self.fd)


def fan_out(env, folder, keys=b""):
    screen = Screen(env, folder)
    os.write(screen.fd, b"\x15Fan out\r" + keys)
    delays = screen.type_until(lambda _: b"FINISHED" in screen.output[-100_000:])
    seconds = time.perf_counter() - screen.began
    screen.close()
    return screen.ready, seconds, delays


def headless(env, folder):
    began = time.perf_counter()
    command = [sys.executable, "-m", "depute", "run", "-q", "Fan out", *OPTIONS]
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - began


async def long_conversation(env, folder):
    window = {"model_info": {"openai/scripted": {"context_window": 10**7}}}
    async with depute.Session(folder, env=env, settings=window) as session:
        for number in range(MESSAGES // 2):
            assert (await session.run(f"Question {number}")).status == "completed"
        return session.id


def show(name, delays):
    delays = sorted(delay * 1000 for delay in delays)
    row(name, len(delays), median(delays), delays[len(delays) * 95 // 100], delays[-1])


def main(rounds, home):
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    server = multiprocessing.Process(target=serve, args=[listener], daemon=True)
    server.start()
    env = {
        "HOME": home,
        "PATH": os.environ["PATH"],
        "TERM": "xterm-256color",
        "LANG": "C.UTF-8",
        "DEPUTE_MODEL": "openai/scripted",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
        "OPENAI_API_KEY": "none",
    }
    os.mkdir(folder := f"{home}/project")
    with open(f"{folder}/a.py", "w") as file:
        file.write("x = 1\n" * 50)

    runs = [(headless(env, folder), *fan_out(env, folder)) for _ in range(rounds)]
    without, ready, within = (median(run[at] for run in runs) for at in range(3))
    screen = Screen(env, folder, "--session", asyncio.run(long_conversation(env, folder)))
    in_long_talk = screen.type_until(lambda delays: len(delays) >= 60)
    screen.close()
    table(
        "The terminal UI",
        f"""In a pseudo-terminal, with a scripted model. It is ready for input in {ready:.2f} s
        (target 0.7), or {screen.ready:.2f} s when it resumes {MESSAGES:,} messages. A run of
        {CHILDREN} streaming children takes {within:.2f} s from launch to answer, which is
        {within / without:.2f} times its time headless (target 1.3). The table has the ms from a
        key to its letter on the screen (target 50).""",
        *("While", "Keys", "Median", "95%", "Worst"),
    )
    show(f"{CHILDREN} children stream", [delay for run in runs for delay in run[3]])
    show("The same, with Ctrl+O", fan_out(env, folder, b"\x0f")[2])
    show(f"{MESSAGES:,} messages are shown", in_long_talk)
    server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 3, scratch)
