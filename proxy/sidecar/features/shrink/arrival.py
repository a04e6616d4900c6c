"""A new result, as the model will first see it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from sidecar import jsonio
from sidecar.conversation import Call
from sidecar.features.shrink import envelope, excerpt, grouping, lines, tidy
from sidecar.features.shrink.abridge import abridge
from sidecar.features.shrink.catalog import Catalog
from sidecar.features.shrink.lines import Line
from sidecar.features.shrink.references import Margin
from sidecar.features.shrink.rules import Kind, rules

_TAGGED = re.compile(r"^(\[.{1,1000}|#+ .{1,1000})#[0-9A-F]{4}\]?$", re.MULTILINE)
_LOG_TAIL_LINES = 3  # where the totals are
_LONG_LOG_LINE = 1600


@dataclass(slots=True)
class Draft:
    head: str
    body: list[Line]
    tail: str
    margin: Margin = "none"
    saved: dict[str, int] = field(default_factory=dict)  # characters, by lever
    needs: list[str] = field(default_factory=list)
    is_cut: bool = False

    def apply(self, lever: str, change: Callable[[list[Line]], list[Line]], *, cuts: bool = False) -> None:
        changed = change(self.body)
        if changed != self.body:
            self.count(lever, lines.size(self.body) - lines.size(changed))
            self.body, self.is_cut = changed, self.is_cut or cuts

    def count(self, lever: str, chars: int) -> None:
        if chars:
            self.saved[lever] = self.saved.get(lever, 0) + chars

    def text(self, notice: str = "") -> str:
        body = lines.join(self.body)
        if self.margin == "numbers":
            body = tidy.bare_blank_lines(body)
        whole = self.head + body + self.tail
        return whole + "\n" * (not whole.endswith("\n")) + notice if notice else whole or "(no output)"


def tidied(call: Call, text: str, kind: Kind, numbered: bool) -> Draft:
    """Without boilerplate, colours and padding."""
    head, body, first_row, tail = envelope.unwrap(text, call.name)
    margin: Margin = "none"
    if kind in ("read", "search", "receipt") and _TAGGED.search(body, 0, 4000):
        margin = "anchors"
    elif kind == "read":
        if numbered or tidy.is_numbered_read(call, body):
            margin, body = "numbers", tidy.plain_numbers(body)
    elif kind == "receipt":
        body = envelope.short_receipt(body)
    elif kind == "diff":
        margin = "signs"
    elif kind == "search":
        margin = "numbers"
    elif kind in ("log", "output"):
        body = tidy.without_escapes(body)
    draft = Draft(head, lines.split(body, first_row), tail, margin)
    draft.count("clean-ups", len(text) - len(head) - len(body) - len(tail))
    return draft


def shorten(draft: Draft, kind: Kind, catalog: Catalog, original_bytes: int) -> None:
    if kind == "search" and draft.margin != "anchors":
        draft.apply("grouping", lambda body: grouping.from_common_folder(grouping.by_file(body)))
    if kind == "log":
        draft.apply("counting", tidy.count_routine, cuts=True)
    if kind in ("log", "output"):
        draft.apply("counting", tidy.count_repeats, cuts=True)
    is_capped = _cap(draft, kind, original_bytes, catalog.is_cautious())
    if not is_capped or kind == "search":
        _refer(draft, kind, catalog)
    reminder = envelope.standing_reminder(draft.tail)
    if reminder in catalog.reminders:
        draft.tail = draft.tail.removeprefix(reminder)
        draft.count("clean-ups", len(reminder))
        draft.needs.append(catalog.reminders[reminder])


def _cap(draft: Draft, kind: Kind, original_bytes: int, cautious: bool) -> bool:
    caps = rules().caps
    if kind not in caps.above:
        return False
    largest = max(caps.above.values())
    if kind != "output" and not cautious:
        chars = caps.line_chars if kind == "search" else _LONG_LOG_LINE
        draft.apply("archiving", lambda body: excerpt.clip_all(_abridged(body, caps.bytes), chars), cuts=True)
    limit = caps.bytes if original_bytes > largest else largest if cautious else caps.above[kind]
    if len(jsonio.utf8(lines.join(draft.body))) <= limit:
        return False
    draft.apply("archiving", lambda body: _within(body, kind, caps.bytes), cuts=True)
    return True


def _abridged(body: list[Line], budget: int) -> list[Line]:
    return body if len(body) > 20 else [(row, abridge(text, budget * 4 // 5)) for row, text in body]


def _within(body: list[Line], kind: Kind, budget: int) -> list[Line]:
    body = _abridged(body, budget)
    if len(jsonio.utf8(lines.join(body))) <= budget:
        return body
    chars = max(rules().caps.line_chars, budget // 4 // len(body))
    return excerpt.cap(excerpt.clip_all(body, chars), kind, budget)


def _refer(draft: Draft, kind: Kind, catalog: Catalog) -> None:
    if not catalog.index.knows_any(draft.body, draft.margin):
        return
    # Error lines and totals are shown again, even where they are in context.
    whole = set(lines.key_errors(draft.body)) if kind in ("log", "output", "diff") else set()
    if kind in ("log", "output"):
        whole.update(range(len(draft.body))[-_LOG_TAIL_LINES:])
    referred, draft.needs = catalog.index.refer(draft.body, draft.margin, whole)
    draft.apply("references", lambda _: referred, cuts=True)
