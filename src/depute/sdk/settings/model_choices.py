"""The models to suggest to a user. Nothing is probed: they come from keys and settings."""

from depute.core.config import Tier
from depute.models.providers import KNOWN, first_set
from depute.models.registry import DEFAULT_LOCAL, TIERS
from depute.sdk.settings.levels import Settings


def keyed_providers(settings: Settings) -> list[str]:
    return [
        provider
        for provider, known in KNOWN.items()
        if known.default and first_set(known.key_variables, settings.env)
    ]


def model_is_settled(settings: Settings) -> bool:
    """Whether the user has named a model, or has a key for just one provider."""
    return settings.config.models.default is not None or len(keyed_providers(settings)) == 1


def tier_setting(settings: Settings, tier: str) -> str | None:
    setting: str | Tier | None = getattr(settings.config.models, tier)
    return setting.model if isinstance(setting, Tier) else setting


def model_choices(settings: Settings) -> dict[str, str]:
    """A few words on each, by its name."""
    named = [*(tier_setting(settings, tier) for tier in TIERS), *settings.config.model_info]
    choices = {name: "from your settings" for name in named if name and "/" in name}
    for provider in keyed_providers(settings):
        known = KNOWN[provider]
        choices[f"{provider}/{known.default}"] = "you have a key for it"
        if known.instant:
            choices[f"{provider}/{known.instant}"] = "faster and cheaper"
    return choices | {DEFAULT_LOCAL: "runs here, after a large download"}
