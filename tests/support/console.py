"""A real server on loopback, and clients of it."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp

from depute.web.server import serving
from depute.web.site import Site


class Answer:
    def __init__(self, status, headers, text):
        self.status, self.headers, self.text = status, headers, text

    @property
    def json(self):
        assert self.status < 300, self.text
        return json.loads(self.text)

    @property
    def events(self):
        lines = self.text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


class Client:
    """`await client("POST /api/agents", name=…)`: keywords are the JSON body."""

    def __init__(self, http, address, token):
        self.http, self.address, self.token = http, address, token
        self.headers = {"authorization": f"Bearer {token}"} if token else {}

    async def __call__(self, route, /, *, headers=None, data=None, **body):
        method, path = route.split(" ", 1)
        sent = {"json": body} if body else {"data": data}
        headers = self.headers | (headers or {})
        async with self.http.request(method, self.address + path, headers=headers, **sent) as got:
            return Answer(got.status, got.headers, await got.text())

    async def start(self, prompt, **terms):
        return (await self("POST /api/sessions", prompt=prompt, **terms)).json["id"]

    async def finish(self, run):
        await self(f"GET /api/runs/{run}/events")
        return (await self(f"GET /api/runs/{run}")).json

    async def approval(self, session):
        """The route that answers the next approval."""
        route = f"/api/sessions/{session}/approvals"
        async with asyncio.timeout(60):
            while not (waiting := (await self(f"GET {route}")).json["approvals"]):
                await asyncio.sleep(0.02)
        return f"POST {route}/{waiting[0]['id']}"


class Server:
    def __init__(self, site, address, http, warnings):
        self.site, self.address, self.http, self.warnings = site, address, http, warnings
        self.admin = self.client(site.accounts.operator_token())

    def client(self, token):
        return Client(self.http, self.address, token)

    def user(self, name, *can):
        return self.client(self.site.accounts.add(name, can))


@asynccontextmanager
async def start_server(project, port=0, **arguments):
    site = Site({"workspace": project, **arguments}, (warnings := []).append)
    async with serving(site, port=port) as address, aiohttp.ClientSession() as http:
        yield Server(site, address, http, warnings)
