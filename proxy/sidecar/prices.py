"""What tokens cost. The prices are genai-prices', but for a few in policies/prices.toml.

Loading that list takes 0.3 s and 30 MB. So the proxy has another process make a small card for each model
that it meets, and prices by those. Commands simply load the list.
"""

import datetime
import functools
import re
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from sidecar import jsonio, policy
from sidecar.conversation import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

UNSTATED_CACHE_SECONDS = 600  # how long an automatic cache is taken to last
_DAY, _STEP = 86400, 1800  # some prices change with the time of day, on the half hour
_TIER_KEYS = ("speed", "service_tier")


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


class Ratios(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Multiples of the input price."""

    cache_read: float
    cache_write: float = 1.0
    cache_write_1h: float = 2.0
    output: float = 5.0


class _Family(Ratios, frozen=True, kw_only=True):
    match: str


class _Policy(msgspec.Struct, frozen=True):
    drops_reasoning: str
    family: list[_Family]
    hosts: dict[str, dict[str, Price]]


class _Rate(NamedTuple):
    tier: str
    since: int  # seconds into the day
    above: int  # tokens of the prompt
    price: Price


class Card(msgspec.Struct, frozen=True):
    """One model's prices at one host, on one day in UTC. It has no rates if no price is known."""

    day: int  # since 1970
    rates: list[_Rate]
    search: float = 0.0  # dollars for a web search that the provider runs

    def holds_at(self, at: float) -> bool:
        return self.day == day_of(at)

    def price(self, at: float, prompt_tokens: int = 0, tier: str = "") -> Price | None:
        fitting = (
            rate.price
            for rate in reversed(self.rates)
            if rate.tier in (tier, "") and rate.since <= at % _DAY and rate.above < max(prompt_tokens, 1)
        )
        return next(fitting, None)

    def cost(self, at: float, usage: Usage) -> float | None:
        """What the provider says that it charged, or else the list price. `usage.others` is not in that."""
        if usage.usd is not None or (price := self.price(at, usage.prompt, usage.tier)) is None:
            return usage.usd
        return price.of(usage) + usage.searches * self.search


CARDS: dict[tuple[str, str], Card] = {}  # by model and host: the latest that this process has met


def ratios_of(model: str, host: str = "") -> Ratios | None:
    """The host's own if its card is at hand, else those of the model's family. It never loads the list."""
    if (card := CARDS.get((model, host))) and (price := card.price(_DAY // 2)) and price.input:
        return Ratios(*(round(each / price.input, 6) for each in price[1:]))
    return _family_of(model)


@functools.lru_cache(maxsize=256)
def _family_of(model: str) -> Ratios | None:
    name = model.lower().replace(".", "-")
    return next((family for family in _policy().family if re.search(family.match, name)), None)


def bills_old_reasoning(model: str) -> bool:
    return not re.search(_policy().drops_reasoning, model.lower().replace(".", "-"))


def cost_of(usage: Usage, model: str, host: str, at: float) -> float | None:
    """What one reply cost, with the other models that worked on it. None if its own has no known price."""
    cost = card_of(usage.model or model, host, at).cost(at, usage)
    if cost is None or usage.usd is not None:
        return cost
    return cost + sum(cost_of(more, other or model, host, at) or 0 for other, more in usage.others)


def day_of(at: float) -> int:
    return int(at // _DAY)


def card_of(model: str, host: str, at: float) -> Card:
    """This loads the list, unless that day's card is at hand."""
    if not ((card := CARDS.get((model, host))) and card.holds_at(at)):
        CARDS[model, host] = _card(model, host, day_of(at))
    return CARDS[model, host]


def card_from_another_process(model: str, host: str, at: float) -> Card:
    """Raises OSError or ValueError."""
    asked = jsonio.dumps([model, host, at])
    done = subprocess.run([sys.executable, "-P", "-m", __name__], input=asked, capture_output=True)
    return msgspec.convert(jsonio.loads(done.stdout), Card)


@functools.lru_cache(maxsize=1024)
def _card(model: str, host: str, day: int) -> Card:
    if price := _policy().hosts.get(host, {}).get(model):
        return Card(day, [_Rate("", 0, 0, price)])
    if (listed := _listed(model, host)) is None:
        return Card(day, [])
    tiers = {str(each.when.get(key, "")) for each in listed.price_variants or () for key in _TIER_KEYS}
    times: dict[int, datetime.datetime] = {}  # at which the prices change
    for since in range(0, _DAY, _STEP):
        when = datetime.datetime.fromtimestamp(day * _DAY + since + 1, datetime.UTC)
        if not times or listed.get_prices(when) is not listed.get_prices([*times.values()][-1]):
            times[since] = when
    rates = [
        _Rate(tier, since, above, price)
        for tier in sorted(tiers | {""})
        for since, when in times.items()
        for above, price in _by_length(listed, when, tier).items()
    ]
    return Card(day, rates, float(vars(listed.get_prices(times[0])).get("web_searches_kcount") or 0) / 1000)


def _by_length(listed: "ModelInfo", when: datetime.datetime, tier: str) -> dict[int, Price]:
    prices = vars(listed.get_prices(when, dict.fromkeys(_TIER_KEYS, tier) if tier else None))

    def rate(name: str, above: int, otherwise: float) -> float:
        if (price := prices.get(f"{name}_mtok")) is None:
            return otherwise
        reached = [band.price for band in getattr(price, "tiers", ()) if above >= band.start]
        return float(reached[-1] if reached else getattr(price, "base", price))

    def price_above(above: int) -> Price:
        plain = rate("input", above, 0)
        write = rate("cache_write", above, plain)
        write_1h = rate("cache_write_1h", above, 2 * plain if write > plain else plain)
        return Price(plain, rate("cache_read", above, plain), write, write_1h, rate("output", above, 0))

    starts = {band.start for price in prices.values() for band in getattr(price, "tiers", ())}
    return {above: price_above(above) for above in sorted(starts | {0})}


def price_of(
    model: str, host: str = "", day: datetime.date | None = None, prompt_tokens: int = 0, tier: str = ""
) -> Price | None:
    """The list price at noon on that day, for a prompt of that size."""
    noon = datetime.datetime.combine(day or datetime.date.today(), datetime.time(12), datetime.UTC)
    return card_of(model, host, noon.timestamp()).price(noon.timestamp(), prompt_tokens, tier)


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


def _policy() -> _Policy:
    return policy.load("prices.toml", _Policy)


if __name__ == "__main__":
    sys.stdout.buffer.write(jsonio.dumps(card_of(*jsonio.loads(sys.stdin.buffer.read()))))
