"""Names, tiers, keys and prices."""

import pytest
from support.provider import KEY, refuse

from depute.core.errors import ModelUnavailable, UsageError
from depute.models import prices
from depute.models.providers import KNOWN
from depute.models.registry import DEFAULT_LOCAL

ANTHROPIC = {"ANTHROPIC_API_KEY": KEY}


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "openrouter"])
async def test_a_key_picks_a_default_and_a_cheaper_model_with_known_prices(name, registry):
    models = registry({KNOWN[name].key_variables[0]: KEY, "OPENROUTER_API_KEY": KEY})
    default = models.default()
    instant, note = models.choose("haiku", None, default)
    assert default.name.startswith(f"{name}/") and instant.name.startswith(f"{name}/") and not note
    await default.ready()
    await instant.ready()
    assert 0 < instant.worst_cost(10_000, 1000) < default.worst_cost(10_000, 1000)
    assert default.info.images and default.info.context_window > 128_000


async def test_with_no_key_the_default_is_local(registry):
    assert registry({"OPENAI_API_KEY": " "}).default().name == DEFAULT_LOCAL


TIERS = {"default": "anthropic/usual", "high": {"model": "anthropic/big", "effort": "high"}}


@pytest.mark.parametrize(
    ("wanted", "effort", "expected"),
    [
        (None, None, ("anthropic/parent", "low")),
        ("Inherit", "max", ("anthropic/parent", "max")),
        ("sonnet", None, ("anthropic/usual", None)),
        ("max", None, ("anthropic/usual", None)),
        ("Opus", None, ("anthropic/big", "high")),
        ("high", "Medium", ("anthropic/big", "medium")),
        ("anthropic/pinned", "xhigh", ("anthropic/pinned", "xhigh")),
        ("claude-opus-5", None, ("anthropic/claude-opus-5", None)),
    ],
)
async def test_what_a_child_gets(wanted, effort, expected, registry):
    models = registry(ANTHROPIC, models=TIERS)
    model, note = models.choose(wanted, effort, models.get("anthropic/parent", "low"))
    assert ((model.name, model.effort), note) == (expected, None)


@pytest.mark.parametrize(
    ("instant", "env", "expected"),
    [
        ("auto", {}, "anthropic/claude-haiku-5-5"),
        (
            "auto",
            {"ANTHROPIC_BASE_URL": "https://api.anthropic.com/"},
            "anthropic/claude-haiku-5-5",
        ),
        ("auto", {"ANTHROPIC_BASE_URL": "https://gateway.invalid"}, "anthropic/claude-opus-5"),
        ("off", {}, "anthropic/claude-opus-5"),
        ("ollama/small", {}, "ollama/small"),
    ],
)
async def test_the_instant_tier(instant, env, expected, registry):
    models = registry(ANTHROPIC | env, models={"default": "claude-opus-5", "instant": instant})
    assert models.choose("fast", None, models.default())[0].name == expected


@pytest.mark.parametrize("default", ["opus", "sonnet", "default", "haiku"])
async def test_tiers_that_name_each_other_end_at_a_model(default, registry):
    model = registry(ANTHROPIC, models={"default": default}).default()
    assert model.name.startswith("anthropic/claude")


@pytest.mark.parametrize(
    ("wanted", "why"),
    [
        ("gpt-5", "set OPENAI_API_KEY"),
        ("acme/m", "Unknown provider 'acme'"),
        ("GPT-4.1 (copilot)", "is not a model"),
        ("local/anyone/anything", r'[model_info."local/anyone/anything"]'),
    ],
)
async def test_a_model_that_cannot_be_had_gives_way_with_a_note(wanted, why, registry):
    models = registry(ANTHROPIC)
    model, note = models.choose(wanted, None, parent := models.default())
    assert model is parent and wanted in note and parent.name in note and why in note


async def test_children_avoid_a_model_that_just_proved_missing(registry, provider, ask):
    provider.plan = [refuse(404, "No such model")]
    models = registry({"OPENAI_BASE_URL": provider.url})
    with pytest.raises(ModelUnavailable):
        await ask(models.get("openai/gone"))
    model, note = models.choose("openai/gone", None, parent := models.get("openai/m"))
    assert model is parent and "No such model" in note


@pytest.mark.parametrize(
    ("name", "variable", "value", "path"),
    [
        ("openai/m", "OPENAI_BASE_URL", "http://{}/v1/", "/v1/chat/completions"),
        ("openai/m", "OPENAI_BASE_URL", "http://{}/d?version=1", "/d/chat/completions?version=1"),
        ("anthropic/m", "ANTHROPIC_BASE_URL", "http://{}", "/v1/messages"),
        ("anthropic/m", "ANTHROPIC_BASE_URL", " http://{}/v1\n", "/v1/messages"),
        ("ollama/m:4b", "OLLAMA_HOST", "{}", "/v1/chat/completions"),
    ],
)
async def test_base_urls(name, variable, value, path, registry, provider, ask):
    await ask(registry({variable: value.format(provider.url.removeprefix("http://"))}).get(name))
    assert provider.requests[0].path_qs == path
    assert provider.bodies[0]["model"] == name.partition("/")[2]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "set OPENAI_API_KEY"),
        ({"OPENAI_API_KEY": "sk-one\ntwo"}, "OPENAI_API_KEY holds characters"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL must be a URL"),
        ({"OPENAI_BASE_URL": "http://host:port"}, "OPENAI_BASE_URL must be a URL"),
        ({"OPENAI_API_KEY": KEY, "HTTPS_PROXY": "socks5://proxy.invalid"}, "HTTPS_PROXY must be"),
        ({"OPENAI_API_KEY": KEY, "DEPUTE_STALL_TIMEOUT": "soon"}, "must be a number"),
    ],
)
async def test_wrong_settings(env, message, registry):
    with pytest.raises(UsageError, match=message):
        registry(env).get("openai/m")


async def test_secrets(registry):
    mine = {"base_url": "http://127.0.0.1", "api_key_env": "MY_KEY"}
    models = registry({"MY_KEY": f"{KEY}\n", "OPENAI_API_KEY": "x"}, providers={"mine": mine})
    assert models.secrets == (KEY,)
    assert {"MY_KEY", "OPENAI_API_KEY", "GOOGLE_API_KEY"} <= models.key_variables


@pytest.mark.parametrize(
    "name", ["claude-sonnet-4-5", "gpt-5", "gpt-6.2-sol", "gemini-3.1-pro-preview"]
)
async def test_a_gateway_is_priced_as_the_library_prices_the_maker(name, connect):
    import genai_prices

    model = connect("chat", name=f"mine/{name}", context_window=500_000)
    await model.ready()
    for prompt in 1000, 200_000, 200_001, 400_000:
        usage = genai_prices.Usage(
            input_tokens=prompt, cache_read_tokens=300, cache_write_tokens=200, output_tokens=50
        )
        cost = float(genai_prices.calc_price(usage, name).total_price)
        assert model.listing.cost(prompt, 300, 200, 50) == pytest.approx(cost)
        assert model.worst_cost(prompt, 50) >= cost
    assert model.info.context_window == 500_000


async def test_prices_are_saved_and_a_damaged_file_is_replaced(registry, home, monkeypatch):
    (home / "cache").mkdir()
    (home / "cache" / "prices.json").write_text("{damaged")
    await (first := registry(ANTHROPIC).default()).ready()
    monkeypatch.delattr(prices, "_ask_library")
    await (second := registry(ANTHROPIC).default()).ready()
    assert second.worst_cost(1000, 1000) == first.worst_cost(1000, 1000) > 0


async def test_an_unknown_price_is_announced(registry, notes):
    await (model := registry(ANTHROPIC).get("anthropic/unheard-of")).ready()
    assert model.worst_cost(1000, 1000) is None
    assert "max_usd cannot limit it" in notes[0]


async def test_half_a_price_is_refused(connect):
    with pytest.raises(UsageError, match="both input_usd and output_usd"):
        await connect("chat", input_usd=1.0).ready()
