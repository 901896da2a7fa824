"""Servers that refuse, break, stall or bend the protocol."""

import asyncio
import socket
import time

import pytest
from aiohttp import web
from support.provider import KEY, Heard, Provider, begin, chunk, events, hang, refuse, sse, stream

from depute.core.errors import ContextOverflow, ModelError, ModelUnavailable
from depute.core.messages import UserMessage


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 529])
async def test_a_passing_error_is_retried(status, provider, connect, ask):
    provider.plan = [refuse(status, "Try later"), refuse(status, "Try later")]
    assert (await ask(connect("chat"), heard=(heard := Heard()))).text == "fine"
    assert heard.retries == [f"HTTP {status}: Try later"] * 2


@pytest.mark.parametrize(("status", "attempts"), [(500, 5), (429, 9), (400, 1), (402, 1), (307, 1)])
async def test_a_lasting_error_ends_the_request(status, attempts, provider, connect, ask):
    provider.plan = [refuse(status, "No\n\x1b[31mgood", {"Location": "/x"}) for _ in range(20)]
    with pytest.raises(ModelError, match=f"^mine/m: HTTP {status}: No good"):
        await ask(connect("chat"))
    assert len(provider.raw) == attempts


async def test_an_empty_account_is_no_rate_limit(provider, connect, ask):
    provider.plan = [refuse(429, "Check your plan", code="insufficient_quota")]
    with pytest.raises(ModelError, match="Check your plan"):
        await ask(connect("responses"))


@pytest.mark.parametrize("header", [{"Retry-After": "0.2"}, {"retry-after-ms": "200"}])
async def test_retry_after_is_honoured(header, provider, connect, ask):
    provider.plan = [refuse(429, "Slow down", header)]
    await (model := connect("chat")).ready()
    start = time.monotonic()
    await ask(model)
    assert time.monotonic() - start >= 0.2


@pytest.mark.parametrize("until", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
async def test_a_very_long_retry_after_is_reported(until, provider, connect, ask):
    provider.plan = [refuse(429, "Daily limit", {"Retry-After": until})]
    with pytest.raises(ModelError, match=r"Daily limit; it asks to wait \d+ s"):
        await ask(connect("chat"))


async def test_a_bad_key_is_one_line_without_the_key(api, provider, connect, ask):
    provider.plan = [refuse(401, f"Incorrect API key provided: {KEY}")]
    with pytest.raises(ModelUnavailable, match="Check MY_KEY") as caught:
        await ask(connect(api))
    assert KEY not in str(caught.value) and "\n" not in str(caught.value)
    assert len(provider.raw) == 1


async def test_an_unreachable_server_is_named(connect, ask):
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        with pytest.raises(ModelUnavailable, match=rf"cannot reach {url}/v1 \(connection refused"):
            await ask(connect("chat", url=url), heard=(heard := Heard()))
    assert len(heard.retries) == 1


@pytest.mark.parametrize(
    ("status", "message", "window"),
    [
        (400, "prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        (400, "This model's maximum context length is 8192 tokens. However, you requested", 8192),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", 8192),
        (
            400,
            "The input token count (9) exceeds the maximum number of tokens allowed (1000).",
            1000,
        ),
        (400, "Your input exceeds the context window of this model.", None),
        (429, "Request too large on tokens per min (TPM): Limit 30000, Requested 50000.", 30_000),
        (413, "", None),
    ],
)
async def test_overflow(status, message, window, provider, connect, ask):
    provider.plan = [refuse(status, message)]
    with pytest.raises(ContextOverflow) as caught:
        await ask(connect("chat"))
    assert caught.value.window == window


async def test_overflow_inside_a_stream(provider, connect, ask):
    error = {"code": "context_length_exceeded", "message": "Too much"}
    provider.plan = [stream([{"type": "response.failed", "response": {"error": error}}])]
    with pytest.raises(ContextOverflow, match="Too much"):
        await ask(connect("responses"))


@pytest.mark.parametrize("how", ["ends", "resets", "stalls", "errs", "garbles", "silent"])
async def test_a_broken_stream_is_never_taken_for_a_reply(how, api, provider, connect, ask):
    async def broken(request):
        response = await begin(request)
        await response.write(sse(events(api, "half a reply")[:3]))
        if how == "resets":
            request.transport.abort()
        elif how == "stalls":
            await hang(request)
        elif how == "errs":
            await response.write(sse([{"type": "error", "error": {"type": "overloaded_error"}}]))
        elif how == "garbles":
            await response.write(b'data: {"half\n\n')
        return response

    provider.plan = [hang if how == "silent" else broken]
    model = connect(api, env={"DEPUTE_STALL_TIMEOUT": "0.2"})
    reply = await ask(model, heard=(heard := Heard()))
    assert reply.text == heard.text == "fine" and heard.retries


async def test_a_connection_that_closes_unanswered_is_replaced_quietly(provider, connect, ask):
    async def close(request):
        request.transport.close()
        return web.Response()

    provider.plan = [close]
    assert (await ask(connect("chat"), heard=(heard := Heard()))).text == "fine"
    assert not heard.retries


async def test_events_split_anywhere_with_comments_and_crlf(api, provider, connect, ask):
    async def trickle(request):
        response = await begin(request)
        data = sse(events(api, "naïve 😀")).replace(b"data: ", b": ping\nevent: x\ndata:")
        data = data.replace(b"\\u00ef", "ï".encode()).replace(b"\n", b"\r\n")
        for at in range(0, len(data), 7):
            await response.write(data[at : at + 7])
            await asyncio.sleep(0)
        await hang(request)  # it never closes the stream

    provider.plan = [trickle]
    reply = await ask(connect(api))
    assert (reply.text, reply.usage.output_tokens) == ("naïve 😀", 20)


async def test_half_a_character_and_no_usage(provider, connect, ask):
    provider.plan = [stream([chunk({"content": "a\ud83db"}, "stop")])]
    reply = await ask(connect("chat"))
    assert reply.text == "a?b"
    assert reply.usage.input_tokens > 20 and reply.usage.output_tokens > 0


async def test_a_web_page_at_the_base_url(provider, connect, ask):
    provider.plan = [web.Response(text="<h1>Sign in</h1>", content_type="text/html")]
    with pytest.raises(ModelError, match="not an event stream: Sign in"):
        await ask(connect("chat"))


@pytest.mark.parametrize(
    ("api", "complaint", "field", "value"),
    [
        (
            "chat",
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            "max_completion_tokens",
            1000,
        ),
        (
            "chat",
            "max_tokens is too large: 1000. This model supports at most 512",
            "max_tokens",
            512,
        ),
        ("chat", "Unknown field: stream_options", "stream_options", None),
        ("messages", "max_tokens: 1000 > 512, which is the maximum allowed", "max_tokens", 512),
        ("messages", "adaptive thinking is not supported on this model", "thinking", None),
        ("responses", "Encrypted content is not supported with this model.", "include", None),
    ],
)
async def test_a_refused_parameter_is_mended_for_good(
    api, complaint, field, value, provider, connect, ask, notes
):
    provider.plan = [refuse(400, complaint)]
    await ask(model := connect(api, "high"))
    await ask(model)
    first, *later = (body.get(field) for body in provider.bodies)
    assert first != value and later == [value, value]
    assert b'"high"' in provider.raw[-1] and not notes


async def test_a_refused_effort_is_dropped_with_a_note(api, provider, connect, ask, notes):
    provider.plan = [refuse(400, "Unsupported parameter: 'reasoning.effort'")]
    await ask(connect(api, "high"))
    assert b'"high"' not in provider.raw[1]
    assert notes == ["mine/m refuses effort high, so none is sent."]


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_thinking_that_is_no_longer_accepted_is_dropped(api, provider, connect, ask):
    provider.plan = [stream(events(api, "Said", thinking="Hmm")), refuse(400, "Invalid signature")]
    reply = await ask(model := connect(api))
    await ask(model, UserMessage("Hello"), reply, UserMessage("More"))
    assert [b"SIGNED" in body for body in provider.raw] == [False, True, False]
    assert "Said" in str(provider.bodies[2])


async def test_a_proxy_carries_the_request(provider, connect, ask):
    env = {"HTTP_PROXY": provider.url.replace("//", "//user:word@")}
    facts = {"context_window": 9000, "input_usd": 1.0, "output_usd": 1.0}
    assert (await ask(connect("chat", url="http://model.invalid", env=env, **facts))).text == "fine"
    headers = provider.requests[0].headers
    assert (headers["Host"], headers["Proxy-Authorization"]) == (
        "model.invalid",
        "Basic dXNlcjp3b3Jk",
    )


async def test_loopback_and_no_proxy_hosts_go_direct(connect, ask):
    async with Provider() as proxy:
        env = {"http_proxy": proxy.url, "NO_PROXY": "other.invalid, .corp.invalid"}
        await ask(connect("chat", env=env))
        assert not proxy.raw
    assert connect("chat", url="http://a.corp.invalid", env=env).endpoint.proxy is None
