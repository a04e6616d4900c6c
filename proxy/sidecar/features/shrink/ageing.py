"""Which old results become stubs, and when that is worth a rewrite of the cache."""

from collections import Counter
from typing import NamedTuple

from sidecar.conversation import CHARS_PER_TOKEN, Turn
from sidecar.features.shrink.catalog import Catalog, Entry
from sidecar.features.shrink.rules import rules


class CachePrices(NamedTuple):
    """As multiples of the price of an uncached token."""

    read: float
    write: float


def shown_once(catalog: Catalog, turns: list[Turn], at: int, prices: CachePrices) -> list[Entry]:
    """The logs of a turn that cost less if they are sent once, outside the cache, and then stubbed."""
    ageing = rules().ageing
    if at < 2 * ageing.first_turn:
        return []
    logs = [
        entry
        for entry in catalog.entries[-100:]
        if entry.turn == at
        and entry.kind == "log"
        and not entry.result.facts.get("failed")
        and len(entry.result.text) >= ageing.once_chars
    ]
    whole = len(turns[at].text) + sum(len(result.text) for result in turns[at].results)
    earned = sum(map(_removable, logs)) * (prices.write + prices.read * _remaining(at))
    return logs if earned > whole else []


def ripe(catalog: Catalog, now: int) -> list[Entry]:
    """Results that are old enough, and that nothing points at but others of them. Oldest first."""
    if now < 2 * rules().ageing.first_turn:
        return []
    found = []
    released: Counter[str] = Counter()
    for entry in reversed(catalog.entries):
        key = entry.result.key
        if _is_old(entry, catalog, now) and catalog.referrers[key] <= released[key] and _removable(entry) > 0:
            found.append(entry)
            released.update(entry.result.needs)
    return found[::-1]


def worth_rewriting(entries: list[Entry], cached_chars: int, now: int, prices: CachePrices) -> list[Entry]:
    """The entries from the point at which a rewrite gains most, or none if it gains too little.

    All that follows that point is written to the cache again, and each later turn reads less.
    """
    best, best_gain = len(entries), float(rules().ageing.margin_tokens * CHARS_PER_TOKEN)
    removed = 0
    for at in reversed(range(len(entries))):
        removed += _removable(entries[at])
        rewritten = cached_chars - entries[at].offset - removed
        gain = removed * prices.read * _remaining(now) - rewritten * (prices.write - prices.read)
        if gain > best_gain:
            best, best_gain = at, gain
    return entries[best:]


def _is_old(entry: Entry, catalog: Catalog, now: int) -> bool:
    after = rules().ageing.after_turns.get(entry.kind)
    used = entry.turn
    if entry.kind == "read":
        used = max([used, *(catalog.named[name] for name in entry.result.facts.get("files", ()))])
        if catalog.committed <= used:
            return False
    return after is not None and now - used >= 2 * after


def _removable(entry: Entry) -> int:
    """An estimate: the stub is made only once it is wanted."""
    chars = len(entry.result.text)
    return chars - min(rules().ageing.stub_bytes[entry.kind], chars // 4) - _NOTICE_CHARS


def _remaining(now: int) -> float:
    ageing = rules().ageing
    return max(ageing.remaining_least, ageing.remaining_share * now / 2)


_NOTICE_CHARS = 80
