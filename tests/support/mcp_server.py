"""A small stdio MCP server that misbehaves on request: mcp_server.py LOG [EXTRA_TOOLS].

It writes its process id to LOG when it starts, and "cancelled" when a call is cancelled.
"""

import json
import os
import subprocess
import sys
import time

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PAGE = 7
NEWEST = "2026-07-28"  # the protocol version that has no handshake


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def log(line):
    with open(sys.argv[1], "a") as file:
        print(line, file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tool(name, read_only=True, description=None):
    return {
        "name": name,
        "description": description or f"The {name} tool.",
        "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
        "annotations": {"readOnlyHint": read_only},
    }


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def call(name, arguments):
    match name:
        case "die":
            sys.exit("out of cheese")
        case "hang":
            return log("hanging")
        case "env":
            return text(json.dumps(dict(os.environ)))
        case "flood":
            return text("x" * 3_000_000)
        case "fail":
            return text("no such row", isError=True)
        case "picture":
            images = [PNG, "bm90IGFuIGltYWdl"]
            return {"content": [{"type": "image", "data": d, "mimeType": "x/y"} for d in images]}
        case "grow":
            tools.append(tool("grown"))
            send(method="notifications/tools/list_changed")
    log(f"called {name}")
    return text(f"{name}: {arguments.get('text', '')}")


def answer(method, params):
    if method == "initialize":
        info = {"name": "mock", "version": "1"}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "server/discover":
        return {"supportedVersions": [NEWEST], "capabilities": {"tools": {}}}
    if method == "tools/list":
        end = int(params.get("cursor") or 0) + PAGE
        more = {"nextCursor": str(end)} if end < len(tools) or "ENDLESS" in os.environ else {}
        return {"tools": tools[end - PAGE : end], **more}
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {})
    if method == "notifications/cancelled":
        log("cancelled")
    return None


if __name__ == "__main__":
    tools = [tool(n) for n in ("die", "hang", "env", "flood", "fail", "picture", "grow")]
    tools += [tool("echo", not os.path.exists("echo-writes")), tool("save", read_only=False)]
    tools += [tool(name) for name in json.loads(os.environ.get("NAMES", "[]"))]
    tools += [
        tool(f"extra_{n}", n % 2 == 0, f"Looks after the topic{n}x ledger. " * 8)
        for n in range(int(sys.argv[2]) if sys.argv[2:] else 0)
    ]
    log(os.getpid())
    print("A banner that is not JSON", flush=True)
    print("noise on standard error", file=sys.stderr, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("method") == "initialize" and "NO_HANDSHAKE" in os.environ:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        elif result := answer(request.get("method"), request.get("params") or {}):
            newer = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            send(id=request["id"], result=result | newer)
    time.sleep(float(os.environ.get("LINGER", 0)))
