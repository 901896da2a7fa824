"""Stands in for Cursor's CLI, with the stream that its documents describe.

It follows the script in $STAND_IN: a JSON list of steps for each launch, the last of which
repeats. What it was started with is the text of its first message.
"""

import json
import os
import signal
import subprocess
import sys
import time

words = sys.argv[1:]
scripts = json.loads(os.environ["STAND_IN"])
session = int(words[words.index("--resume") + 1]) if "--resume" in words else 0


def emit(kind, **fields):
    print(json.dumps({"type": kind, "session_id": str(session + 1), **fields}), flush=True)


def say(text):
    emit("assistant", message={"role": "assistant", "content": [{"type": "text", "text": text}]})


def call(kind, arguments, act):
    body = {"args": arguments}
    emit("tool_call", subtype="started", call_id="c", tool_call={kind: body})
    emit("tool_call", subtype="completed", call_id="c", tool_call={kind: body | {"result": act()}})


def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    result = {"exitCode": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    return {"failure" if done.returncode else "success": result}


for step, value in scripts[min(session, len(scripts) - 1)]:
    if step == "init":
        emit("system", subtype="init", cwd=os.getcwd(), model="Stand-in", apiKeySource="env")
        emit("user", message={"role": "user", "content": [{"type": "text", "text": words[-1]}]})
        say(json.dumps({"argv": words, "stdin": sys.stdin.read()}))
    elif step == "say":
        say(value)
    elif step == "shell":
        call("shellToolCall", {"command": value}, lambda command=value: shell(command))
    elif step == "read":
        call("readToolCall", {"path": value}, lambda: {"success": {"content": "text"}})
    elif step == "print":
        print(value, flush=True)
    elif step == "stderr":
        print(value, file=sys.stderr, flush=True)
    elif step == "exit":
        sys.exit(value)
    elif step == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif step == "hang":
        time.sleep(600)
    elif step == "result":
        usage = {"inputTokens": 400, "cacheReadTokens": 600, "outputTokens": value}
        emit("result", subtype="success", is_error=False, result="all of it", usage=usage)
