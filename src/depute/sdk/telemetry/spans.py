"""A session's events as spans under the GenAI conventions: runs, model calls and tool calls."""

from collections.abc import Mapping
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from depute.core import events as ev
from depute.core.messages import Reply, ToolCall, Usage
from depute.core.text import clip

MAX_CONTENT = 16_000  # characters of each captured text
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {"gemini": "gcp.gemini"}
_FINISHES = {"end": "stop", "length": "length", "refusal": "content_filter"}

Attributes = dict[str, Any]


class _Run(msgspec.Struct):
    spec: ev.RunSpec
    span: Span
    # When its next model call could leave. No event marks the very moment.
    since: float
    thinking: bool = False
    calls: dict[int, ToolCall] = {}  # of the latest reply, and not yet answered
    tools: dict[int, Span] = {}
    told: list[str] = []
    spent: Usage = Usage()  # by an external program, over all its launches


class Spans:
    def __init__(self, tracer: Tracer, env: Mapping[str, str]) -> None:
        self._tracer = tracer
        self._content = env.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        carrier = {name: env.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        self._root = TraceContextTextMapPropagator().extract(carrier, Context())
        self._runs: dict[str, _Run] = {}

    def hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunStarted) and event.run not in self._runs:
            self._begin(event)
        if not (run := self._runs.get(event.run)):
            return
        match event:
            case ev.Prompted() if self._content:
                run.told.append(event.text)
            case ev.Delivered():
                run.thinking = True
            case ev.Phase(phase="running"):
                pass
            case ev.Replied():
                self._replied(run, event)
            case ev.Spent() if run.spec.agent.runtime == "native":
                if not run.tools:  # a summary of its context, and not the bill of a depute below
                    self._chat(run, _tokens(event.usage)).end(_nanos(event.at))
            case ev.Spent():
                run.spent += event.usage
                run.span.set_attributes(_tokens(run.spent))
            case ev.CallStarted():
                self._tool(run, event)
            case ev.CallFinished():
                self._answered(run, event)
            case ev.Notice(retry=True):
                run.span.add_event("depute.retry", timestamp=_nanos(event.at))
                return
            case ev.RunFinished():
                self._end(self._runs.pop(event.run), event)
            case _:
                return
        run.since = max(run.since, event.at)

    def _begin(self, event: ev.RunStarted) -> None:
        spec, context = event.spec, self._root
        if parent := self._runs.get(spec.parent or ""):
            position = spec.id.rpartition(".")[2].partition("-")[0]
            call = None if spec.direct else parent.tools.get(int(position))
            context = set_span_in_context(call or parent.span, Context())
        attributes = _model("invoke_agent", spec) | {
            "gen_ai.agent.name": spec.agent.name,
            "gen_ai.agent.id": spec.id,
            "depute.runtime": spec.agent.runtime,
        }
        name = f"invoke_agent {spec.agent.name}"
        span = self._tracer.start_span(
            name, context, attributes=attributes, start_time=_nanos(event.at)
        )
        self._runs[event.run] = _Run(spec, span, event.at)

    def _end(self, run: _Run, event: ev.RunFinished) -> None:
        report = event.report
        unfinished = list(run.tools.values())
        cut_short = report.status in ("failed", "timed_out", "cancelled")
        if run.thinking and cut_short and run.spec.agent.runtime == "native":
            unfinished.append(self._chat(run, {}))
        for span in unfinished:
            self._fail(span, report.status)
            span.end(_nanos(event.at))
        # Not under gen_ai.usage, where a backend would add them to those of the model calls.
        totals = {f"depute.total.{k}": v for k, v in msgspec.structs.asdict(report.usage).items()}
        run.span.set_attributes({k: v for k, v in totals.items() if v is not None})
        run.span.set_attributes({"depute.status": report.status, "depute.turns": report.turns})
        if report.status != "completed":
            self._fail(run.span, report.status, report.error)
        run.span.end(_nanos(event.at))

    def _replied(self, run: _Run, event: ev.Replied) -> None:
        reply = event.reply
        run.thinking, run.calls = False, dict(enumerate(reply.calls))
        if run.spec.agent.runtime != "native":
            return
        finish = "tool_call" if reply.calls else _FINISHES[reply.stop]
        attributes = _tokens(reply.usage) | {"gen_ai.response.finish_reasons": [finish]}
        if self._content:
            attributes |= _messages(run.told, reply, finish)
            run.told.clear()
        self._chat(run, attributes).end(_nanos(event.at))

    def _chat(self, run: _Run, attributes: Attributes) -> Span:
        attributes = _model("chat", run.spec) | attributes
        name = f"chat {attributes['gen_ai.request.model']}"
        context = set_span_in_context(run.span, Context())
        return self._tracer.start_span(
            name, context, SpanKind.CLIENT, attributes, start_time=_nanos(run.since)
        )

    def _tool(self, run: _Run, event: ev.CallStarted | ev.CallFinished) -> Span:
        """A call that the gate refuses never starts, so its span begins when it ends."""
        if span := run.tools.get(event.position):
            return span
        name = event.tool[:100]
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
        }
        if call := run.calls.get(event.position):
            attributes["gen_ai.tool.call.id"] = call.id
            if self._content:
                attributes["gen_ai.tool.call.arguments"] = clip(call.arguments, MAX_CONTENT)
        context = set_span_in_context(run.span, Context())
        span = run.tools[event.position] = self._tracer.start_span(
            f"execute_tool {name}", context, attributes=attributes, start_time=_nanos(event.at)
        )
        return span

    def _answered(self, run: _Run, event: ev.CallFinished) -> None:
        span, outcome = self._tool(run, event), event.outcome
        del run.tools[event.position]
        run.calls.pop(event.position, None)
        run.thinking = not run.calls
        if self._content:
            span.set_attribute("gen_ai.tool.call.result", clip(outcome.text, MAX_CONTENT))
        if outcome.is_error:
            self._fail(span, "denied" if outcome.denied else "tool_error")
        span.end(_nanos(event.at))

    def _fail(self, span: Span, kind: str, reason: str | None = None) -> None:
        span.set_attribute("error.type", kind)
        # A reason can quote a prompt, a file or a command.
        span.set_status(StatusCode.ERROR, reason if self._content else None)


def _nanos(seconds: float) -> int:
    return int(seconds * 1e9)


def _model(operation: str, spec: ev.RunSpec) -> Attributes:
    provider, _, model = spec.model.partition("/" if spec.agent.runtime == "native" else ":")
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or provider,
        "gen_ai.conversation.id": ev.session_of(spec.id),
    }


def _tokens(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    } | ({} if usage.usd is None else {"depute.usd": usage.usd})


def _messages(told: list[str], reply: Reply, finish: str) -> Attributes:
    def text(content: str) -> Attributes:
        return {"type": "text", "content": clip(content, MAX_CONTENT)}

    parts = [text(reply.text)] if reply.text else []
    parts += [{"type": "tool_call", "id": call.id, "name": call.name} for call in reply.calls]
    sides = {
        "gen_ai.input.messages": [{"role": "user", "parts": [text(each)]} for each in told],
        "gen_ai.output.messages": [{"role": "assistant", "parts": parts, "finish_reason": finish}],
    }
    return {name: msgspec.json.encode(side).decode() for name, side in sides.items() if side}
