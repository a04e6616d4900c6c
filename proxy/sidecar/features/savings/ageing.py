"""Which old results become stubs, and when that is worth a rewrite of the cache.

Costs are in characters at the price of uncached input. `now` and `turn` are places in the history,
where a model turn and its answer take two.
"""

import time
from collections import Counter
from typing import NamedTuple

from sidecar.conversation import CHARS_PER_TOKEN, Turn
from sidecar.features.savings.catalog import Catalog, Entry
from sidecar.features.savings.rules import rules


class CacheTerms(NamedTuple):
    read: float  # as a multiple of the price of uncached input
    write: float
    seconds: int  # how long an entry lasts


def fleeting(catalog: Catalog, turn: int) -> list[Entry]:
    """The results of a turn that are of use for one reply only."""
    ageing = rules().ageing
    if turn < 2 * ageing.first_turn:
        return []
    return [
        entry
        for entry in catalog.entries_from(turn)
        if entry.turn == turn and len(entry.result.text) >= ageing.once_chars.get(entry.kind, float("inf"))
    ]


def worth_showing_once(entries: list[Entry], turns: list[Turn], cache: CacheTerms) -> list[Entry]:
    """These entries of one turn, if it costs less to send that turn outside the cache and stub them after."""
    if not entries:
        return []
    at = entries[0].turn
    whole = len(turns[at].text) + sum(len(result.text) for result in turns[at].results)
    earned = sum(entry.removable for entry in entries) * (cache.write + cache.read * _remaining(at))
    return [entry for entry in entries if entry.removable > 0] if earned > whole else []


def old(catalog: Catalog, now: int) -> list[Entry]:
    if now < 2 * rules().ageing.first_turn:
        return []
    return [entry for entry in catalog.entries if _is_old(entry, catalog, now)]


def net_gains(entries: list[Entry], catalog: Catalog) -> dict[Entry, int]:
    """What each stub would remove, less the lines that results which point at it would have to get back."""
    gains = {}
    released: Counter[str] = Counter()
    for entry in reversed(entries):
        key = entry.result.key
        gain = entry.removable - catalog.lent[key] + released[key]
        if entry.stub and gain + sum(entry.borrowed.values()) > 0:  # its sources can go only if it does
            gains[entry] = gain
            released.update(entry.borrowed)
    return dict(reversed(gains.items()))


def worth_rewriting(
    gains: dict[Entry, int], cached_chars: int, now: int, cache: CacheTerms, credit: float, rewritten: int
) -> tuple[list[Entry], float]:
    """The entries from the point at which a rewrite gains most, if it gains enough, and its cost.

    All that follows that point is written to the cache again, and each later turn reads less.
    So is all before it, if the cache's entry for that point has lapsed or went with the last rewrite.
    As the conversation may end at any time, its savings must cover the cost now or within a few turns.
    """
    ageing, entries = rules().ageing, list(gains)
    best, best_cost, best_gain = len(entries), 0.0, float(ageing.margin_tokens * CHARS_PER_TOKEN)
    removed, lapsed = 0, time.time() - cache.seconds
    for at in reversed(range(len(entries))):
        removed += gains[entries[at]]
        is_warm = entries[at].turn > rewritten and entries[at].result.facts.get("at", 0) > lapsed
        still_cached = entries[at].offset if is_warm else 0
        cost = (cached_chars - still_cached - removed) * (cache.write - cache.read)
        gain = removed * cache.read * _remaining(now) - cost
        if gain > best_gain and cost <= credit + removed * cache.read * ageing.debt_share * now / 2:
            best, best_cost, best_gain = at, cost, gain
    return entries[best:], best_cost


def _is_old(entry: Entry, catalog: Catalog, now: int) -> bool:
    ageing = rules().ageing
    used = entry.turn
    if entry.kind == "read":
        files = entry.result.facts.get("files", ())
        if any(name.lower().endswith(ageing.prose_files) for name in files):
            return False
        used = max([used, *(catalog.named[name] for name in files)])
        if catalog.committed > used and now - used >= 2 * ageing.committed_turns:
            return True
    return now - used >= 2 * ageing.after_turns[entry.kind]


def _remaining(now: int) -> float:
    """The model turns that are expected to follow."""
    ageing = rules().ageing
    return max(ageing.remaining_least, ageing.remaining_share * now / 2)
