"""Requests and streams, held against the official SDKs' types and each API's rules of order."""

import functools
import json
import re
from collections.abc import Iterator

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from support.provider import APIS, KEY, Heard, Read, chunk, events, stream

from depute.core.messages import Image, Native, Reply, ToolCall, ToolResult, Usage, UserMessage
from depute.models.chat import Chat
from depute.models.messages import Messages
from depute.models.providers import Endpoint
from depute.models.responses import Responses

CALLS = [("a", "Read", '{"file_path":"a.py"}'), ("b", "Read", '{"file_path":"b.py"}')]
PICTURE = Image("image/png", b"\x89PNG" * 50_000)


@functools.cache
def sdk_types(api):
    if api == "chat":
        from openai.types.chat import ChatCompletionChunk as event
        from openai.types.chat import completion_create_params as params

        return TypeAdapter(params.CompletionCreateParamsStreaming), TypeAdapter(event)
    if api == "responses":
        from openai.types.responses import ResponseStreamEvent as event
        from openai.types.responses import response_create_params as params

        return TypeAdapter(params.ResponseCreateParamsStreaming), TypeAdapter(event)
    from anthropic.types import RawMessageStreamEvent as event
    from anthropic.types import message_create_params as params

    return TypeAdapter(params.MessageCreateParamsStreaming), TypeAdapter(event)


def drained(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


def check(api, body):
    # Validation drops the fields that it does not know, so equality shows that there are none.
    assert drained(sdk_types(api)[0].validate_python(body)) == body
    asked, answered = {"chat": chat_ids, "responses": responses_ids, "messages": messages_ids}[api](
        body
    )
    assert sorted(asked) == sorted(answered)
    assert len(set(asked)) == len(asked) and all(asked)
    assert api == "chat" or all(re.fullmatch(r"[\w-]{1,64}", i, re.ASCII) for i in asked)


def chat_ids(body):
    asked, answered = [], []
    roles = [message["role"] for message in body["messages"]]
    assert roles[-1] != "assistant" and "user user" not in " ".join(roles)
    for message in body["messages"]:
        assert message["content"] or message["tool_calls"]
        if message["role"] == "tool":
            answered.append(message["tool_call_id"])
        else:
            assert len(asked) == len(answered)
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            asked.append(call["id"])
    return asked, answered


def responses_ids(body):
    calls = [item for item in body["input"] if item.get("type") == "function_call"]
    assert all(re.fullmatch(r"[\w-]+", call["name"], re.ASCII) for call in calls)
    outputs = [item for item in body["input"] if item.get("type") == "function_call_output"]
    return [call["call_id"] for call in calls], [output["call_id"] for output in outputs]


def messages_ids(body):
    asked, answered, role = [], [], None
    assert json.dumps(body).count('"cache_control"') <= 4
    for message in body["messages"]:
        assert message["role"] != role
        role, blocks = message["role"], message["content"]
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        owed = len(asked) - len(answered)
        answered += [block["tool_use_id"] for block in blocks[:owed]]
        assert len(asked) == len(answered)
        assert all(block["type"] != "tool_result" for block in blocks[owed:])
        asked += [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert role == "user"
    return asked, answered


def test_the_streams_that_tests_use_are_the_sdks_own(api):
    for event in events(api, "Hi", CALLS, "Hmm") + events(api, "Hi", cut=True):
        if event != "[DONE]":
            sdk_types(api)[1].validate_python(event)


async def test_a_reply_with_parallel_calls(api, provider, connect, ask):
    provider.plan = [stream(events(api, "Looking é", CALLS, "Let me see"))]
    model = connect(api, "high", input_usd=2.0, cached_input_usd=0.5, output_usd=10.0)
    reply = await ask(model, heard=(heard := Heard()))
    assert (
        (reply.text, reply.thinking) == (heard.text, heard.thinking) == ("Looking é", "Let me see")
    )
    assert reply.calls == tuple(ToolCall(*call) for call in CALLS)
    assert reply.usage == Usage(100, 60, 20, pytest.approx((40 * 2 + 60 * 0.5 + 20 * 10) / 1e6))
    check(api, body := provider.bodies[0])
    effort = (
        body.get("reasoning") or body.get("output_config") or {"effort": body["reasoning_effort"]}
    )
    assert effort == {"effort": "high"}
    assert body.get("max_tokens", body.get("max_output_tokens")) == 1000
    headers = provider.requests[0].headers
    assert headers.get("x-api-key") == KEY or headers["Authorization"] == f"Bearer {KEY}"


async def test_a_reply_cut_at_the_limit_says_so(api, provider, connect, ask):
    provider.plan = [stream(events(api, calls=[("a", "Read", '{"file_pa')], cut=True))]
    reply = await ask(connect(api))
    assert (reply.stop, reply.calls[0].arguments) == ("length", '{"file_pa')


async def test_thinking_goes_back_to_its_own_model_only(api, provider, connect, ask):
    provider.plan = [stream(events(api, "Looking", CALLS, "Let me see"))]
    reply = await ask(model := connect(api))
    reply = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)  # as after a resume
    history = UserMessage("Hello"), reply, ToolResult("a", "A"), ToolResult("b", "B")
    await ask(model, *history)
    await ask(connect(api, name="mine/other"), *history)
    _, same, other = provider.bodies
    if api == "chat":
        assert same["messages"][2].pop("reasoning_content") == "Let me see"
    elif api == "messages":
        assert same["messages"][1]["content"][:3] == [
            {"type": "thinking", "thinking": "Let me see", "signature": "SIGNED"},
            {"type": "redacted_thinking", "data": "HIDDEN"},
            {"type": "text", "text": "Looking"},
        ]
    else:
        assert same["input"][2] == events(api, thinking="Let me see")[-2]["item"]
    check(api, same)
    check(api, other)
    assert b"Let me see" not in provider.raw[2] and b"Looking" in provider.raw[2]


async def test_images_in_messages_and_results(api, provider, connect, ask):
    reply = Reply(calls=tuple(ToolCall(*call) for call in CALLS))
    results = ToolResult("a", "A", images=(PICTURE,)), ToolResult("b", "B")
    history = UserMessage("See", (PICTURE,)), reply, *results, UserMessage("And?")
    await ask(model := connect(api), *history)
    await ask(connect(api, images=False), *history)
    for body in provider.bodies:
        check(api, body)
    assert [body.count(b"image/png") for body in provider.raw] == [2, 0]
    thread = model.open("", [])
    for message in history:
        thread.add(message)
    assert 12_800 < thread.size < 14_500


async def test_siblings_differ_only_from_their_task_on(api, provider, connect, ask):
    model = connect(api)
    await ask(model, UserMessage("@1"), max_tokens=500)
    await ask(model, UserMessage("@2"), max_tokens=600)
    first, second = (body.partition(b"@")[0] for body in provider.raw)
    assert first == second and b"Be brief." in first and b"Read a file" in first


async def test_anthropic_cache_marks(provider, connect, ask):
    history = UserMessage("1"), Reply("2"), UserMessage("3"), Reply("4"), UserMessage("5")
    await ask(connect("messages"), *history)
    body = provider.bodies[0]
    blocks = [*body["system"], *(block for m in body["messages"] for block in m["content"])]
    assert [b["text"] for b in blocks if "cache_control" in b] == ["Be brief.", "3", "5"]


def encoded(api, messages, official=False, name="mine/m"):
    endpoint = Endpoint(provider="mine", api=api, url="http://127.0.0.1", official=official)
    dialect = {"chat": Chat, "responses": Responses, "messages": Messages}[api](
        endpoint, name, None
    )
    dialect.images = True
    history = dialect.history(dialect)
    for message in messages:
        history.add(message)
    return json.loads(
        b"".join([dialect.prefix("S\udc80", [Read()]), *history.request(), dialect.ending(1)])
    )


def test_openai_marks_the_prefix_that_siblings_share():
    body = encoded("responses", [UserMessage("Hi")], official=True, name="openai/gpt-6.2-sol")
    check("responses", body)
    assert body["prompt_cache_key"] and body["store"] is False
    assert body["input"][0]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}


texts = st.sampled_from(["", " \n", "text", "lone \ud800", 'quote " and \x00'])
ids = st.sampled_from(["", "a", "b", "c00000001", "functions.Read:0", "x" * 100])
arguments = st.sampled_from(
    ["", "{}", '{"a": 1}', '{"a', "[]", "null", '{"a": "\\ud800"}', "\ud800", "[" * 5000]
)
images = st.sampled_from([(), (Image("image/png", b"x"),)])
calls = st.builds(ToolCall, ids, st.sampled_from(["Read", "", "read file"]), arguments)
foreign = st.sampled_from([None, Native("other/m", [{"type": "odd"}])])
histories = st.lists(
    st.builds(UserMessage, texts, images)
    | st.builds(Reply, texts, st.lists(calls, max_size=3).map(tuple), texts, foreign)
    | st.builds(ToolResult, ids, texts, st.booleans(), images),
    max_size=8,
)


@settings(max_examples=150)
@given(histories)
def test_any_history_makes_a_valid_request(history):
    for api in APIS:
        check(api, encoded(api, history))


async def test_gemini_calls_and_signatures(provider, registry, ask):
    signed = {"google": {"thought_signature": "SIGNED"}}
    whole = [{"id": i, "function": {"name": n, "arguments": a}} for i, n, a in CALLS]
    whole[0]["extra_content"] = signed
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 40}
    provider.plan = [stream([chunk({"tool_calls": whole}, "stop", usage=usage)])]
    model = registry({"GEMINI_BASE_URL": provider.url}).get("gemini/m")
    reply = await ask(model)
    assert reply.calls == tuple(ToolCall(*call) for call in CALLS)
    assert reply.usage.output_tokens == 30
    await ask(model, UserMessage("Hello"), reply)
    sent = provider.bodies[1]["messages"][2]["tool_calls"]
    assert [call.get("extra_content") for call in sent] == [signed, None]


async def test_openrouter_reasoning_cost_and_cache(provider, registry, ask):
    block = {"type": "reasoning.text", "index": 0}
    pieces = [block | {"text": "Let "}, block | {"text": "me"}, block | {"signature": "SIGNED"}]
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "cost": 0.25}
    thoughts = [chunk({"reasoning": p.get("text"), "reasoning_details": [p]}) for p in pieces]
    provider.plan = [stream([*thoughts, chunk({"content": "Hi"}, "stop", usage=usage), "[DONE]"])]
    model = registry({"OPENROUTER_BASE_URL": provider.url}).get("openrouter/anthropic/m")
    reply = await ask(model)
    assert (reply.thinking, reply.usage.usd) == ("Let me", 0.25)
    await ask(model, UserMessage("Hello"), reply)
    system, _, assistant, _ = provider.bodies[1]["messages"]
    assert assistant["reasoning_details"] == [block | {"text": "Let me", "signature": "SIGNED"}]
    assert system["content"][0]["cache_control"] == provider.bodies[1]["cache_control"]
