"""Receipts: what each request cost by the provider's count, and what it would have cost without us."""

import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

import trio

from sidecar.conversation import Turn, Usage
from sidecar.errors import StateError
from sidecar.features.base import Context, Exchange, Feature, Tuning
from sidecar.features.receipts import accounts, quota
from sidecar.features.receipts.differences import Differences, feature_behind
from sidecar.features.receipts.gauge import Gauge
from sidecar.features.todos import Todo, todos_of
from sidecar.ledger import kept, usage
from sidecar.ledger.usage import Account, Entry, Request
from sidecar.run import Run

UNSTATED_CACHE_SECONDS = 600  # how long an automatic cache is taken to last
type _Booked = list[tuple[Exchange, list[Entry]]]


@dataclass(slots=True)
class _Memo:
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
        self._unsettled: dict[Context, _Booked] = {}

    def replied(self, context: Context, exchange: Exchange) -> None:
        """The sums are done here: by `settle`, the next request may have changed the turns."""
        if (
            context.summary is not None
            and exchange.cause == "agent"
            and exchange.reply
            and context.last_usage
        ):
            context.state["compacted_tokens"] = max(0, context.last_usage.prompt - exchange.usage.prompt)
        entries = _entries(context, exchange)
        self._unsettled.setdefault(context, []).append((exchange, entries))
        saved = _saved(entries)
        self.run.tally["tokens_saved"] += saved.prompt + saved.output

    async def settle(self, context: Context, exchanges: list[Exchange]) -> None:
        memo, todos = _memo(context), todos_of(context)
        changed_todos, memo.todos = todos if todos != memo.todos else None, todos
        try:
            await trio.to_thread.run_sync(
                self._store, context, self._unsettled.pop(context, []), changed_todos
            )
        except StateError as error:
            self.run.notify(str(error))

    def _store(self, context: Context, booked: _Booked, todos: list[Todo] | None) -> None:
        ledger = self.run.ledger
        for exchange, entries in booked:
            usage.record(ledger, _request(context, exchange, entries), _account(context, exchange), entries)
            if windows := quota.windows(exchange.headers, exchange.started):
                usage.record_quota(ledger, context.host, windows)
        if todos is not None:
            kept.put(ledger, usage.TODOS, context.id, todos)


def _memo(context: Context) -> _Memo:
    memo: _Memo = context.memo.setdefault(Receipts.name, _Memo())
    return memo


def _entries(context: Context, exchange: Exchange) -> list[Entry]:
    spent = Entry("spent", exchange.cause, exchange.usage)
    if not exchange.usage.prompt:  # an error, or a server that does not count
        return [spent] if exchange.reply else []
    if feature := feature_behind(exchange.cause, context):
        return [spent, Entry("saved", feature, accounts.difference(Usage(), exchange.usage))]
    if exchange.cause != "agent":
        return [spent]
    return [spent, *accounts.entries(_facts(context, exchange, _memo(context)))]


def _facts(context: Context, exchange: Exchange, memo: _Memo) -> accounts.Facts:
    is_resumed = not memo.model and context.last_usage is not None
    if not memo.differences.fits(context.turns):
        memo.differences, is_resumed = Differences(), True
    news, gauge = _since_last_reply(context), memo.gauge
    if is_resumed:  # all that came before the news was in an earlier request
        memo.differences.advance(context, len(context.turns) - 1 - len(news))
    fresh, aged = memo.differences.advance(context, len(context.turns) - 1)  # the last is the reply
    if context.last_usage and not context.revised:
        gauge.learn(context.last_usage, exchange.usage, news)
    saved, aged = _corrected(memo.differences.total, gauge), gauge.corrected(aged)
    if compacted := context.state.get("compacted_tokens"):
        saved["compaction"] = saved.get("compaction", 0) + compacted
        aged += compacted if context.summary is not None else 0
    steers = bool(aged) or context.tuning != Tuning(effort=context.tuning.effort)
    prefix = hash((context.system, context.agent_tools))
    facts = accounts.Facts(
        usage=exchange.usage,
        last=context.last_usage,
        saved=saved,
        fresh=_corrected(fresh, gauge),
        aged=aged,
        is_marked=context.dialect == "anthropic",
        lifetime=context.cache_seconds,
        idle_seconds=context.idle_seconds or 0,
        upset=_upset(context, memo, prefix, is_resumed),
        is_steered=steers or memo.was_steered,
    )
    memo.model, memo.prefix, memo.was_steered = context.model, prefix, steers
    return facts


def _upset(context: Context, memo: _Memo, prefix: int, is_resumed: bool) -> str:
    if (context.idle_seconds or 0) > (context.cache_seconds or UNSTATED_CACHE_SECONDS):
        return accounts.PAUSE
    if memo.model and memo.model != context.model:
        return "the model was changed"
    if memo.model and memo.prefix != prefix:
        return "the agent changed its prompt or tools"
    return "the agent resumed or changed its history" if is_resumed and context.summary is None else ""


def _corrected(guesses: Counter[str], gauge: Gauge) -> dict[str, int]:
    return {name: gauge.corrected(tokens) for name, tokens in guesses.items()}


def _since_last_reply(context: Context) -> list[Turn]:
    earlier = reversed(context.turns)
    next(earlier)  # this request's own reply
    return list(takewhile(lambda turn: turn.role == "user", earlier))


def _saved(entries: list[Entry]) -> Usage:
    savings = [entry.tokens for entry in entries if entry.book == "saved"]
    return Usage(*(sum(getattr(each, name) for each in savings) for name in Usage.__match_args__))


def _request(context: Context, exchange: Exchange, entries: list[Entry]) -> Request:
    return Request(
        at=exchange.started,
        conversation=context.id,
        host=context.host,
        model=exchange.model,
        cause=exchange.cause,
        status=exchange.status,
        first_token_seconds=exchange.first_token_seconds,
        seconds=exchange.seconds,
        miss=next((entry.name for entry in entries if entry.book == "missed"), ""),
        usage=exchange.usage,
        saved=_saved(entries),
    )


def _account(context: Context, exchange: Exchange) -> Account:
    return Account(
        day=time.strftime("%Y-%m-%d", time.localtime(exchange.started)),
        project=str(context.project or "").encode(errors="replace").decode(),
        agent=context.agent,
        variant=context.settings.variant,
        host=context.host,
        model=exchange.model,
        band=usage.band_of(exchange.usage.prompt),
    )
