import msgspec
import pytest
from support.provider import APIS, KEY, Heard, Provider, Read

from depute.core.config import Config
from depute.core.messages import UserMessage
from depute.models import retries
from depute.models.registry import Models


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def provider():
    async with Provider() as running:
        yield running


@pytest.fixture
def notes():
    return []


@pytest.fixture
async def registry(home, project, notes):
    """`registry(env, **settings)` gives Models, which are closed after the test."""
    made = []

    def make(env=None, **settings):
        config = msgspec.convert(settings, Config)
        made.append(
            Models(config, env=env or {}, home=home, workspace=project, notify=notes.append)
        )
        return made[-1]

    yield make
    for models in made:
        await models.aclose()


@pytest.fixture
def connect(registry, provider):
    """`connect(api)` gives a model that the loopback provider serves."""

    def make(api, effort=None, env=None, url=None, name="mine/m", **facts):
        mine = {"api": api, "base_url": f"{url or provider.url}/v1", "api_key_env": "MY_KEY"}
        settings = {"providers": {"mine": mine}, "model_info": {name: {"images": True, **facts}}}
        return registry({"MY_KEY": KEY, **(env or {})}, **settings).get(name, effort)

    return make


@pytest.fixture
def ask():
    tools = [Read()]

    async def send(model, *messages, heard=None, system="Be brief.", max_tokens=1000):
        await model.ready()
        thread = model.open(system, tools)
        for message in messages or [UserMessage("Hello")]:
            thread.add(message)
        return await thread.reply(max_tokens, heard or Heard())

    return send
