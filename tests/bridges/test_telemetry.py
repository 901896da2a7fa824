import os
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.scripted import agent, call

from depute import AgentSpec


def values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Collector:
    """Receives OTLP over HTTP, and decodes it with the protocol's own messages."""

    def __init__(self):
        self.raw, self.spans, self.status = b"", [], 200

    async def receive(self, request):
        self.raw += (body := await request.read())
        self.headers = request.headers
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.resource = values(batch.resource.attributes)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return web.Response(status=self.status, content_type="application/x-protobuf")

    def outline(self, parent=b"", depth=0):
        below = [span for span in self.spans if span.parent_span_id == parent]
        for span in sorted(below, key=lambda span: span.start_time_unix_nano):
            error = values(span.attributes).get("error.type")
            yield "  " * depth + span.name + (f" ({error})" if error else "")
            yield from self.outline(span.span_id, depth + 1)


@pytest.fixture
async def collector(monkeypatch, model, project):
    (project / "private.py").write_text("FILE-WORDS\n")
    model.on("PROMPT-WORDS", agent("TASK-WORDS"), "ANSWER-WORDS")
    write = call("Write", file_path="private.py", content="")
    model.on("TASK-WORDS", call("Read", file_path="private.py"), write, "REPORT-WORDS")
    model.usage = lambda request: (100, 20)
    collector, app = Collector(), web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/traces", collector.receive)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(server.make_url("/")))
        yield collector


async def test_spans_nest_as_the_tree_does_and_hold_no_text(collector, cli, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    assert (await cli("run", "PROMPT-WORDS")).status == 0
    assert list(collector.outline()) == [
        "invoke_agent main",
        "  chat scripted",
        "  execute_tool Agent",
        "    invoke_agent explorer",
        "      chat scripted",
        "      execute_tool Read",
        "      chat scripted",
        "      execute_tool Write (denied)",
        "      chat scripted",
        "  chat scripted",
    ]
    assert b"WORDS" not in collector.raw and b"private.py" not in collector.raw
    assert (collector.resource["service.name"], collector.headers["x-team"]) == ("depute", "blue")
    spans = {span.span_id: span for span in collector.spans}
    for span in spans.values():
        outer = spans.get(span.parent_span_id, span)
        assert outer.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= outer.end_time_unix_nano
    attributes = [values(span.attributes) for span in collector.spans]
    assert sum(each.get("gen_ai.usage.input_tokens", 0) for each in attributes) == 500
    assert attributes[0]["gen_ai.provider.name"] == "openai"
    assert attributes[-1]["depute.total.input_tokens"] == 500


async def test_text_on_request_and_a_callers_trace(collector, session):
    env = os.environ | {
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        "TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01",
    }
    async with session(env=env) as s:
        await s.run("PROMPT-WORDS")
    assert all(f"{kind}-WORDS".encode() in collector.raw for kind in ("PROMPT", "FILE", "ANSWER"))
    assert {span.trace_id for span in collector.spans} == {b"\xab" * 16}
    assert next(collector.outline(b"\xcd" * 8)) == "invoke_agent main"


async def test_an_external_runtime_has_the_usage_of_every_launch(collector, session, project, need):
    need("bwrap", "apt-get install bubblewrap")
    answer = '{"type":"result","result":"Done","usage":{"inputTokens":7}}'
    program = "sh", "-c", f"test -f a && touch b; touch a; echo '{answer}'"
    spec = AgentSpec("other", runtime="cursor", command=program, model="x/y", check="test -f b")
    async with session(mode="edit", agents=[spec]) as s:
        assert (await s.dispatch("other", "Go")).status == "completed"
    own = next(values(s.attributes) for s in collector.spans if s.name == "invoke_agent other")
    assert (own["gen_ai.provider.name"], own["gen_ai.request.model"]) == ("cursor", "x/y")
    assert own["gen_ai.usage.input_tokens"] == 14


async def test_a_map_and_a_failed_request(collector, session, model):
    model.on("Item", "Fine.")
    model.on("Item b", web.json_response({"error": {"message": "ERROR-WORDS"}}, status=400))
    async with session(max_parallel=1) as s:
        await (await s.start_map("plan", "Item {item}", ["a", "b"])).wait()
    assert list(collector.outline()) == [
        "invoke_agent main (failed)",
        "  invoke_agent plan",
        "    chat scripted",
        "  invoke_agent plan (failed)",
        "    chat scripted (failed)",
    ]
    assert b"WORDS" not in collector.raw


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("refused", "not delivered"),
        ("grpc", "http/protobuf"),
        ("no extra", "depute[otel]"),
        ("another's headers", "another collector"),
    ],
)
async def test_what_is_amiss_only_warns(collector, session, monkeypatch, fault, warning):
    env, warnings = dict(os.environ), []
    if fault == "refused":
        collector.status = 401
    elif fault == "grpc":
        env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    elif fault == "no extra":
        monkeypatch.setattr("depute.core.extras.find_spec", lambda name: None)
    else:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=host")
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] += "tenant"
    async with session(env=env, notify=warnings.append) as s:
        assert (await s.run("PROMPT-WORDS")).status == "completed"
    assert any(warning in each for each in warnings)


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
async def test_switched_off(collector, session, off):
    async with session(env=os.environ | off) as s:
        await s.run("PROMPT-WORDS")
    assert not collector.raw


def test_nothing_is_imported_without_the_variables(model, project):
    code = (
        "import asyncio, sys, depute\n"
        "async def main():\n"
        "    async with depute.Session(): print([m for m in sys.modules if 'opentelemetry' in m])\n"
        "asyncio.run(main())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project) == b"[]\n"
