"""What stands for an old result: enough to know what it was, and whether to ask for it."""

import re
from itertools import chain

from sidecar.conversation import Result
from sidecar.features import recall
from sidecar.features.shrink import envelope, excerpt, grouping, lines
from sidecar.features.shrink.draft import draft_of
from sidecar.features.shrink.excerpt import Choice
from sidecar.features.shrink.lines import Line
from sidecar.features.shrink.rules import Kind, pattern, rules
from sidecar.ledger import archive

_LINE_CHARS = 160
_VERDICT_LINES = 40
_DIFF_FILE = re.compile(r"diff --git a/.* b/")
_WORDS = {
    "read": "old read, outline only",
    "diff": "old diff, files only",
    "search": "old search, outline only",
}


def stub_of(result: Result, kind: Kind, original: str) -> str:
    draft = draft_of(result.call, original, kind, numbered=result.facts.get("margin") == "numbers")
    count = len(draft.body)
    failed = kind in ("log", "output") and (result.is_error or lines.key_errors(draft.body[-_VERDICT_LINES:]))
    budget = rules().ageing.stub_bytes["failure" if failed else kind]
    budget = min(budget, int(len(result.text) * rules().ageing.stub_share))
    match kind:
        case "read":
            draft.body = _outline(draft.body, budget)
        case "diff":
            draft.body = _files_changed(draft.body, budget)
        case "search":
            draft.body = _files_found(grouping.grouped(draft.body, keep_errors=False), budget)
        case _:
            draft.body = _ends_and_errors(excerpt.clip_all(draft.body, _LINE_CHARS), budget)
    if (reminder := envelope.standing_reminder(draft.tail)) and reminder not in result.text:
        draft.tail = draft.tail.removeprefix(reminder)
    return draft.text(
        f"[{_WORDS.get(kind, f'old {kind}')}; all {count} lines: {recall.pointer(archive.id_of(original))}]"
    )


def _definition(line: Line) -> Line | None:
    """A line that defines something, as far as the name."""
    found = pattern(rules().definition).match(line[1][:_LINE_CHARS])
    return found and (line[0], " ".join(found[0].split()))


def _outline(body: list[Line], budget: int) -> list[Line]:
    definitions = list(filter(None, map(_definition, body)))
    chosen = Choice(definitions, budget, gap_bytes=0)
    chosen.take(range(len(definitions)))
    return chosen.unmarked()


def _files_changed(body: list[Line], budget: int) -> list[Line]:
    headings = [
        (row, _DIFF_FILE.sub("", text[: 4 * _LINE_CHARS]))
        for row, text in body
        if text.startswith(("diff ", "commit "))
    ]
    changed = [_definition((row, text[1:])) for row, text in body if text.startswith("+")]
    return _first(headings, list(filter(None, changed)), budget) or _ends_and_errors(body, budget)


def _files_found(body: list[Line], budget: int) -> list[Line]:
    headings = [(body[at][0], body[at][1].partition(":")[0][:_LINE_CHARS]) for at in excerpt.headings(body)]
    return _first(headings, list(filter(None, map(_definition, body))), budget)


def _first(headings: list[Line], details: list[Line], budget: int) -> list[Line]:
    """As many headings as fit, and then as many details, in their own order."""
    chosen = Choice(headings + details, budget, gap_bytes=0)
    chosen.take(range(len(headings) + len(details)))
    return sorted(chosen.unmarked(), key=lambda line: line[0])


def _ends_and_errors(body: list[Line], budget: int) -> list[Line]:
    chosen = Choice(body, budget)
    places = [at for at, (_, text) in enumerate(body) if text.strip()]
    chosen.take(chain(reversed(places[-2:]), excerpt.totals(body)), share=0.6)
    chosen.take(lines.key_errors(body))
    errors = excerpt.first_errors(body, budget)
    chosen.take(errors)
    chosen.take(near for at in errors for near in range(max(at - 1, 0), min(at + 4, len(body))))
    chosen.take(places[:1])
    return chosen.marked()
