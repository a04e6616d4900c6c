"""The newest conversations, each with its requests."""

import datetime
from collections import defaultdict
from dataclasses import dataclass

from sidecar import prices
from sidecar.ledger import usage
from sidecar.ledger.store import Ledger
from sidecar.ledger.usage import Request


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    title: str
    agent: str
    project: str
    requests: list[Request]  # the newest first

    @property
    def latest(self) -> Request:
        """The request that shows the size of its context."""
        counted = (each for each in self.requests if each.cause == "agent" and each.usage.prompt)
        return next(counted, self.requests[0])

    @property
    def context_window(self) -> int | None:
        return prices.context_window_of(self.latest.model, self.latest.host)

    @property
    def context_fill(self) -> float | None:
        return self.latest.usage.prompt / self.context_window if self.context_window else None


def conversations(ledger: Ledger, most: int, among_requests: int = 5000) -> list[Conversation]:
    """The newest first."""
    by_id = defaultdict(list)
    for request in usage.recent(ledger, among_requests):
        by_id[request.conversation].append(request)
    found = []
    for id, requests in list(by_id.items())[:most]:
        rows = ledger.query("SELECT title, agent, project FROM conversations WHERE id = ?", (id,))
        title, agent, project = (text or "" for text in (rows[0] if rows else (None,) * 3))
        found.append(Conversation(id, title or f"untitled {id[:8]}".strip(), agent, project, requests))
    return found


def price_of(request: Request) -> prices.Price | None:
    day, band = datetime.date.fromtimestamp(request.at), usage.band_of(request.usage.prompt)
    return prices.price_of(request.model, request.host, day, band + 1)
