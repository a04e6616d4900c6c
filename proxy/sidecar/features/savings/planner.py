"""The planner: from prices, the clock and reported usage, what is sent of old turns and how it is cached.

A change to an old turn makes the provider write all that follows to its cache again. That is free when the
cache is cold anyway. While it is warm, a rewrite must be likely to pay, and the conversation's savings so
far must cover it.
"""

import itertools
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import trio

from sidecar import agents, logs, models, prices
from sidecar.conversation import CHARS_PER_TOKEN, LOAD, Turn
from sidecar.errors import SidecarError, StateError
from sidecar.features.base import Exchange, Feature, Request
from sidecar.features.savings import ageing, cache, prefix, summary
from sidecar.features.savings.arrival import may_cut
from sidecar.features.savings.cache import ACCOUNT, HOUR, Account, Terms
from sidecar.features.savings.catalog import Catalog, Entry
from sidecar.features.savings.rules import rules
from sidecar.ledger import archive
from sidecar.offload import inline_if_small
from sidecar.run import Run

_OUR_CAUSES = (archive.RECALL, "compaction", "ping", LOAD)
_MAX_CONVERSATIONS = 256
_PING_LEAD = {300: 15, HOUR: 60}  # seconds before an entry of that lifetime would lapse
_PING_OUTPUT = 16
_MAX_PINGS = {300: 3, HOUR: 1}  # more cost more than the rewrites that they spare


class Rewrite(NamedTuple):
    removed: float  # tokens
    cost: float
    entries: list[Entry]
    forgets: int  # the turns before this one lose their reasoning
    start: int  # the first turn that may change
    summarises: int = 0  # the turns before this one


@dataclass(slots=True)
class _Lately:
    """What has happened to a conversation's cache that no record of a reply shows."""

    read_at: float = 0.0
    cost: float = 0.0
    returned: trio.Event = field(default_factory=trio.Event)  # the agent, so that pings end
    was_cold: bool = False  # the request in hand would have found it so, without us
    note: str | None = None
    gave_up_waiting: bool = False  # the agent, for the model's summary


class Planner(Feature):
    name = "savings"
    notes_compaction = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._lately: dict[str, _Lately] = {}
        self._may_ping = True

    def _lately_of(self, request: Request) -> _Lately:
        id = request.conversation.id
        lately = self._lately[id] = self._lately.pop(id, _Lately())
        if len(self._lately) > _MAX_CONVERSATIONS:
            del self._lately[next(iter(self._lately))]
        return lately

    async def prepare(self, request: Request) -> None:
        account, lately = ACCOUNT.get(request.conversation) or Account(), self._lately_of(request)
        lately.returned.set()
        account.saved -= round(lately.cost)
        lately.cost, lately.note = 0, None
        if request.settings.cache_ttl == "1h":
            request.changes.cache_ttl = "1h"
        if not may_cut(request):
            return

        idle = request.at - account.at if account.at else request.idle_seconds or 0
        is_switch = account.model not in ("", request.model)
        if len(request.turns) < account.turns:  # the agent has dropped its first turns
            is_switch, account.removed = True, 0
        account.turns = len(request.turns)
        unread = min(idle, request.at - lately.read_at)
        is_cold = is_switch or cache.terms_of(request, for_an_hour=account.for_an_hour).has_lapsed(unread)
        lately.was_cold = is_switch or cache.terms_of(request).has_lapsed(idle)
        if not is_switch and lately.was_cold and idle < HOUR:
            terms = cache.terms_of(request)
            account.hour_gain += round(account.prompt * (terms.write - terms.read))

        tools = prefix.checksums(request)
        if account.prompt:
            lately.was_cold |= tools[0] != account.tools[0]
            is_cold |= tools[1] != account.tools[1]
        account.tools = tools
        system = prefix.System(request)
        if system.has_changed:
            lately.was_cold = True
            is_cold |= not system.is_worth_keeping(account.prompt - account.head)
        lately.note = system.settle(may_change=is_cold)
        rewrite = await _rewrite(request, account, lately, is_cold)
        if request.changes.summary:  # it may have taken what the model was told of a change
            lately.note = prefix.System(request).settle(may_change=True) or lately.note
        is_written_anew = is_cold or bool(rewrite and not rewrite.start)
        _choose_lifetime(
            request, account, account.prompt - (rewrite.removed if rewrite else 0), is_written_anew
        )
        if request.cache_seconds:  # one finds what a rewrite leaves, and one keeps that for the next
            places = {account.settled, rewrite.start if rewrite else 0} - {0}
            request.changes.cache_marks = [request.turns[at - 1] for at in places if at < len(request.turns)]
        ACCOUNT.set(request.conversation, account)

    async def note(self, request: Request) -> str | None:
        if request.purpose == "compaction":  # it is not prepared, but reads the same cache
            return prefix.System(request).settle(may_change=False) if may_cut(request) else None
        return self._lately_of(request).note

    def replied(self, request: Request, exchange: Exchange) -> None:
        usage, lately = exchange.usage, self._lately_of(request)
        if request.purpose == "compaction":
            lately.returned.set()
        if not usage.prompt or request.purpose != "loop":
            return
        cost = cache.cost_of(usage, cache.ratios_of(request))
        if exchange.cause == "ping" and usage.output > _PING_OUTPUT:  # a gateway took 0 for no limit
            self._may_ping = False
            lately.returned.set()
        if exchange.cause in _OUR_CAUSES:
            lately.cost += cost
        if (
            exchange.cause == "ping" or not request.changes.rewrites
        ):  # another branch would not find a rewrite
            lately.read_at = exchange.started
        if exchange.cause != "agent" or (account := ACCOUNT.get(request.conversation)) is None:
            return

        catalog, terms = request.conversation.view(Catalog), cache.terms_of(request)
        if not account.prompt:
            account.head = max(usage.prompt - sum(catalog.chars[:-1]) // CHARS_PER_TOKEN, 0)
        per_char = account.tokens_per_char(sum(catalog.chars[:-3]), catalog.reasoning_tokens)
        never_sent = catalog.cut_on_arrival + prefix.deferred_chars(request)
        direct = usage.prompt + account.removed + round(never_sent * per_char)
        read = cache.direct_read(
            account,
            usage,
            was_cold=lately.was_cold or not account.prompt,
            was_rewritten=request.changes.rewrites,
        )
        direct_cost = read * terms.read + max(direct - read, 0) * terms.write + usage.output * terms.output
        if not (usage.cache_read or usage.cache_write or usage.cache_write_1h):
            direct_cost = cost + direct - usage.prompt
        surcharge = cache.terms_of(request, for_an_hour=True).write - terms.write
        growth = max(usage.prompt - account.prompt, 0) if account.prompt else 0
        account.hour_gain = round(account.hour_gain * rules().planner.memory - surcharge * growth)
        account.spent += round(direct_cost)
        account.saved += round(direct_cost - cost)
        account.at, account.model = round(exchange.started), request.model
        account.prompt, account.direct_prompt = usage.prompt, direct
        ACCOUNT.set(request.conversation, account)

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        if self._may_ping and (times := ping_times(request, exchanges)):
            returned = self._lately_of(request).returned = trio.Event()
            self.run.background.start_soon(self._keep_warm, request, times, returned)

    async def _keep_warm(self, request: Request, times: list[float], returned: trio.Event) -> None:
        try:
            for at in times:
                with trio.move_on_after(max(at - time.time(), 0)):
                    await returned.wait()
                if returned.is_set() or time.time() > at + _PING_LEAD[300]:  # the machine was asleep
                    return
                await request.upstream.ping(request)
        except SidecarError as error:
            self._may_ping = False
            logs.log.info("no more pings", reason=str(error))
        except Exception as error:
            logs.crash("savings.ping", error)


# Old turns.


async def _rewrite(request: Request, account: Account, lately: _Lately, is_cold: bool) -> Rewrite | None:
    """Choose a rewrite, if any pays, and make it."""
    turns, limits, catalog = request.turns, rules().planner, request.conversation.view(Catalog)
    if is_cold:
        account.settled = 0
    is_due = is_cold or _user_speaks(turns) or len(turns) // 2 % limits.every_turns == 0
    has_prices = prices.ratios_of(request.model, request.host) or request.settings.savings == "max"
    if not (is_due and has_prices and account.prompt and _recent(turns)) or turns[-1].role != "user":
        return None

    may_edit = not catalog.is_cautious() and (not request.binds_history or _user_speaks(turns))
    old = ageing.old(catalog, len(turns) - 1) if may_edit else []
    if not models.family_of(request.model).takes_cut_calls:
        old = [entry for entry in old if entry.result]
    if lacking := [entry for entry in old if entry.stub is None]:
        await inline_if_small(
            partial(ageing.write_stubs, request, lacking), sum(len(e.text) for e in lacking)
        )
    chosen = _choose(request, account, _Sizes(request, account, catalog, is_cold), old)
    if chosen is None:
        return None
    try:
        if chosen.summarises:
            gave_up, lately.gave_up_waiting = lately.gave_up_waiting, True
            await summary.summarise(
                request, chosen.summarises, asks_model=_is_cheap_to_ask(request, is_cold) and not gave_up
            )
            lately.gave_up_waiting = gave_up
        await trio.to_thread.run_sync(ageing.stub, request, chosen.entries)
    except StateError as error:
        request.run.notify(f"old turns are not being shortened: {error}")
        if not request.changes.summary:
            return None
    if any(turn.reasoning_tokens for turn in turns[: chosen.forgets]):
        request.changes.forget(turns[: chosen.forgets])
        request.conversation.forget(Catalog)
    account.removed += round(chosen.removed)
    account.settled, account.wasted = _recent(turns), 0
    return chosen


class _Sizes:
    """What each possible rewrite would remove, and what it would cost now."""

    def __init__(self, request: Request, account: Account, catalog: Catalog, is_cold: bool) -> None:
        self.request, self.account, self.catalog, self.is_cold = request, account, catalog, is_cold
        self.terms: Terms = cache.terms_of(request, for_an_hour=account.for_an_hour)
        self.per_char = account.tokens_per_char(sum(catalog.chars[:-2]), catalog.reasoning_tokens)
        self.drops_reasoning = models.family_of(request.model).keeps_reasoning

    def tokens(self, start: int, stop: int) -> float:
        return self.per_char * sum(self.catalog.chars[start:stop]) + self._reasoning(start, stop)

    def _reasoning(self, start: int, stop: int) -> int:
        turns = self.request.turns[start:stop] if self.drops_reasoning else ()
        return sum(turn.reasoning_tokens for turn in turns if not turn.is_summarised)

    def _forgets(self, edits: bool) -> int:
        turns = self.request.turns
        if edits and self.request.binds_history:
            return len(turns)
        if not self.drops_reasoning:
            return 0
        if self.request.upstream.needs_reasoning:
            return min(
                _recent(turns), 1 + max(at for at, turn in enumerate(turns) if _is_prompt(turn) or not at)
            )
        return _recent(turns)

    def _cost(self, start: int, removed: float) -> float:
        if self.is_cold:
            return 0
        stays = self.account.head + self.tokens(0, start) if self.terms.keeps_parts else 0
        return max(self.account.prompt - stays - removed, 0) * (self.terms.write - self.terms.read)

    def clean_up(self, start: int, old: list[Entry]) -> Rewrite:
        gains = ageing.net_gains([entry for entry in old if entry.turn >= start], self.catalog)
        forgets = self._forgets(edits=bool(gains))
        removed = self.per_char * sum(gains.values()) + self._reasoning(start, forgets)
        if self._reasoning(0, start):
            start = 0
        return Rewrite(removed, self._cost(start, removed), list(gains), forgets, start)

    def summary(self, old: list[Entry]) -> Rewrite:
        request, stop = self.request, _recent(self.request.turns)
        rest = self.clean_up(stop, old)
        asks_model = _is_cheap_to_ask(request, self.is_cold)
        size = summary.expected_tokens(request, stop, self.per_char, asks_model=asks_model)
        forgets = self._forgets(edits=True)
        removed = self.tokens(1, stop) - size + rest.removed
        asking = self.account.prompt * self.terms.read + summary.USUAL_TOKENS * self.terms.output
        asking += self.tokens(len(request.turns) - 2, len(request.turns)) * self.terms.write
        cost = self._cost(0, removed) + asking * asks_model
        return Rewrite(removed, cost, rest.entries, forgets, 0, stop)


def _choose(request: Request, account: Account, sizes: _Sizes, old: list[Entry]) -> Rewrite | None:
    limits, turns, read = rules().planner, request.turns, sizes.terms.read
    remaining = max(limits.remaining_least, limits.remaining_share * len(turns) / 2)

    def gain(rewrite: Rewrite) -> float:
        return rewrite.removed * read * remaining - rewrite.cost

    def pays(rewrite: Rewrite) -> bool:
        is_covered = not rewrite.cost or rewrite.cost <= account.allowance + rewrite.removed * read
        return rewrite.removed >= limits.least_tokens and gain(rewrite) > 0 and is_covered

    is_pause = sizes.is_cold or _user_speaks(turns)
    may_summarise = request.settings.savings == "max" and (
        _user_speaks(turns) or not request.upstream.needs_reasoning
    )
    is_long = account.prompt - account.head >= (
        limits.summary_at_prompt if is_pause else limits.summary_anywhere
    )
    if may_summarise and is_long and not sizes.catalog.is_cautious():
        summarised = sizes.summary(old)
        if pays(summarised) and summarised.removed > (account.prompt - account.head) * limits.summary_share:
            return summarised

    starts = {0, account.settled if sizes.terms.keeps_parts and account.settled < len(turns) else 0}
    options = [sizes.clean_up(start, old) for start in sorted(starts)]
    # For something that grows steadily, the cheapest rhythm is to clear it once keeping it has cost as much.
    account.wasted += round(options[-1].removed * read * limits.every_turns)
    patience = limits.patience_with_summaries if may_summarise else limits.patience
    ripe = (each for each in options if pays(each) and account.wasted >= patience * options[-1].cost)
    return max(ripe, key=gain, default=None)


def _is_cheap_to_ask(request: Request, is_cold: bool) -> bool:
    """Some providers drop reasoning when the user speaks, and with it the cache from there on."""
    since_prompt = itertools.takewhile(lambda turn: not _is_prompt(turn), reversed(request.turns))
    keeps = models.family_of(request.model).keeps_reasoning
    return not is_cold and (keeps or not any(turn.reasoning_tokens for turn in since_prompt))


def _is_prompt(turn: Turn) -> bool:
    return turn.role == "user" and not turn.hidden and not turn.results


def _user_speaks(turns: list[Turn]) -> bool:
    return _is_prompt(turns[-1])


def _recent(turns: list[Turn]) -> int:
    """The place of the first recent turn, a reply that the agent asked for; 0 if none is old."""
    replies = (
        at for at in range(len(turns) - 1, 2, -1) if turns[at].role == "model" and not turns[at - 1].hidden
    )
    return next(itertools.islice(replies, rules().planner.recent_turns - 1, None), 0)


# The cache's lifetime.


def _is_ours_to_keep(request: Request) -> bool:
    """A subscription has its own terms, and only a cache that bills its writes has a lifetime to choose."""
    is_billed = request.cache_seconds is not None and cache.ratios_of(request).cache_write > 1
    return is_billed and not request.on_subscription and request.settings.cache_ttl != "off"


def _choose_lifetime(request: Request, account: Account, prompt: float, is_written_anew: bool) -> None:
    """A mark for an hour cannot read an entry for less, so we go over to those only with a rewrite."""
    choice = request.settings.cache_ttl
    if choice != "auto" or not _is_ours_to_keep(request) or request.upstream.has_chosen_lifetime:
        account.for_an_hour = choice == "1h"
    elif is_written_anew:
        surcharge = prompt * (cache.terms_of(request, for_an_hour=True).write - cache.terms_of(request).write)
        account.for_an_hour = (
            surcharge * rules().planner.hour_margin < account.hour_gain and surcharge < account.allowance
        )
    elif account.allowance < 0 or account.hour_gain < 0:
        account.for_an_hour = False
    if account.for_an_hour:
        request.changes.cache_ttl = "1h"


def ping_times(request: Request, exchanges: list[Exchange]) -> list[float]:
    """When to renew the cache, if the agent has not come back by then."""
    last, account = exchanges[-1] if exchanges else None, ACCOUNT.get(request.conversation)
    if not (last and last.reply and account):
        return []
    is_awaited = last.reply.calls or (request.settings.savings == "max" and not request.is_subagent)
    if not (is_awaited and request.purpose == "loop" and may_cut(request) and _is_ours_to_keep(request)):
        return []
    if request.upstream.needs_reasoning or agents.profile(request.agent).keeps_cache_warm:
        return []
    terms = cache.terms_of(request, for_an_hour=account.for_an_hour)
    affordable = int(account.allowance / max(account.prompt * terms.read, 1))
    step = terms.seconds - _PING_LEAD[terms.seconds]
    return [last.started + step * count for count in range(1, 1 + min(_MAX_PINGS[terms.seconds], affordable))]
