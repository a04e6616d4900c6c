"""What tokens cost: ratios that are cheap enough for the proxy, and dollars for reports."""

import datetime
import functools
import re
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from sidecar import policy
from sidecar.conversation import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class Ratios(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Multiples of the input price."""

    match: str
    cache_read: float
    cache_write: float = 1.0
    cache_write_1h: float = 2.0


class _Families(msgspec.Struct, frozen=True):
    family: list[Ratios]


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float

    def of(self, usage: Usage) -> float:
        written = self.cache_write * usage.cache_write + self.cache_write_1h * usage.cache_write_1h
        read = self.input * usage.input + self.cache_read * usage.cache_read
        return (written + read + self.output * usage.output) / 1e6


@functools.lru_cache(maxsize=256)
def ratios_of(model: str) -> Ratios | None:
    name = model.lower().replace(".", "-")
    families = policy.load("prices.toml", _Families).family
    return next((family for family in families if re.search(family.match, name)), None)


@functools.lru_cache(maxsize=4096)
def price_of(
    model: str, host: str = "", day: datetime.date | None = None, prompt_tokens: int = 0
) -> Price | None:
    """The list price on that day, for a prompt of that size. The first call takes 0.2 s and 30 MB."""
    if (listed := _listed(model, host)) is None:
        return None
    noon = datetime.datetime.combine(day or datetime.date.today(), datetime.time(12), datetime.UTC)
    prices = vars(listed.get_prices(noon))

    def rate(name: str, otherwise: float) -> float:
        if (price := prices.get(f"{name}_mtok")) is None:
            return otherwise
        reached = [tier.price for tier in getattr(price, "tiers", ()) if prompt_tokens > tier.start]
        return float(reached[-1] if reached else getattr(price, "base", price))

    plain = rate("input", 0)
    write = rate("cache_write", plain)
    write_1h = rate("cache_write_1h", 2 * plain if write > plain else plain)
    return Price(plain, rate("cache_read", plain), write, write_1h, rate("output", 0))


def context_window_of(model: str, host: str = "") -> int | None:
    return listed.context_window if (listed := _listed(model, host)) else None


@functools.lru_cache(maxsize=256)
def _listed(model: str, host: str) -> "ModelInfo | None":
    """The host's own price if it has one, else that of the model's maker, as behind a gateway."""
    from genai_prices.data_snapshot import get_snapshot

    bare = model.rpartition("/")[2]
    for name, url in ((model, f"https://{host}"), (bare, None), (bare.replace(".", "-"), None)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, None, url)[1]
    return None
