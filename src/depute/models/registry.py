"""From a name, tier or alias to a model."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from depute.core.config import Config, ModelFacts, Tier
from depute.core.errors import UsageError
from depute.core.files import expand_user
from depute.core.model import Model
from depute.models.client import HttpModel
from depute.models.providers import KNOWN, find_endpoint, first_set, maker_of

if TYPE_CHECKING:
    from depute.models.local import LocalServer
    from depute.models.script import ScriptedModel

DEFAULT_LOCAL = "local/unsloth/Qwen3.5-4B-GGUF"
TIERS = ("default", "high", "max", "instant")
ALIASES = {"haiku": "instant", "fast": "instant", "opus": "high", "sonnet": "default"}
OUTAGE_SECONDS = 60.0  # for this long, children avoid a model that proved unavailable
SHORTEST_SECRET = 8  # a shorter key is a placeholder, and hiding it would garble ordinary text
OLLAMA_WINDOW = 32_768


class Models:
    def __init__(
        self,
        config: Config,
        *,
        env: Mapping[str, str],
        home: Path,
        workspace: Path,
        notify: Callable[[str], None],
    ) -> None:
        self._config, self._env, self._notify = config, env, notify
        self._home, self._workspace = home, workspace
        self._models: dict[tuple[str, str | None], HttpModel | ScriptedModel] = {}
        self._servers: dict[str, LocalServer] = {}
        self.key_variables = frozenset(
            [name for known in KNOWN.values() for name in known.key_variables]
            + [p.api_key_env for p in config.providers.values() if p.api_key_env]
        )
        keys = {env.get(name, "").strip() for name in self.key_variables}
        self.secrets = tuple(sorted((k for k in keys if len(k) >= SHORTEST_SECRET), reverse=True))

    def get(self, name: str, effort: str | None = None) -> Model:
        """The model that is called `provider/name`, or that a tier stands for."""
        if model := self._models.get((name, effort)):
            return model
        if tier := _tier_called(name):
            return self._tier(tier, effort, None)
        key = self._full_name(name), effort.strip().lower() if effort else None
        if key not in self._models:
            self._models[key] = self._make(*key)
        return self._models[key]

    def default(self) -> Model:
        return self._tier("default", None, None)

    def choose(
        self, wanted: str | None, effort: str | None, parent: Model
    ) -> tuple[Model, str | None]:
        """A child's model, and a note if that is not the one it asked for."""
        if not wanted or wanted.strip().lower() in ("inherit", "auto"):
            return self._like(parent, effort), None
        try:
            if tier := _tier_called(wanted):
                model = self._tier(tier, effort, parent)
            else:
                model = self.get(wanted, effort)
                self._check_download(model.name, parent)
            outage = model.outage if isinstance(model, HttpModel) else None
            if (
                not outage
                or model.name == parent.name
                or time.monotonic() > outage[0] + OUTAGE_SECONDS
            ):
                return model, None
            problem = outage[1]
        except UsageError as error:
            problem = str(error)
        return self._like(parent, effort), f"Runs on {parent.name} instead of {wanted}. {problem}"

    async def aclose(self) -> None:
        for model in self._models.values():
            await model.aclose()
        for server in self._servers.values():
            await server.aclose()

    def _like(self, model: Model, effort: str | None) -> Model:
        return self.get(model.name, effort) if effort and effort != model.effort else model

    def _tier(self, tier: str, effort: str | None, parent: Model | None, via: str = "") -> Model:
        setting = getattr(self._config.models, tier)
        if isinstance(setting, Tier):
            effort = effort or setting.effort
            setting = setting.model
        if tier == "instant" and setting.strip().lower() in ("auto", "off"):
            base = parent or self._tier("default", None, None, f"{via} {tier}")
            cheaper = self._cheaper(base) if setting.strip().lower() == "auto" else None
            return self.get(cheaper, effort) if cheaper else self._like(base, effort)
        if setting and not _tier_called(setting):
            return self.get(setting, effort)
        # An unset tier uses the default, and `--model opus` makes the default name a tier.
        other = _tier_called(setting or "default") or "default"
        if other not in f"{via} {tier}".split():
            return self._tier(other, effort, parent, f"{via} {tier}")
        return self._like(parent, effort) if parent else self.get(self._by_keys(), effort)

    def _by_keys(self) -> str:
        for provider, known in KNOWN.items():
            if known.default and first_set(known.key_variables, self._env):
                return f"{provider}/{known.default}"
        return DEFAULT_LOCAL

    def _cheaper(self, model: Model) -> str | None:
        """Only a provider's own server is sure to have its cheap model."""
        if not (isinstance(model, HttpModel) and model.endpoint.official):
            return None
        provider = model.endpoint.provider
        instant = KNOWN[provider].instant
        # OpenRouter has many makers, and the user chose who may read their code.
        same_maker = instant and maker_of(instant) == maker_of(model.name)
        small = any(size in model.name for size in ("haiku", "-nano", "-luna", "-lite", ":free"))
        return f"{provider}/{instant}" if same_maker and not small else None

    def _check_download(self, name: str, parent: Model) -> None:
        """An agent file may come from anyone, so it alone cannot start a server or a download."""
        if (
            name.startswith("local/")
            and name != parent.name
            and name not in self._config.model_info
        ):
            raise UsageError(f'To let agents use it, add [model_info."{name}"] to your settings.')

    def _full_name(self, name: str) -> str:
        provider, slash, model = name.strip().partition("/")
        if not slash:
            if provider.lower() == "local":
                return DEFAULT_LOCAL
            if (known := KNOWN.get(provider.lower())) and known.default:
                return f"{provider.lower()}/{known.default}"
            # Other tools' agent files leave the provider out.
            provider, model = (
                ("" if " " in provider else maker_of(provider) or ""),
                provider.lower(),
            )
        if not provider or not model:
            raise UsageError(
                f"{name!r} is not a model. Write provider/name, or a tier: {', '.join(TIERS)}."
            )
        if provider not in self._config.providers:
            provider = "gemini" if provider.lower() == "google" else provider.lower()
        return f"{provider}/{model}"

    def _make(self, name: str, effort: str | None) -> "HttpModel | ScriptedModel":
        provider, _, model = name.partition("/")
        facts = self._config.model_info.get(name) or ModelFacts()
        if provider == "script":
            from depute.models.script import ScriptedModel

            return ScriptedModel(name, effort, self._path(model), facts)
        if provider == "local" and provider not in self._config.providers:
            from depute.models.local import LocalModel, LocalServer

            if name not in self._servers:
                self._servers[name] = LocalServer(
                    model, self._path(model), facts, self._env, self._home, self._notify
                )
            return LocalModel(name, effort, self._servers[name], facts, self._home, self._notify)
        endpoint = find_endpoint(provider, self._config.providers, self._env)
        if provider == "ollama" and not facts.context_window:
            stated = self._env.get("OLLAMA_CONTEXT_LENGTH", "")
            facts = replace(
                facts, context_window=int(stated) if stated.isdecimal() else OLLAMA_WINDOW
            )
        return HttpModel(name, effort, endpoint, facts, self._home, self._notify)

    def _path(self, text: str) -> Path:
        """A file named in a model: in the workspace, or else in the current folder."""
        text = expand_user(text, self._env.get("HOME")) or text
        path = self._workspace / text
        return path if path.exists() or not Path(text).exists() else Path(text).absolute()


def _tier_called(name: str) -> str | None:
    name = name.strip().lower()
    return name if name in TIERS else ALIASES.get(name)
