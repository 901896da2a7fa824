"""Where a session's spans go. It has a provider of its own, and leaves the global one alone."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import Tracer
from opentelemetry.util.re import parse_env_headers

from depute.core.errors import UsageError
from depute.sdk.telemetry import otlp_setting

LAST_EXPORT = 3.0  # seconds that a closing session waits for the collector
QUEUE = 100_000  # spans; the SDK's default drops those of a wide fan-out

# With no handler, each retry would be printed over the terminal UI. One warning does instead.
logging.getLogger("opentelemetry").addHandler(logging.NullHandler())


class _Exporter(OTLPSpanExporter):
    failed = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        self.failed |= result != SpanExportResult.SUCCESS
        return result


@asynccontextmanager
async def exporting(
    env: Mapping[str, str], warn: Callable[[str], None]
) -> AsyncIterator[Tracer | None]:
    try:
        exporter = _exporter(env)
        queue = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else QUEUE
        processor = BatchSpanProcessor(exporter, max_queue_size=queue)
        provider = TracerProvider(resource=_resource(env), shutdown_on_exit=False)
    except (UsageError, ValueError, OSError) as error:
        warn(f"No traces are sent: {error}")
        yield None
        return
    provider.add_span_processor(processor)
    try:
        yield provider.get_tracer("depute")
    finally:
        # The SDK's own wait is 30 s, and cannot be shortened.
        (ending := threading.Thread(target=provider.shutdown, daemon=True)).start()
        await asyncio.to_thread(ending.join, LAST_EXPORT)
        if exporter.failed or ending.is_alive():
            warn("Some traces were not delivered. Check the collector and OTEL_EXPORTER_OTLP_*.")


def _exporter(env: Mapping[str, str]) -> _Exporter:
    if (protocol := otlp_setting(env, "PROTOCOL").lower()) not in ("", "http/protobuf"):
        raise UsageError(f"depute speaks http/protobuf (usually on port 4318), not {protocol}.")
    # The exporter adds this process's headers, whatever it is given.
    if otlp_setting(os.environ, "HEADERS") and _endpoint(env) != _endpoint(os.environ):
        raise UsageError("this process's OTLP headers are meant for another collector.")
    headers = parse_env_headers(otlp_setting(env, "HEADERS"), liberal=True)
    return _Exporter(_endpoint(env), headers=headers)


def _endpoint(env: Mapping[str, str]) -> str:
    base = env.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip() or "http://localhost:4318"
    whole = env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()
    return whole or f"{base.rstrip('/')}/v1/traces"


def _resource(env: Mapping[str, str]) -> Resource:
    resource = Resource.create()
    unnamed = str(resource.attributes["service.name"]).startswith("unknown_service")
    name = env.get("OTEL_SERVICE_NAME") or (unnamed and "depute")
    return resource.merge(Resource({"service.name": name})) if name else resource
