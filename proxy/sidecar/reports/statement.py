"""Spend and savings in dollars, summed in each way that `sidecar stats` shows."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from sidecar import prices
from sidecar.bill import SAFETY, Bill
from sidecar.jsonio import Json
from sidecar.ledger.usage import Total

GROUPINGS = ("day", "project", "agent", "model", "variant")


@dataclass(slots=True)
class Sum:
    bill: Bill = field(default_factory=Bill)
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0

    @property
    def cache_hit_rate(self) -> float | None:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else None

    def add(self, total: Total, dollars: float | None) -> None:
        book, name, tokens = total.entry
        self.bill.enter(book, name, total.account.model, total.requests, dollars)
        if book == "spent":
            self.prompt_tokens += tokens.prompt
            self.cached_tokens += tokens.cache_read
            self.output_tokens += tokens.output
        elif name not in SAFETY:
            self.saved_tokens += tokens.prompt + tokens.output

    def as_json(self) -> Json:
        figures = {name: getattr(self, name) for name in (*self.__match_args__[1:], "cache_hit_rate")}
        figures |= {"saved_share": self.bill.saved_share} | self.bill.as_json()
        figures["spent_usd"] = figures["cost_usd"]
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
    account = None
    sums: list[Sum] = []
    for total in totals:
        if total.account != account:  # the ledger gives an account's entries together
            account = total.account
            sums = [statement.total, *(statement.by[name][getattr(account, name)] for name in GROUPINGS)]
        (book, name, tokens), dollars = total.entry, total.usd
        if dollars is None:
            day = datetime.date.fromisoformat(account.day)
            price = prices.price_of(account.model, account.host, day, account.band + 1)
            dollars = price.of(tokens) if price else None
        if book in ("spent", "saved"):
            for each in sums:
                each.add(total, dollars)
        if book == "saved":
            statement.features[name].add(total.requests, tokens.prompt + tokens.output, dollars)
        elif book == "missed":
            statement.misses[name].add(total.requests, -tokens.cache_read, dollars)
        elif book == "one_hour":
            statement.one_hour_usd += dollars or 0
    return statement


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
