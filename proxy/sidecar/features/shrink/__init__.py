"""Smaller tool results: on arrival, and again when they are old and the cache allows it."""

import re

import trio

from sidecar import jsonio
from sidecar.conversation import Result
from sidecar.errors import StateError
from sidecar.features import recall
from sidecar.features.base import Context, Feature
from sidecar.features.shrink import ageing, arrival, envelope, excerpt, grouping, lines
from sidecar.features.shrink.ageing import CachePrices
from sidecar.features.shrink.catalog import Catalog, Entry
from sidecar.features.shrink.kinds import origin_of
from sidecar.features.shrink.rules import rules
from sidecar.ledger import archive

_LEFT_RUNNING = re.compile(r"^(Process|Script) running with", re.MULTILINE)
_HOUR = 3600
_STUB_WORDS = {
    "read": "old read, outline only",
    "diff": "old diff, headings only",
    "search": "old search, first line of each file only",
}


class Shrink(Feature):
    name = "shrink"

    def shape(self, context: Context, result: Result) -> None:
        if context.settings.shrink == "off":
            return
        text = envelope.without_guidance(result.text)
        if len(text) < len(result.text):
            _count(result, "clean-ups", len(result.text) - len(text))
        original, result.text = result.text, text
        if recall.NAME in context.offered and text:
            self._shorten(context, result, original)

    def _shorten(self, context: Context, result: Result, original: str) -> None:
        catalog = _catalog(context, before=result)
        origin = origin_of(result.call)
        kind = origin.kind or catalog.running
        draft = arrival.tidied(result.call, result.text, kind, origin.numbered)
        failed = kind == "log" and (result.is_error or bool(lines.key_errors(draft.body[-40:])))
        facts = {
            "kind": kind,
            "files": list(origin.files),
            "commits": origin.commits and not result.is_error,
            "failed": failed,
            "running": bool(_LEFT_RUNNING.search(result.text, 0, 400)),
        }
        result.facts |= {name: value for name, value in facts.items() if value}
        arrival.shorten(draft, kind, catalog, len(jsonio.utf8(original)))
        text = draft.text()
        if draft.is_cut or (text != original and len(text) >= rules().ageing.min_chars):
            if (archive_id := self._archive(context, original)) is None:
                return
            result.facts["archived"] = archive_id
            text = draft.text(f"[all: {recall.pointer(archive_id)}]" if draft.is_cut else "")
        if len(text) > len(result.text):
            return
        for lever, chars in draft.saved.items():
            _count(result, lever, chars)
        _count(result, "clean-ups", len(result.text) - len(text) - sum(draft.saved.values()))
        result.text, result.needs = text, result.needs + draft.needs
        if draft.margin != "none":
            result.facts["margin"] = draft.margin

    async def prepare(self, context: Context) -> None:
        if context.settings.cache_ttl == "1h":
            context.tuning.cache_ttl = "1h"
        if context.settings.shrink == "off" or context.binds_history or recall.NAME not in context.offered:
            return
        catalog, turns, now = _catalog(context), context.turns, len(context.turns) - 1
        if catalog.is_cautious() or not catalog.entries:
            return
        prices = CachePrices(0.1, 1.25)
        old = self._old(context, catalog, prices)
        if old:
            context.tuning.cache_after = turns[old[0].turn - 1]
        if context.cache_seconds or prices.write <= 1:
            if context.idle_seconds is not None:
                once = ageing.shown_once(catalog, turns, now - 2, prices)
                old += [
                    entry for entry in once if entry not in old and not catalog.referrers[entry.result.key]
                ]
            if ageing.shown_once(catalog, turns, now, prices):
                context.tuning.cache_until = turns[now - 1]
        if old:
            self._revise(context, catalog, await trio.to_thread.run_sync(self._stubs, context, old))

    def _old(self, context: Context, catalog: Catalog, prices: CachePrices) -> list[Entry]:
        now = len(context.turns) - 1
        if context.idle_seconds is None:
            return []
        lifetime = context.cache_seconds or rules().ageing.unmarked_cache_seconds
        if context.idle_seconds > max(lifetime, _HOUR * (context.settings.cache_ttl == "1h")):
            return ageing.ripe(catalog, now)
        if now // 2 % rules().ageing.every_turns:
            return []
        newest = sum(len(result.text) for result in context.turns[now].results)
        return ageing.worth_rewriting(ageing.ripe(catalog, now), catalog.chars - newest, now, prices)

    def _stubs(self, context: Context, entries: list[Entry]) -> dict[Entry, tuple[str, str]]:
        stubs = {}
        for entry in entries:
            result = entry.result
            archive_id = result.facts.get("archived")
            original = archive.get(self.run.ledger, archive_id) if archive_id else result.text
            if original is None or (archive_id := self._archive(context, original)) is None:
                return {}
            draft = arrival.tidied(result.call, original, entry.kind, result.facts.get("margin") == "numbers")
            if entry.kind == "search":
                draft.body = grouping.from_common_folder(grouping.by_file(draft.body))
            count = len(draft.body)
            budget = min(rules().ageing.stub_bytes[entry.kind], len(result.text) // 2)
            draft.body = excerpt.stub(draft.body, entry.kind, budget)
            draft.tail = envelope.unwrap(result.text.rpartition("\n[all: ")[0] or result.text, "").tail
            words = _STUB_WORDS.get(entry.kind, f"old {entry.kind}, cut")
            stubs[entry] = (
                draft.text(f"[{words}; all {count} lines: {recall.pointer(archive_id)}]"),
                archive_id,
            )
        return stubs

    def _revise(self, context: Context, catalog: Catalog, stubs: dict[Entry, tuple[str, str]]) -> None:
        if not stubs:
            return
        catalog.retire({entry: text for entry, (text, _) in stubs.items()})
        for entry, (text, archive_id) in stubs.items():
            result = entry.result
            _count(result, "ageing", len(result.text) - len(text))
            result.facts |= {"stubbed": True, "archived": archive_id}
            result.needs = []
            context.revise(result, text)

    def _archive(self, context: Context, text: str) -> str | None:
        try:
            return archive.put(self.run.ledger, context.id, text)
        except StateError as error:
            self.run.notify(f"nothing is being cut, as {error}")
            return None


def _catalog(context: Context, before: Result | None = None) -> Catalog:
    catalog: Catalog | None = context.memo.get("shrink")
    if catalog is None or not catalog.fits(context.turns, before):
        catalog = context.memo["shrink"] = Catalog()
    catalog.read(context.turns, before)
    return catalog


def _count(result: Result, lever: str, chars: int) -> None:
    if chars:
        saved = result.facts.get("saved", {})
        result.facts["saved"] = saved | {lever: saved.get(lever, 0) + chars}
