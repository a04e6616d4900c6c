"""Spend and savings in dollars, summed in each way that `sidecar stats` shows."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from sidecar import prices
from sidecar.jsonio import Json
from sidecar.ledger.usage import Total

GROUPINGS = ("day", "project", "agent", "model", "variant")


@dataclass(slots=True)
class Sum:
    """Dollars are None until something in the sum has a known price."""

    requests: int = 0
    unpriced_requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0
    spent_usd: float | None = None
    saved_usd: float | None = None

    @property
    def cache_hit_rate(self) -> float | None:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else None

    @property
    def saved_share(self) -> float | None:
        """Of what the bill would have been."""
        direct = (self.spent_usd or 0) + (self.saved_usd or 0)
        return (self.saved_usd or 0) / direct if direct > 0 else None

    def spend(self, total: Total, dollars: float | None) -> None:
        tokens = total.entry.tokens
        self.requests += total.requests
        self.prompt_tokens += tokens.prompt
        self.cached_tokens += tokens.cache_read
        self.output_tokens += tokens.output
        if dollars is None:
            self.unpriced_requests += total.requests
        else:
            self.spent_usd, self.saved_usd = (self.spent_usd or 0) + dollars, self.saved_usd or 0.0

    def save(self, total: Total, dollars: float | None) -> None:
        self.saved_tokens += total.entry.tokens.prompt + total.entry.tokens.output
        if dollars is not None:
            self.saved_usd = (self.saved_usd or 0) + dollars

    def as_json(self) -> Json:
        figures = {
            name: getattr(self, name) for name in (*self.__match_args__, "cache_hit_rate", "saved_share")
        }
        return {name: _rounded(value) for name, value in figures.items()}


@dataclass(slots=True)
class Line:
    """Of one feature, or of one cause of cache misses."""

    requests: int = 0
    tokens: int = 0
    usd: float | None = None

    def add(self, requests: int, tokens: int, dollars: float | None) -> None:
        self.requests += requests
        self.tokens += tokens
        if dollars is not None:
            self.usd = (self.usd or 0) + dollars

    def as_json(self) -> Json:
        return {"requests": self.requests, "tokens": self.tokens, "usd": _rounded(self.usd)}


@dataclass(slots=True)
class Statement:
    total: Sum = field(default_factory=Sum)
    by: dict[str, dict[str, Sum]] = field(
        default_factory=lambda: {name: defaultdict(Sum) for name in GROUPINGS}
    )
    features: dict[str, Line] = field(default_factory=lambda: defaultdict(Line))
    misses: dict[str, Line] = field(default_factory=lambda: defaultdict(Line))
    one_hour_usd: float = 0.0  # what the one-hour cache lifetime would have saved

    def as_json(self) -> Json:
        def listed(lines: dict[str, Sum] | dict[str, Line]) -> Json:
            return {name: line.as_json() for name, line in lines.items()}

        return {
            "total": self.total.as_json(),
            "by_feature": listed(self.features),
            **{f"by_{name}": listed(sums) for name, sums in self.by.items()},
            "cache_misses": listed(self.misses),
            "one_hour_cache_would_save_usd": _rounded(self.one_hour_usd),
        }


def statement_of(totals: Iterable[Total]) -> Statement:
    statement = Statement()
    account = price = None
    sums: list[Sum] = []
    for total in totals:
        if total.account != account:  # the ledger gives an account's entries together
            account = total.account
            day = datetime.date.fromisoformat(account.day)
            price = prices.price_of(account.model, account.host, day, account.band + 1)
            sums = [statement.total, *(statement.by[name][getattr(account, name)] for name in GROUPINGS)]
        book, name, tokens = total.entry
        dollars = price.of(tokens) if price else None
        if book == "spent":
            for each in sums:
                each.spend(total, dollars)
        elif book == "saved":
            for each in sums:
                each.save(total, dollars)
            statement.features[name].add(total.requests, tokens.prompt + tokens.output, dollars)
        elif book == "missed":
            statement.misses[name].add(total.requests, -tokens.cache_read, dollars)
        else:
            statement.one_hour_usd += dollars or 0
    return statement


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
