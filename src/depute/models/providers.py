"""The providers that need no settings, and where a provider's requests go."""

from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from depute.core.config import Provider
from depute.core.errors import UsageError

Api = Literal["chat", "responses", "messages"]

STALL_SECONDS = 300.0  # a reasoning model can be silent for minutes


class Known(Struct, frozen=True):
    api: Api
    url: str
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...] = ()
    default: str | None = None
    instant: str | None = None


# In the order in which their keys choose the default model.
KNOWN = {
    "anthropic": Known(
        "messages",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-6",
        "claude-haiku-5-5",
    ),
    "openai": Known(
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL",),
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
        "gpt-6-luna",
    ),
    "gemini": Known(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.8-flash",
        "gemini-3.5-flash-lite",
    ),
    "openrouter": Known(
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_BASE_URL",),
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-5.6",
        "anthropic/claude-haiku-5.5",
    ),
    "ollama": Known(
        "chat",
        "http://127.0.0.1:11434/v1",
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        ("OLLAMA_API_KEY",),
    ),
}

_MAKERS = {
    "anthropic": ("claude",),
    "openai": ("gpt-", "chatgpt-", "codex-", "o1", "o3", "o4"),
    "google": ("gemini",),
    "x-ai": ("grok",),
}


def maker_of(model: str) -> str | None:
    """Who sells this model, if it is one that nobody can run on their own machine."""
    name = model.rpartition("/")[2].lower()
    if name.startswith("gpt-oss"):
        return None
    return next((maker for maker, starts in _MAKERS.items() if name.startswith(starts)), None)


class Endpoint(Struct, frozen=True, kw_only=True):
    provider: str
    api: Api
    url: str
    key: str = ""
    key_variable: str | None = None
    official: bool = False  # it is the provider's own server, so it has the provider's models
    proxy: str | None = None
    stall: float = STALL_SECONDS
    slots: int | None = None  # how many requests it serves at once, if that is known

    def __repr__(self) -> str:
        return f"Endpoint({self.address})"

    @property
    def address(self) -> str:
        """The URL without a password or query, fit to show."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def loopback(self) -> bool:
        return _is_loopback(self.url)

    def url_of(self, path: str) -> str:
        parts = urlsplit(self.url)
        return parts._replace(path=parts.path + path).geturl()


def find_endpoint(name: str, custom: Mapping[str, Provider], env: Mapping[str, str]) -> Endpoint:
    if provider := custom.get(name):
        api, official = provider.api, False
        url = _base_url(provider.base_url, f"base_url in [providers.{name}]", api)
        variables: tuple[str, ...] = (provider.api_key_env,) if provider.api_key_env else ()
        needs_key = bool(variables)
    elif known := KNOWN.get(name):
        api, url, variables = known.api, known.url, known.key_variables
        if source := first_set(known.url_variables, env):
            api = "chat" if api == "responses" else api
            url = env[source].strip()
            if source == "OLLAMA_HOST" and "://" not in url:
                url = f"http://{url}" if ":" in url else f"http://{url}:11434"
            url = _base_url(url, source, api, versioned=name == "ollama")
        official = url == known.url
        needs_key = official and name != "ollama"
    else:
        names = ", ".join([*KNOWN, "local", "script", *custom])
        raise UsageError(
            f"Unknown provider {name!r}. Use one of {names}, or add it to [providers]."
        )
    variable = first_set(variables, env)
    if needs_key and not variable:
        raise UsageError(f"The provider {name} needs a key: set {variables[0]}.")
    key = env[variable].strip() if variable else ""
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds characters that no key has. Copy the key again.")
    return Endpoint(
        provider=name,
        api=api,
        url=url,
        key=key,
        key_variable=variable or next(iter(variables), None),
        official=official,
        proxy=proxy_for(url, env),
        stall=number("DEPUTE_STALL_TIMEOUT", env, STALL_SECONDS) or STALL_SECONDS,
    )


def first_set(variables: tuple[str, ...], env: Mapping[str, str]) -> str | None:
    return next((name for name in variables if env.get(name, "").strip()), None)


def _base_url(url: str, source: str, api: Api, versioned: bool = False) -> str:
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{source} must be a URL that starts with http:// or https://.")
    path = parts.path.rstrip("/")
    # Anthropic's and Ollama's addresses are customarily written without the version.
    if (versioned or api == "messages") and not path.endswith("/v1"):
        path += "/v1"
    return parts._replace(path=path).geturl()


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    numeric = host.replace(".", "").isdigit()
    return host in ("localhost", "::1", "0.0.0.0") or (numeric and host.startswith("127."))


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)
    names = f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"
    if not (variable := first_set(names, env)) or _is_loopback(url):
        return None
    import urllib.request

    exempt = {"no": env.get("no_proxy") or env.get("NO_PROXY", "")}
    host = parts.netloc.rpartition("@")[2]
    if urllib.request.proxy_bypass_environment(host, exempt):  # type: ignore[attr-defined]
        return None
    proxy = env[variable].strip()
    return _base_url(proxy if "://" in proxy else f"http://{proxy}", variable, "chat")


def number(variable: str, env: Mapping[str, str], default: float) -> float:
    text = env.get(variable, "").strip()
    if text and not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"{variable} must be a number, such as {default:g}.")
    return float(text or default)
