"""Parts of depute that are installed apart."""

import sys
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
    return f"{subject} needs the {extra} extra. Install it with `{_install_command(extra)}`."


def _install_command(extra: str) -> str:
    """For this very Python, where depute is already installed, so no index is asked for it."""
    import shlex

    pip = [sys.executable, "-m", "pip", "install"]
    uv = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*(pip if find_spec("pip") else uv), f"depute[{extra}]"])
