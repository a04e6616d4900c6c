"""Ageing at work on one request: stubs, cache marks, and references that must be resolved again."""

from functools import partial

from sidecar import prices
from sidecar.conversation import Recorded, Result
from sidecar.features.base import Request
from sidecar.features.savings import ageing, arrival, excerpts
from sidecar.features.savings.ageing import CacheTerms
from sidecar.features.savings.catalog import Catalog, Entry
from sidecar.features.savings.rules import rules
from sidecar.ledger import archive
from sidecar.offload import inline_unless_long

_HOUR = 3600
_INLINE_CHARS = 50_000
_REWRITTEN = Recorded("shrink_rewritten", int)  # the cache has no entries for single turns before this place
_CREDIT = Recorded(
    "shrink_credit", int
)  # what shrinking has saved in this conversation, less what rewrites have cost


async def age(request: Request) -> None:
    if (cache := _cache_terms(request)) is None:
        return
    turns, now = request.turns, len(request.turns) - 1
    if request.idle_seconds is None or request.idle_seconds > cache.seconds:
        _REWRITTEN.set(request.conversation, now)
    if request.idle_seconds is None:
        return
    catalog = request.conversation.view(Catalog)
    _add_credit(request, round(catalog.saved_chars * cache.read))
    if catalog.is_cautious():
        return

    expired = request.idle_seconds > cache.seconds
    old = ageing.old(catalog, now) if expired or now // 2 % rules().ageing.every_turns == 0 else []
    # Keeping a turn out of the cache takes a cache mark, unless writing to it costs nothing extra.
    can_show_once = request.cache_seconds is not None or cache.write <= 1
    shown, newest = (ageing.fleeting(catalog, at) if can_show_once else [] for at in (now - 2, now))
    if lacking := [entry for entry in old + shown + newest if entry.stub is None]:
        await inline_unless_long(partial(_write_stubs, request, lacking), is_long=_is_much(lacking))

    if ageing.worth_showing_once(newest, turns, cache):
        request.changes.cache_until = turns[now - 1]
    shown = ageing.worth_showing_once(shown, turns, cache)
    gains = ageing.net_gains([entry for entry in old if entry not in shown], catalog)
    old = list(gains) if expired else _paying_rewrite(request, catalog, gains, cache)
    if going := old + list(ageing.net_gains(shown, catalog)):
        is_long = bool(old) or any(catalog.lent[entry.result.key] for entry in going)
        await inline_unless_long(partial(_stub, request, catalog, going), is_long=is_long)


def _paying_rewrite(
    request: Request, catalog: Catalog, gains: dict[Entry, int], cache: CacheTerms
) -> list[Entry]:
    """The entries to stub while the cache is warm. A mark saves what precedes the first of them."""
    turns = request.turns
    cached = catalog.chars - sum(len(result.text) for result in turns[-1].results)
    credit = (_CREDIT.get(request.conversation) or 0) + catalog.never_sent_chars * (cache.write - cache.read)
    rewritten = _REWRITTEN.get(request.conversation) or 0
    entries, cost = ageing.worth_rewriting(gains, cached, len(turns) - 1, cache, credit, rewritten)
    if entries:
        _add_credit(request, -round(cost))
        _REWRITTEN.set(request.conversation, len(turns) - 1)
        request.changes.cache_after = turns[entries[0].turn - 1]
    return entries


def _add_credit(request: Request, change: int) -> None:
    _CREDIT.set(request.conversation, (_CREDIT.get(request.conversation) or 0) + change)


def _is_much(entries: list[Entry]) -> bool:
    """Stubs are made from the originals."""
    originals = (
        len(entry.result.text) + sum(entry.result.facts.get("saved", {}).values()) for entry in entries
    )
    return sum(originals) > _INLINE_CHARS


def _cache_terms(request: Request) -> CacheTerms | None:
    if (ratios := prices.ratios_of(request.model)) is None:
        return None
    if request.cache_seconds is None:
        return CacheTerms(ratios.cache_read, ratios.cache_write, rules().ageing.unmarked_cache_seconds)
    if request.cache_seconds >= _HOUR or request.settings.cache_ttl == "1h":
        return CacheTerms(ratios.cache_read, ratios.cache_write_1h, _HOUR)
    return CacheTerms(ratios.cache_read, ratios.cache_write, request.cache_seconds)


def _original(request: Request, result: Result) -> str | None:
    archive_id = result.facts.get("archived")
    return archive.get(request.run.ledger, archive_id) if archive_id else result.text


def _write_stubs(request: Request, entries: list[Entry]) -> None:
    for entry in entries:
        original = _original(request, entry.result)
        entry.stub = excerpts.stub_of(entry.result, entry.kind, original) if original else ""


def _stub(request: Request, catalog: Catalog, entries: list[Entry]) -> None:
    """All or nothing: every original is known to be in the archive before any text changes."""
    results = [entry.result for entry in entries]
    orphans = _orphans(request, catalog, entries)
    originals = {result: text for result in results + orphans if (text := _original(request, result))}
    unarchived = (result.text for result in results if "archived" not in result.facts)
    if len(originals) < len(results + orphans) or not all(arrival.keep(request, text) for text in unarchived):
        return

    catalog.retire(set(entries))
    for entry in entries:
        result = entry.result
        saved = result.facts.get("saved", {}) | {"ageing": entry.removable}
        result.facts |= {"stubbed": True, "saved": saved, "archived": archive.id_of(originals[result])}
        result.facts.pop("borrowed", None)
        result.needs = []
        request.changes.revise(result, entry.stub or "")
    if orphans:
        request.conversation.forget(Catalog)
    for result in orphans:
        _shape_again(request, result, originals[result])


def _orphans(request: Request, catalog: Catalog, going: list[Entry]) -> list[Result]:
    """The results that point at those that are going, or at others of these. Oldest first."""
    changed = {entry.result.key for entry in going}
    if not any(catalog.lent[key] for key in changed):
        return []
    orphans = []
    for turn in request.turns[min(entry.turn for entry in going) :]:
        for result in turn.results:
            if result.key not in changed and not changed.isdisjoint(result.facts.get("borrowed", ())):
                changed.add(result.key)
                orphans.append(result)
    return orphans


def _shape_again(request: Request, result: Result, original: str) -> None:
    others = {lever: chars for lever, chars in result.facts["saved"].items() if lever not in arrival.LEVERS}
    result.facts = {name: value for name, value in result.facts.items() if name not in ("borrowed", "margin")}
    result.text, result.needs, result.facts["saved"] = original, [], others
    arrival.shorten(request, result, request.conversation.view_before(Catalog, result))
    request.changes.revise(result, result.text)
