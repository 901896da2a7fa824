"""OpenTelemetry traces of a session. Nothing more is imported unless the variables ask for them."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from depute.core.extras import missing_extra
from depute.sdk.feed import Feed


def wanted(env: Mapping[str, str]) -> bool:
    if env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := env.get("OTEL_TRACES_EXPORTER", "").strip().lower():
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(otlp_setting(env, "ENDPOINT"))


def otlp_setting(env: Mapping[str, str], name: str) -> str:
    own, common = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return env.get(own, "").strip() or env.get(common, "").strip()


@asynccontextmanager
async def traced(
    feed: Feed, env: Mapping[str, str], warn: Callable[[str], None]
) -> AsyncIterator[None]:
    """The variables are often set for other programs, so what is amiss only warns."""
    if problem := missing_extra("otel", "Sending traces"):
        warn(problem)
        yield
        return
    from depute.sdk.telemetry.export import exporting
    from depute.sdk.telemetry.spans import Spans

    async with exporting(env, warn) as tracer:
        if tracer:
            feed.subscribe(Spans(tracer, env).hear, deltas=False)
        yield
