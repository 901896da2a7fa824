"""Parts of depute that are installed apart."""

from importlib.util import find_spec

_MODULES = {
    "local": ("xllamacpp", "huggingface_hub"),
    "web": ("fastapi", "uvicorn"),
    "remote": ("asyncpg", "temporalio"),
    "otel": ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"),
}


def missing_extra(extra: str, subject: str) -> str | None:
    """None if it is installed. Otherwise a sentence with the command that installs it."""
    try:
        if all(map(find_spec, _MODULES[extra])):
            return None
    except ModuleNotFoundError:  # a package above the module
        pass
    return f"{subject} needs the {extra} extra: pip install 'depute[{extra}]'."
