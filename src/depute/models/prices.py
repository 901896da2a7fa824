"""What a model costs and how much it can read: from settings, else from genai-prices."""

import asyncio
import os
import re
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from depute.core.config import ModelFacts
from depute.core.errors import UsageError
from depute.core.files import write_atomic
from depute.core.model import ModelInfo
from depute.models.providers import Endpoint, maker_of


class Rates(Struct, frozen=True):
    """Dollars per million tokens, for prompts of more than `above` tokens."""

    above: int
    input: float
    cached: float
    written: float  # input that is stored in the provider's cache
    output: float


class Listing(Struct, frozen=True):
    """What is known of a model. With no `rates`, its price is unknown."""

    window: int | None = None
    rates: tuple[Rates, ...] = ()

    def cost(self, prompt: int, cached: int, written: int, output: int) -> float | None:
        if not self.rates:
            return None
        rates = next(r for r in reversed(self.rates) if prompt > r.above or not r.above)
        fresh = max(0, prompt - cached - written)
        read = fresh * rates.input + cached * rates.cached + written * rates.written
        return (read + output * rates.output) / 1e6

    def worst_cost(self, prompt: int, output: int) -> float | None:
        costs = (
            prompt * max(rates.input, rates.written) + output * rates.output
            for rates in self.rates
            if prompt >= rates.above
        )
        return max(costs) / 1e6 if self.rates else None

    def amended(self, name: str, facts: ModelFacts) -> "Listing":
        """With the user's `[model_info]` laid over it."""
        window = facts.context_window or self.window
        prices = [facts.input_usd, facts.cached_input_usd, facts.output_usd]
        if prices == [None] * 3:
            return Listing(window, self.rates)
        if self.rates and not _priced(facts):
            base = self.rates[0]
            listed = base.input, base.cached, base.output
            prices = [old if new is None else new for new, old in zip(prices, listed, strict=True)]
        fresh, cached, output = prices
        if fresh is None or output is None:
            raise UsageError(f'[model_info."{name}"] needs both input_usd and output_usd.')
        return Listing(
            window, (Rates(0, fresh, fresh if cached is None else cached, fresh, output),)
        )


def model_info(name: str, facts: ModelFacts, window: int | None) -> ModelInfo:
    usual, hosted = ModelInfo(), maker_of(name) is not None
    window = window or usual.context_window
    return ModelInfo(
        context_window=window,
        max_output=facts.max_output or min(32_000 if hosted else usual.max_output, window // 4),
        images=hosted if facts.images is None else facts.images,
    )


def _priced(facts: ModelFacts) -> bool:
    return facts.input_usd is not None and facts.output_usd is not None


class _Saved(Struct):
    stamp: str
    listings: dict[str, Listing] = {}


async def find_listing(endpoint: Endpoint, model: str, facts: ModelFacts, home: Path) -> Listing:
    """Importing genai-prices takes longer than the rest of start-up, so its answers are saved."""
    if _priced(facts) and facts.context_window:
        return Listing()
    if endpoint.loopback and not maker_of(model):
        return Listing()  # open weights on this machine: nobody sends a bill
    path = home / "cache" / "prices.json"
    key = f"{endpoint.address} {model}"
    saved = _load(path)
    if key not in saved.listings:
        found = await asyncio.to_thread(_ask_library, endpoint, model)
        saved = _load(path)
        saved.listings[key] = found
        with suppress(OSError):
            write_atomic(path, msgspec.json.encode(saved), sync=False)
    return saved.listings[key]


def _load(path: Path) -> _Saved:
    """Saved answers last until the library changes or the day ends, since prices have dates."""
    library = find_spec("genai_prices")
    assert library and library.origin
    stamp = f"{os.stat(library.origin).st_mtime_ns} {time.time() // 86_400:.0f}"
    with suppress(OSError, msgspec.DecodeError):
        if (saved := msgspec.json.decode(path.read_bytes(), type=_Saved)).stamp == stamp:
            return saved
    return _Saved(stamp)


def _ask_library(endpoint: Endpoint, model: str) -> Listing:
    from datetime import UTC, datetime

    from genai_prices.data_snapshot import get_snapshot

    # A gateway that the library does not know is taken to charge what the model's maker does.
    searches: list[tuple[str, str | None, str | None]] = [(model, None, endpoint.address)]
    if maker := maker_of(model):
        searches.append((re.sub(r".*/", "", model), maker, None))
    for name, provider, url in searches:
        with suppress(LookupError):
            _, found = get_snapshot().find_provider_model(name, None, provider, url)
            today = [found.get_prices(datetime.now(UTC).replace(hour=hour)) for hour in range(24)]
            dearest = max(map(_rates, today), key=lambda rates: rates[0].output if rates else 0)
            return Listing(found.context_window, dearest)
    return Listing()


def _rates(price: Any) -> tuple[Rates, ...]:
    if price.input_mtok is None or price.output_mtok is None:
        return ()
    columns = (
        price.input_mtok,
        price.input_mtok if price.cache_read_mtok is None else price.cache_read_mtok,
        price.cache_write_mtok or price.input_mtok,
        price.output_mtok,
    )

    def at(column: Any, start: int) -> float:
        passed = [tier.price for tier in getattr(column, "tiers", ()) if tier.start <= start]
        return float(passed[-1] if passed else getattr(column, "base", column))

    starts = {0} | {tier.start for column in columns for tier in getattr(column, "tiers", ())}
    return tuple(
        Rates(start, *(at(column, start) for column in columns)) for start in sorted(starts)
    )
