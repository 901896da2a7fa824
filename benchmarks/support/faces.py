"""One dispatch through each face. Each gives a function from (agent, prompt) to (cost, report)."""

import asyncio
import json
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from subprocess import DEVNULL, PIPE, Popen

import msgspec

import depute
from benchmarks.support.measure import watching
from benchmarks.support.site import DEPUTE, Site


@contextmanager
def _started(site: Site, *command: str):
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "text": True}
    with Popen(command, cwd=site.project, env=site.env, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def _send(process: Popen, message: object) -> None:
    print(json.dumps(message), file=process.stdin, flush=True)


@contextmanager
def cli(site: Site):
    def dispatch(agent: str, prompt: str):
        cost, printed = site.cli("run", "--json", "--agent", agent, prompt)
        return cost, json.loads(printed)

    yield dispatch


@contextmanager
def sdk(site: Site):
    def dispatch(agent: str, prompt: str):
        with watching(process.pid) as cost:
            _send(process, [agent, prompt])
            answer = process.stdout.readline()
        return cost, json.loads(answer)

    with _started(site, sys.executable, "-m", __name__) as process:
        yield dispatch


@contextmanager
def http(site: Site):
    def request(method: str, path: str, **body) -> bytes:
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        with closing(HTTPConnection(address)) as server:
            server.request(method, path, json.dumps(body), headers)
            return server.getresponse().read()

    def dispatch(agent: str, prompt: str):
        with watching(process.pid) as cost:
            answer = request("POST", "/api/dispatch", subagent_type=agent, prompt=prompt)
        return cost, json.loads(answer)

    with _started(site, *DEPUTE, "serve", "--port=0") as process:
        process.stdout.readline()
        address, token = process.stdout.readline().strip().split("http://")[1].split("/#token=")
        request("PUT", "/api/me", custom_agents=True)
        yield dispatch


@contextmanager
def mcp(site: Site):
    def request(method: str, **params) -> str:
        _send(process, {"jsonrpc": "2.0", "id": next(numbers), "method": method, "params": params})
        return process.stdout.readline()

    def dispatch(agent: str, prompt: str):
        arguments = {"subagent_type": agent, "prompt": prompt}
        with watching(process.pid) as cost:
            answer = request("tools/call", name="dispatch", arguments=arguments)
        return cost, json.loads(answer)["result"]["structuredContent"]

    numbers = iter(range(1, sys.maxsize))
    with _started(site, *DEPUTE, "mcp", "--wait=0") as process:
        client = {"name": "benchmark", "version": "1"}
        request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        _send(process, {"jsonrpc": "2.0", "method": "notifications/initialized"})
        yield dispatch


FACES = {"CLI": cli, "SDK": sdk, "HTTP": http, "MCP": mcp}


async def _use_the_sdk() -> None:
    async with depute.Session() as session:
        while line := await asyncio.to_thread(sys.stdin.readline):
            report = await session.dispatch(*json.loads(line))
            print(msgspec.json.encode(report).decode(), flush=True)


if __name__ == "__main__":
    asyncio.run(_use_the_sdk())
