"""Settings as plain data. `sdk.settings` reads and merges them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from depute.core.agent import Hook
from depute.core.grant import Mode

Positive = Annotated[int, Meta(ge=1, le=10**15)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Dollars = Annotated[float, Meta(ge=0, le=10**15)]
Seconds = Annotated[float, Meta(gt=0, le=10**15)]


class Section(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Tier(Section, frozen=True, kw_only=True):
    model: str
    effort: str | None = None


class Tiers(Section, frozen=True, kw_only=True):
    default: str | Tier | None = None  # None: chosen by the keys in the environment
    high: str | Tier | None = None
    max: str | Tier | None = None
    instant: str | Tier = "auto"


class ModelFacts(Section, frozen=True, kw_only=True):
    """Prices are dollars per million tokens."""

    context_window: Positive | None = None
    max_output: Positive | None = None
    images: bool | None = None
    input_usd: Dollars | None = None
    cached_input_usd: Dollars | None = None
    output_usd: Dollars | None = None


class Provider(Section, frozen=True, kw_only=True):
    api: Literal["chat", "responses", "messages"] = "chat"
    base_url: str
    api_key_env: str | None = None


class Permissions(Section, frozen=True, kw_only=True):
    mode: Mode = "ask"
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    add_dirs: tuple[str, ...] = ()


class Sandbox(Section, frozen=True, kw_only=True):
    kind: Literal["auto", "external"] = "auto"
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    network: bool = False


class Ceiling(Section, frozen=True, kw_only=True):
    tools: tuple[str, ...] | None = None
    mcp_servers: tuple[str, ...] | None = None
    skills: tuple[str, ...] | None = None


class Limits(Section, frozen=True, kw_only=True):
    """For each user request, over the whole tree."""

    max_parallel: Positive = 16
    max_agents: Count = 100
    max_usd: Dollars = 20.0
    max_tokens: Positive | None = None  # None: 50 million for models with no known price
    max_turns: Positive | None = None  # for each agent that sets none of its own
    timeout: Seconds | None = None  # seconds, for each child
    max_checks: Positive = 4  # checks that run at once
    check_retries: Count = 2


class McpServer(Section, frozen=True, kw_only=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    enabled: bool = True
    timeout: Seconds = 120.0


class Source(Ceiling, frozen=True, kw_only=True):
    """Where a session comes from."""

    kind: Literal["interactive", "bot", "template"] = "interactive"
    builtins: Literal["all", "auto"] | tuple[str, ...] = "auto"
    agents: tuple[str, ...] | None = None  # the custom agents that it selects; None: all
    prompt: str | None = None


class Web(Section, frozen=True, kw_only=True):
    searxng: str | None = None


class Remote(Section, frozen=True, kw_only=True):
    enabled: bool = False  # children run on workers
    temporal: str = "127.0.0.1:7233"
    namespace: str = "default"
    queue: str = "depute"
    patience: Seconds = 60.0  # for which a child waits when no worker is listening
    tls: bool | None = None  # None: with an API key or any of the files below
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_server_name: str | None = None


class Config(Section, frozen=True, kw_only=True):
    """The shape of config.toml."""

    models: Tiers = field(default_factory=Tiers)
    model_info: dict[str, ModelFacts] = {}
    providers: dict[str, Provider] = {}
    permissions: Permissions = field(default_factory=Permissions)
    sandbox: Sandbox = field(default_factory=Sandbox)
    workspace: Ceiling = field(default_factory=Ceiling)
    limits: Limits = field(default_factory=Limits)
    mcp: dict[str, McpServer] = {}
    agents: dict[str, dict[str, Any]] = {}  # read by the catalogue, like front matter
    agent_order: tuple[str, ...] = ()
    sources: dict[str, Source] = {}
    hooks: tuple[Hook, ...] = ()
    web: Web = field(default_factory=Web)
    remote: Remote = field(default_factory=Remote)
