"""Ageing at work on one request: stubs, cache marks, and references that must be resolved again."""

from functools import partial

from sidecar import prices
from sidecar.conversation import Result
from sidecar.features.base import Context
from sidecar.features.shrink import ageing, arrival, stubs
from sidecar.features.shrink.ageing import CacheTerms
from sidecar.features.shrink.catalog import Catalog, Entry, catalog_of, forget
from sidecar.features.shrink.rules import rules
from sidecar.ledger import archive
from sidecar.offload import inline_unless_long

_HOUR = 3600
_INLINE_CHARS = 50_000
_REWRITTEN = "shrink_rewritten"  # the cache has no entries for single turns before this place
_CREDIT = "shrink_credit"  # what shrinking has saved in this conversation, less what rewrites have cost


async def age(context: Context) -> None:
    if (cache := _cache_terms(context)) is None:
        return
    turns, now = context.turns, len(context.turns) - 1
    if context.idle_seconds is None or context.idle_seconds > cache.seconds:
        context.state[_REWRITTEN] = now
    if context.idle_seconds is None:
        return
    catalog = catalog_of(context)
    context.state[_CREDIT] = context.state.get(_CREDIT, 0) + round(catalog.saved_chars * cache.read)
    if catalog.is_cautious():
        return

    expired = context.idle_seconds > cache.seconds
    old = ageing.old(catalog, now) if expired or now // 2 % rules().ageing.every_turns == 0 else []
    # Keeping a turn out of the cache takes a cache mark, unless writing to it costs nothing extra.
    can_show_once = context.cache_seconds is not None or cache.write <= 1
    shown, newest = (ageing.fleeting(catalog, at) if can_show_once else [] for at in (now - 2, now))
    if lacking := [entry for entry in old + shown + newest if entry.stub is None]:
        await inline_unless_long(partial(_write_stubs, context, lacking), is_long=_is_much(lacking))

    if ageing.worth_showing_once(newest, turns, cache):
        context.tuning.cache_until = turns[now - 1]
    shown = ageing.worth_showing_once(shown, turns, cache)
    gains = ageing.net_gains([entry for entry in old if entry not in shown], catalog)
    old = list(gains) if expired else _paying_rewrite(context, catalog, gains, cache)
    if going := old + list(ageing.net_gains(shown, catalog)):
        is_long = bool(old) or any(catalog.lent[entry.result.key] for entry in going)
        await inline_unless_long(partial(_stub, context, catalog, going), is_long=is_long)


def _paying_rewrite(
    context: Context, catalog: Catalog, gains: dict[Entry, int], cache: CacheTerms
) -> list[Entry]:
    """The entries to stub while the cache is warm. A mark saves what precedes the first of them."""
    turns = context.turns
    cached = catalog.chars - sum(len(result.text) for result in turns[-1].results)
    credit = context.state[_CREDIT] + catalog.never_sent_chars * (cache.write - cache.read)
    rewritten = context.state.get(_REWRITTEN, 0)
    entries, cost = ageing.worth_rewriting(gains, cached, len(turns) - 1, cache, credit, rewritten)
    if entries:
        context.state[_CREDIT] -= round(cost)
        context.state[_REWRITTEN] = len(turns) - 1
        context.tuning.cache_after = turns[entries[0].turn - 1]
    return entries


def _is_much(entries: list[Entry]) -> bool:
    """Stubs are made from the originals."""
    originals = (
        len(entry.result.text) + sum(entry.result.facts.get("saved", {}).values()) for entry in entries
    )
    return sum(originals) > _INLINE_CHARS


def _cache_terms(context: Context) -> CacheTerms | None:
    if (ratios := prices.ratios_of(context.model)) is None:
        return None
    if context.cache_seconds is None:
        return CacheTerms(ratios.cache_read, ratios.cache_write, rules().ageing.unmarked_cache_seconds)
    if context.cache_seconds >= _HOUR or context.settings.cache_ttl == "1h":
        return CacheTerms(ratios.cache_read, ratios.cache_write_1h, _HOUR)
    return CacheTerms(ratios.cache_read, ratios.cache_write, context.cache_seconds)


def _original(context: Context, result: Result) -> str | None:
    archive_id = result.facts.get("archived")
    return archive.get(context.run.ledger, archive_id) if archive_id else result.text


def _write_stubs(context: Context, entries: list[Entry]) -> None:
    for entry in entries:
        original = _original(context, entry.result)
        entry.stub = stubs.stub_of(entry.result, entry.kind, original) if original else ""


def _stub(context: Context, catalog: Catalog, entries: list[Entry]) -> None:
    """All or nothing: every original is known to be in the archive before any text changes."""
    results = [entry.result for entry in entries]
    orphans = _orphans(context, catalog, entries)
    originals = {result: text for result in results + orphans if (text := _original(context, result))}
    unarchived = (result.text for result in results if "archived" not in result.facts)
    if len(originals) < len(results + orphans) or not all(arrival.keep(context, text) for text in unarchived):
        return

    catalog.retire(set(entries))
    for entry in entries:
        result = entry.result
        saved = result.facts.get("saved", {}) | {"ageing": entry.removable}
        result.facts |= {"stubbed": True, "saved": saved, "archived": archive.id_of(originals[result])}
        result.facts.pop("borrowed", None)
        result.needs = []
        context.revise(result, entry.stub or "")
    if orphans:
        forget(context)
    for result in orphans:
        _shape_again(context, result, originals[result])


def _orphans(context: Context, catalog: Catalog, going: list[Entry]) -> list[Result]:
    """The results that point at those that are going, or at others of these. Oldest first."""
    changed = {entry.result.key for entry in going}
    if not any(catalog.lent[key] for key in changed):
        return []
    orphans = []
    for turn in context.turns[min(entry.turn for entry in going) :]:
        for result in turn.results:
            if result.key not in changed and not changed.isdisjoint(result.facts.get("borrowed", ())):
                changed.add(result.key)
                orphans.append(result)
    return orphans


def _shape_again(context: Context, result: Result, original: str) -> None:
    others = {lever: chars for lever, chars in result.facts["saved"].items() if lever not in arrival.LEVERS}
    result.facts = {name: value for name, value in result.facts.items() if name not in ("borrowed", "margin")}
    result.text, result.needs, result.facts["saved"] = original, [], others
    arrival.shorten(context, result, catalog_of(context, before=result))
    context.revise(result, result.text)
