"""A new result, as the model will first see it."""

import re
from collections import Counter

from sidecar import jsonio
from sidecar.actions import kind_of
from sidecar.conversation import Result
from sidecar.errors import StateError
from sidecar.features import recall
from sidecar.features.base import Context
from sidecar.features.shrink import envelope, excerpt, grouping, lines, tidy
from sidecar.features.shrink.abridge import abridge
from sidecar.features.shrink.catalog import Catalog
from sidecar.features.shrink.draft import Draft, draft_of
from sidecar.features.shrink.kinds import origin_of
from sidecar.features.shrink.lines import Line
from sidecar.features.shrink.rules import rules
from sidecar.ledger import archive

LEVERS = ("clean-ups", "grouping", "counting", "archiving", "references", "ageing")

_LEFT_RUNNING = re.compile(r"^(Process|Script) running with", re.MULTILINE)
_BACKGROUND_SHELL = "<task_type>local_bash</task_type>"
_START_CHARS = 400
_TOTALS_LINES = 3
_MAX_JSON_LINES = 20


def shorten(context: Context, result: Result, catalog: Catalog) -> None:
    """Change the result's text, unless its original cannot be archived, and record what ageing will need."""
    original, origin = result.text, origin_of(result.call)
    kind = origin.kind or catalog.running
    if kind == "report" and _BACKGROUND_SHELL in original[:_START_CHARS]:
        kind = "log"
    _note(
        result,
        kind=kind,
        files=list(origin.files),
        program=origin.program,
        commits=origin.commits and not result.is_error,
        running=bool(_LEFT_RUNNING.search(original, 0, _START_CHARS)),
    )
    if not original or (kind not in rules().caps.above and lines.is_too_long(original)):
        return

    draft = draft_of(result.call, original, kind, origin.numbered)
    borrowed = _apply_levers(draft, result, catalog)
    if (reminder := envelope.standing_reminder(draft.tail)) in catalog.reminders:
        draft.tail = draft.tail.removeprefix(reminder)
    text = draft.text()
    # A stub is made from the original, so that is kept wherever a stub may follow.
    if draft.is_cut or (text != original and len(text) >= rules().ageing.min_chars):
        archive_id = archive.id_of(original)
        text = draft.text(f"[all: {recall.pointer(archive_id)}]" if draft.is_cut else "")
        if len(text) >= len(original) or not keep(context, original):
            return
        _note(result, archived=archive_id)
    draft.saved["clean-ups"] = len(original) - len(text) - draft.saved.total()
    saved = result.facts.get("saved", {}) | {lever: chars for lever, chars in draft.saved.items() if chars}
    _note(result, saved=saved, borrowed=dict(borrowed), margin=draft.margin != "none" and draft.margin)
    result.text, result.needs = text, list(borrowed)


def keep(context: Context, original: str) -> bool:
    try:
        archive.put(context.run.ledger, context.id, original)
    except StateError as error:
        context.run.notify(f"results are not being shortened: {error}")
        return False
    return True


def _note(result: Result, **facts: object) -> None:
    result.facts |= {name: value for name, value in facts.items() if value}


def _apply_levers(draft: Draft, result: Result, catalog: Catalog) -> Counter[str]:
    """Returns the characters that references stand for, by source."""
    if draft.kind == "search" and draft.margin != "anchors":
        from_shell = kind_of(result.call.name) != "search"
        draft.change(grouping.grouped(draft.body, keep_errors=from_shell), "grouping", cuts=False)
    if draft.kind == "log":
        draft.change(tidy.count_routine(draft.body), "counting")
    if draft.kind in ("log", "output"):
        draft.change(tidy.count_repeats(draft.body), "counting")
    is_capped = _cap(draft, len(jsonio.utf8(result.text)), catalog.is_cautious())
    return Counter() if is_capped and draft.kind != "search" else _refer(draft, catalog)


def _cap(draft: Draft, original_bytes: int, cautious: bool) -> bool:
    caps = rules().caps
    if draft.kind not in caps.above:
        return False
    largest = max(caps.above.values())
    if draft.kind in caps.line_chars and not cautious:
        draft.change(excerpt.clip_all(_abridged(draft.body), caps.line_chars[draft.kind]), "archiving")
    limit = caps.bytes if original_bytes > largest else largest if cautious else caps.above[draft.kind]
    if _bytes(draft.body) <= limit:
        return False
    body = _abridged(draft.body)
    if _bytes(body) > caps.bytes:
        chars = max(min(caps.line_chars.values()), caps.bytes // 4 // len(body))
        body = excerpt.cap(excerpt.clip_all(body, chars), draft.kind, caps.bytes)
    draft.change(body, "archiving")
    return True


def _bytes(body: list[Line]) -> int:
    return len(jsonio.utf8(lines.join(body)))


def _abridged(body: list[Line]) -> list[Line]:
    budget = rules().caps.bytes * 4 // 5
    return body if len(body) > _MAX_JSON_LINES else [(row, abridge(text, budget)) for row, text in body]


def _refer(draft: Draft, catalog: Catalog) -> Counter[str]:
    if not catalog.index.knows_any(draft.body, draft.margin):
        return Counter()
    # Error lines and totals are shown again, even where they are in context.
    whole = set(lines.key_errors(draft.body)) if draft.kind in ("log", "output", "diff") else set()
    if draft.kind in ("log", "output"):
        whole.update(range(len(draft.body))[-_TOTALS_LINES:])
    referred, borrowed = catalog.index.refer(draft.body, draft.margin, whole)
    draft.change(referred, "references")
    return borrowed
