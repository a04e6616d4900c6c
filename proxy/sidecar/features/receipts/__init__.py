"""Receipts: what each request cost by the provider's count, and what it would have cost without us."""

import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

import trio

from sidecar.conversation import Recorded, Turn, Usage, View
from sidecar.errors import StateError
from sidecar.features.base import Exchange, Feature, Request
from sidecar.features.receipts import accounts, quota
from sidecar.features.receipts.differences import Differences, feature_behind
from sidecar.features.receipts.gauge import Gauge
from sidecar.ledger import kept, usage
from sidecar.ledger.usage import Account, Entry
from sidecar.run import Run
from sidecar.todos import Todo, Todos

UNSTATED_CACHE_SECONDS = 600  # how long an automatic cache is taken to last
_COMPACTED = Recorded("compacted_tokens", int)
type _Booked = list[tuple[Exchange, list[Entry]]]


@dataclass(slots=True)
class _Memo(View):
    """Of the conversation's previous request."""

    differences: Differences = field(default_factory=Differences)
    gauge: Gauge = field(default_factory=Gauge)
    model: str = ""
    prefix: int = 0
    was_steered: bool = False
    todos: list[Todo] = field(default_factory=list)


class Receipts(Feature):
    name = "receipts"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._unsettled: dict[Request, _Booked] = {}

    def replied(self, request: Request, exchange: Exchange) -> None:
        """The sums are done here: by `settle`, the next request may have changed the turns."""
        if (
            request.changes.summary is not None
            and exchange.cause == "agent"
            and exchange.reply
            and request.last_usage
        ):
            _COMPACTED.set(request.conversation, max(0, request.last_usage.prompt - exchange.usage.prompt))
        entries = _entries(request, exchange)
        self._unsettled.setdefault(request, []).append((exchange, entries))
        saved = _saved(entries)
        self.run.tally["tokens_saved"] += saved.prompt + saved.output

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        memo, todos = request.conversation.view(_Memo), request.conversation.view(Todos).items
        changed_todos, memo.todos = todos if todos != memo.todos else None, todos
        try:
            await trio.to_thread.run_sync(
                self._store, request, self._unsettled.pop(request, []), changed_todos
            )
        except StateError as error:
            self.run.notify(str(error))

    def _store(self, request: Request, booked: _Booked, todos: list[Todo] | None) -> None:
        ledger = self.run.ledger
        for exchange, entries in booked:
            usage.record(ledger, _request(request, exchange, entries), _account(request, exchange), entries)
            if windows := quota.windows(exchange.headers, exchange.started):
                usage.record_quota(ledger, request.host, windows)
        if todos is not None:
            kept.put(ledger, usage.TODOS, request.conversation.id, todos)


def _entries(request: Request, exchange: Exchange) -> list[Entry]:
    spent = Entry("spent", exchange.cause, exchange.usage)
    if not exchange.usage.prompt:  # an error, or a server that does not count
        return [spent] if exchange.reply else []
    if feature := feature_behind(exchange.cause, request):
        return [spent, Entry("saved", feature, accounts.difference(Usage(), exchange.usage))]
    if exchange.cause != "agent":
        return [spent]
    return [spent, *accounts.entries(_facts(request, exchange, request.conversation.view(_Memo)))]


def _facts(request: Request, exchange: Exchange, memo: _Memo) -> accounts.Facts:
    is_resumed = not memo.model and request.last_usage is not None
    if not memo.differences.fits(request.turns):
        memo.differences, is_resumed = Differences(), True
    news, gauge = _since_last_reply(request), memo.gauge
    if is_resumed:  # all that came before the news was in an earlier request
        memo.differences.advance(request, len(request.turns) - 1 - len(news))
    fresh, aged = memo.differences.advance(request, len(request.turns) - 1)  # the last is the reply
    if request.last_usage and not request.changes.revised:
        gauge.learn(request.last_usage, exchange.usage, news)
    saved, aged = _corrected(memo.differences.total, gauge), gauge.corrected(aged)
    if compacted := _COMPACTED.get(request.conversation):
        saved["compaction"] = saved.get("compaction", 0) + compacted
        aged += compacted if request.changes.summary is not None else 0
    changes = request.changes
    steers = bool(aged) or any((changes.cache_ttl, changes.cache_after, changes.cache_until))
    prefix = hash((request.system, request.agent_tools))
    facts = accounts.Facts(
        usage=exchange.usage,
        last=request.last_usage,
        saved=saved,
        fresh=_corrected(fresh, gauge),
        aged=aged,
        is_marked=request.dialect == "anthropic",
        lifetime=request.cache_seconds,
        idle_seconds=request.idle_seconds or 0,
        upset=_upset(request, memo, prefix, is_resumed),
        is_steered=steers or memo.was_steered,
    )
    memo.model, memo.prefix, memo.was_steered = request.model, prefix, steers
    return facts


def _upset(request: Request, memo: _Memo, prefix: int, is_resumed: bool) -> str:
    if (request.idle_seconds or 0) > (request.cache_seconds or UNSTATED_CACHE_SECONDS):
        return accounts.PAUSE
    if memo.model and memo.model != request.model:
        return "the model was changed"
    if memo.model and memo.prefix != prefix:
        return "the agent changed its prompt or tools"
    return (
        "the agent resumed or changed its history" if is_resumed and request.changes.summary is None else ""
    )


def _corrected(guesses: Counter[str], gauge: Gauge) -> dict[str, int]:
    return {name: gauge.corrected(tokens) for name, tokens in guesses.items()}


def _since_last_reply(request: Request) -> list[Turn]:
    earlier = reversed(request.turns)
    next(earlier)  # this request's own reply
    return list(takewhile(lambda turn: turn.role == "user", earlier))


def _saved(entries: list[Entry]) -> Usage:
    savings = [entry.tokens for entry in entries if entry.book == "saved"]
    return Usage(*(sum(getattr(each, name) for each in savings) for name in Usage.__match_args__))


def _request(request: Request, exchange: Exchange, entries: list[Entry]) -> usage.Request:
    return usage.Request(
        at=exchange.started,
        conversation=request.conversation.id,
        host=request.host,
        model=exchange.model,
        cause=exchange.cause,
        status=exchange.status,
        first_token_seconds=exchange.first_token_seconds,
        seconds=exchange.seconds,
        miss=next((entry.name for entry in entries if entry.book == "missed"), ""),
        usage=exchange.usage,
        saved=_saved(entries),
    )


def _account(request: Request, exchange: Exchange) -> Account:
    return Account(
        day=time.strftime("%Y-%m-%d", time.localtime(exchange.started)),
        project=str(request.project or "").encode(errors="replace").decode(),
        agent=request.agent,
        variant=request.settings.variant,
        host=request.host,
        model=exchange.model,
        band=usage.band_of(exchange.usage.prompt),
    )
