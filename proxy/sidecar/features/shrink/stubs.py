"""What stands for an old result: enough to know what it was, and whether to ask for it."""

import re
from itertools import chain

from sidecar.conversation import Result
from sidecar.features import recall
from sidecar.features.shrink import envelope, excerpt, grouping, lines
from sidecar.features.shrink.draft import draft_of
from sidecar.features.shrink.excerpt import Choice
from sidecar.features.shrink.lines import Line
from sidecar.features.shrink.rules import PRINTED, Kind, pattern, rules
from sidecar.ledger import archive

_LINE_CHARS = 160
_DIFF_FILE = re.compile(r"diff --git a/.* b/")
_WORDS = {
    "read": "old read, outline only",
    "diff": "old diff, files only",
    "search": "old search, outline only",
    "passages": "old search, outline only",
}


def stub_of(result: Result, kind: Kind, original: str) -> str:
    draft = draft_of(result.call, original, kind, numbered=result.facts.get("margin") == "numbers")
    count = len(draft.body)
    budget = _budget(result, kind, draft.body)
    match kind:
        case "read":
            draft.body = _outline(draft.body, budget)
        case "diff":
            draft.body = _files_changed(draft.body, budget)
        case "search" | "passages":
            draft.body = _files_found(grouping.grouped(draft.body, keep_errors=False), budget)
        case _:
            draft.body = _ends_and_errors(excerpt.clip_all(draft.body, _LINE_CHARS), budget)
    if (reminder := envelope.standing_reminder(draft.tail)) and reminder not in result.text:
        draft.tail = draft.tail.removeprefix(reminder)
    return draft.text(
        f"[{_WORDS.get(kind, f'old {kind}')}; all {count} lines: {recall.pointer(archive.id_of(original))}]"
    )


def _budget(result: Result, kind: Kind, body: list[Line]) -> int:
    ageing = rules().ageing
    if kind in PRINTED and (result.is_error or lines.key_errors(body[-excerpt.VERDICT_LINES :])):
        return ageing.stub_bytes["failure"]
    return min(ageing.stub_bytes[kind], int(len(result.text) * ageing.stub_share))


def _matching(body: list[Line], source: str) -> list[Line]:
    matches = pattern(source).match
    starts = ((row, text[:_LINE_CHARS]) for row, text in body)
    return [(row, text.rstrip(" {")) for row, text in starts if matches(text)]


def _outline(body: list[Line], budget: int) -> list[Line]:
    return _first(_matching(body, rules().definition) + _matching(body, rules().imports), budget)


def _files_changed(body: list[Line], budget: int) -> list[Line]:
    headings = [
        (row, _DIFF_FILE.sub("", text[: 4 * _LINE_CHARS]))
        for row, text in body
        if text.startswith(("diff ", "commit "))
    ]
    added = [line for line in body if line[1].startswith("+")]
    return _first(headings + _matching(added, rules().definition), budget) or _ends_and_errors(body, budget)


def _files_found(body: list[Line], budget: int) -> list[Line]:
    headings = [(body[at][0], body[at][1].partition(":")[0][:_LINE_CHARS]) for at in excerpt.headings(body)]
    return _first(headings + _matching(body, rules().definition), budget)


def _first(wanted: list[Line], budget: int) -> list[Line]:
    """As many as fit, in the order of their rows. A list that is not complete says so."""
    chosen = Choice(wanted, budget, gap_bytes=0)
    chosen.take(range(len(wanted)))
    kept = sorted(chosen.unmarked(), key=lambda line: line[0])
    return kept + [(0, f"[… and {len(wanted) - len(kept)} more]")] * (len(kept) < len(wanted))


def _ends_and_errors(body: list[Line], budget: int) -> list[Line]:
    chosen = Choice(body, budget)
    places = [at for at, (_, text) in enumerate(body) if text.strip()]
    chosen.take(chain(excerpt.totals(body), reversed(places[-2:])), share=0.6)
    chosen.take(lines.key_errors(body))
    errors = lines.varied(body, rules().error)
    chosen.take(errors)
    chosen.take(excerpt.around(errors, body, before=1, after=3))
    chosen.take(places[:1])
    return chosen.marked()
