"""A real model on llama.cpp: `local/…`, all three clients, and a child that reads a file."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from support.provider import Heard

import depute
from depute.core.errors import ContextOverflow, ModelUnavailable, UsageError
from depute.core.messages import ToolResult, UserMessage
from depute.models.local import LocalServer
from depute.models.providers import Endpoint

LOOP = "".join(f"{n}. The team works on subagents, and is in charge of them.\n" for n in range(60))
TASK = "Read the file README.md"


@pytest.fixture
def gguf():
    if not (path := Path(__file__).parents[2] / ".tools" / "real-model.gguf").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a model: .ci/real-model")
    return path


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


async def test_every_client_against_a_real_server(gguf, registry, connect, ask, notes):
    models = registry({"DEPUTE_LOCAL_TEMPERATURE": "0"})
    await (served := models.get(f"local/{gguf}")).ready()
    assert served.info.context_window == 8192
    assert len(notes) == 1 and "far weaker than a hosted model" in notes[0]
    url = served.endpoint.url.removesuffix("/v1")
    with pytest.raises(ModelUnavailable, match="refused access"):
        await ask(connect("chat", url=url))

    for api in "chat", "responses", "messages":
        model = connect(api, url=url, env={"MY_KEY": served.endpoint.key})
        first = await ask(model, UserMessage(TASK), system="You help.", max_tokens=80)
        (call,) = first.calls
        assert (call.name, json.loads(call.arguments)) == ("Read", {"file_path": "README.md"}), api
        history = UserMessage(TASK), first, ToolResult(call.id, "Hello."), UserMessage("Say hi.")
        second = await ask(
            model, *history, heard=(heard := Heard()), system="You help.", max_tokens=4
        )
        assert second.text == heard.text != "", api
        assert 0 < second.usage.cached_tokens < second.usage.input_tokens, api
        # The server takes back a turn with text, too.
        third = await ask(
            model, *history, second, UserMessage("Again."), system="You help.", max_tokens=1
        )
        assert third.usage.input_tokens > second.usage.input_tokens, api
        with pytest.raises(ContextOverflow) as caught:
            await ask(model, UserMessage("word " * 10_000))
        assert caught.value.window == 8192, api

    await models.aclose()
    assert not listening(url)


async def test_a_child_reads_a_real_file(gguf, project, monkeypatch):
    monkeypatch.setenv("DEPUTE_LOCAL_TEMPERATURE", "0")
    (project / "README.md").write_text("The answer is 42.\n")
    (agents := project / ".depute" / "agents").mkdir(parents=True)
    definition = "---\nname: reader\ndescription: Reads\ntools: Read\nmaxTurns: 1\n---\nYou help.\n"
    (agents / "reader.md").write_text(definition)
    async with depute.Session(workspace=project, model=f"local/{gguf}") as session:
        # Left to itself, so small a model copies the workspace's path, and gets it wrong.
        prompt = 'Read the file with file_path "README.md"'
        report = await session.dispatch(subagent_type="reader", prompt=prompt)
    assert list(report.receipt.files_read) == ["README.md"], report
    assert report.usage.input_tokens > 100


@pytest.mark.parametrize(("second", "status"), [("Done", "completed"), (LOOP, "failed")])
async def test_a_loop_is_tried_again_with_a_penalty(
    model, session, project, monkeypatch, second, status
):
    async def start(server):
        return Endpoint(provider="local", api="chat", url=model.url), 8192

    monkeypatch.setattr(LocalServer, "start", start)
    (project / "m.gguf").touch()
    model.on("Go", lambda request: second if "repeat_penalty" in request.body else LOOP)
    async with session(model="local/m.gguf") as s:
        report = await s.run("Go")
    assert (report.status, len(model.requests)) == (status, 2)
    assert report.text == "Done" or "kept repeating itself" in report.error


HOLDER = """
import asyncio, pathlib, sys
from depute.core.config import Config
from depute.models.registry import Models

async def main():
    here = pathlib.Path()
    model = Models(Config(), env={}, home=here, workspace=here, notify=len).get(sys.argv[1])
    await model.ready()
    print(model.endpoint.url, flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""


async def test_the_server_is_quiet_and_does_not_outlive_a_kill(gguf, project):
    pipe = asyncio.subprocess.PIPE
    holder = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOLDER, f"local/{gguf}", cwd=project, stdout=pipe, stderr=pipe
    )
    url = (await holder.stdout.readline()).decode().strip()
    assert listening(url)
    holder.kill()
    assert await holder.communicate() == (b"", b"")
    while listening(url):
        await asyncio.sleep(0.05)


@pytest.fixture
async def hub(gguf):
    """As much of Hugging Face's protocol as a download takes, for the repository `a/open`."""
    names = ["README.md", "m-Q8_0.gguf", "m-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf"]

    async def answer(request):
        if "/a/open/" not in request.path:
            return web.Response(status=403)
        if "/tree/" in request.path:
            return web.json_response(
                [{"type": "file", "path": n, "size": 1, "oid": "0"} for n in names]
            )
        assert request.path.endswith("/m-Q4_K_M.gguf")
        return web.FileResponse(gguf, headers={"X-Repo-Commit": "c" * 40})

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server:
        yield server


async def test_a_download_shows_progress_and_is_kept(hub, registry, notes):
    env = {"HF_ENDPOINT": str(hub.make_url("")).rstrip("/")}
    with pytest.raises(
        ModelUnavailable, match=r"refused the download \(HTTP 403\).*OPENAI_API_KEY"
    ):
        await registry(env).get("local/a/closed").ready()
    with pytest.raises(ModelUnavailable, match=r"no matching GGUF file.*m-Q8_0\.gguf"):
        await registry(env).get("local/a/open:Q2").ready()
    await registry(env).get("local/a/open").ready()
    assert len(notes) > 8 and "100% of" in notes[-1]
    await hub.close()
    await (kept := registry(env).get("local/a/open")).ready()
    assert kept.info.context_window == 8192


@pytest.mark.parametrize(
    ("content", "cause"), [(b"text", "not a GGUF file"), (b"GGUF", "could not load")]
)
async def test_a_file_that_is_no_model(content, cause, registry, project):
    (project / "m.gguf").write_bytes(content)
    with pytest.raises(ModelUnavailable, match=cause):
        await registry().get("local/m.gguf").ready()


async def test_a_missing_file_or_extra(registry, monkeypatch):
    with pytest.raises(UsageError, match=r"No model file is at .*models/m\.gguf"):
        registry().get("local/models/m.gguf")
    monkeypatch.setattr("depute.core.extras.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"pip install .*depute\[local\]"):
        registry().default()
