"""What was spent and saved: sums for each day, the newest requests, and each provider's quota."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import msgspec

from sidecar import jsonio
from sidecar.conversation import Usage
from sidecar.ledger import kept
from sidecar.ledger.store import Ledger

KEPT_REQUESTS = 20_000
TODOS = "shown todos"  # the scope in `kept` of each conversation's list, for the live view
_BANDS = (0, 32_000, 128_000, 200_000, 256_000, 272_000, 512_000)  # where price lists change their rates
_SUMS = ("count", "input", "cache_read", "cache_write", "cache_write_1h", "output")

# spent     by the provider's count; the name is the request's cause
# saved     by a feature, or spent on it if negative
# missed    paid over the cache's price; the name is the cause
# one_hour  what the one-hour cache lifetime would have saved
Book = Literal["spent", "saved", "missed", "one_hour"]


class Entry(NamedTuple):
    book: Book
    name: str
    tokens: Usage


class Account(NamedTuple):
    day: str
    project: str
    agent: str
    variant: str
    host: str
    model: str
    band: int


class Total(NamedTuple):
    account: Account
    entry: Entry
    requests: int


class Request(NamedTuple):
    at: float
    conversation: str
    host: str
    model: str
    cause: str
    status: int
    first_token_seconds: float
    seconds: float
    miss: str  # why the cache was missed, if it was
    usage: Usage
    saved: Usage


class Speed(NamedTuple):
    host: str
    first_token_seconds: float
    tokens_per_second: float
    requests: int


@dataclass(frozen=True, slots=True)
class Window:
    """A share of a subscription, or a rate limit."""

    name: str
    used: float  # from 0 to 1
    resets_at: float | None
    seen_at: float
    remaining: int | None = None
    limit: int | None = None


def band_of(prompt_tokens: int) -> int:
    return max(band for band in _BANDS if band < max(prompt_tokens, 1))


def record(ledger: Ledger, request: Request, account: Account, entries: Iterable[Entry]) -> None:
    row = (*request[:-2], jsonio.dumps(request.usage).decode(), jsonio.dumps(request.saved).decode())
    sums = [
        (*account, book, name, 1, *(getattr(tokens, each) for each in _SUMS[1:]))
        for book, name, tokens in entries
    ]
    added = ", ".join(f"{each} = {each} + excluded.{each}" for each in _SUMS)
    with ledger.transaction() as database:
        newest = database.execute(f"INSERT INTO requests VALUES (NULL{', ?' * len(row)})", row).lastrowid
        database.execute("DELETE FROM requests WHERE id <= ? - ?", (newest, KEPT_REQUESTS))
        database.executemany(
            f"INSERT INTO daily VALUES (?{', ?' * 14}) ON CONFLICT DO UPDATE SET {added}", sums
        )


def totals(ledger: Ledger, first_day: str = "") -> list[Total]:
    rows = ledger.query("SELECT * FROM daily WHERE day >= ?", (first_day,))
    return [Total(Account._make(row[:7]), Entry(row[7], row[8], Usage(*row[10:])), row[9]) for row in rows]


def recent(ledger: Ledger, limit: int) -> list[Request]:
    """The newest first."""
    rows = ledger.query("SELECT * FROM requests ORDER BY id DESC LIMIT ?", (limit,))
    decode = msgspec.json.Decoder(Usage).decode
    return [Request._make((*row[1:-2], decode(row[-2]), decode(row[-1]))) for row in rows]


def speeds(ledger: Ledger) -> dict[str, Speed]:
    """Medians by model, over the recent requests that were answered."""
    by_model = defaultdict(list)
    for request in recent(ledger, 5000):
        if request.status == 200 and request.usage.output:
            by_model[request.model].append(request)
    return {
        model: Speed(
            requests[0].host,
            statistics.median(each.first_token_seconds for each in requests),
            statistics.median(each.usage.output / _writing_seconds(each) for each in requests),
            len(requests),
        )
        for model, requests in by_model.items()
    }


def _writing_seconds(request: Request) -> float:
    """A reply that was not streamed came all at once."""
    streamed = request.seconds - request.first_token_seconds
    return streamed if streamed > 0.05 else max(request.seconds, 0.001)


def record_quota(ledger: Ledger, host: str, windows: list[Window]) -> None:
    """Not every reply names every window, so the others stay."""
    known = {window["name"]: window for window in kept.get(ledger, "quota", host) or ()}
    kept.put(ledger, "quota", host, list((known | {window.name: window for window in windows}).values()))


def quotas(ledger: Ledger) -> dict[str, list[Window]]:
    """By host. A window whose time is up counts as unused."""

    def current(window: Window) -> Window:
        is_over = window.resets_at is not None and window.resets_at <= time.time()
        return replace(window, used=0.0, resets_at=None, remaining=window.limit) if is_over else window

    stored = msgspec.convert(kept.everything(ledger, "quota"), dict[str, list[Window]])
    return {host: list(map(current, windows)) for host, windows in stored.items()}
