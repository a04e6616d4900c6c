"""Choosing the lines of an output that fit a budget. Each gap is marked where it is."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from sidecar import jsonio
from sidecar.features.shrink.lines import Line, byte_size, key_errors, size, varied
from sidecar.features.shrink.rules import FOUND, Kind, pattern, rules

VERDICT_LINES = 40  # the end of a log, which says how it went
_GAP_BYTES = 36  # the longest that a gap's mark can be
_SHORT_GAP = 30
_LINE_BYTES = 400
_UNDER_HEADING = re.compile(r"L?\d+[:-]|[\s:]|-*$")
_TOTALS = re.compile(
    r"(?i)\b\d+ (passed|failed|skipped|tests?|errors?|warnings?)\b|\bexit(ed)? (with )?(code|status)"
)


def clip(text: str, chars: int) -> str:
    """The start and the end of a long line, and what surrounds an error in between."""
    if len(text) <= chars + 2 * _GAP_BYTES:
        return text
    start, stop = chars * 3 // 4, len(text) - chars // 4
    if error := pattern(rules().error.pattern).search(text, start + _GAP_BYTES, stop - chars // 3):
        first, last = error.start() - _GAP_BYTES // 2, error.start() + chars // 4
        middle = f"[… {first - start} chars]{text[first:last]}[… {stop - last} chars]"
    else:
        middle = f"[… {stop - start} chars]"
    return text[:start] + middle + text[stop:]


def clip_all(lines: list[Line], chars: int) -> list[Line]:
    return [line if len(line[1]) <= chars else (line[0], clip(line[1], chars)) for line in lines]


def cap(lines: list[Line], kind: Kind, budget: int) -> list[Line]:
    """A new output: its error lines, its end and its start; of a search, also the files that matched."""
    if (whole := byte_size(lines)) <= budget:
        return lines
    line_bytes = max(_LINE_BYTES, budget // 2 // len(lines))
    lines = clip_all(lines, line_bytes * size(lines) // whole)
    chosen = Choice(lines, budget)
    places = range(len(lines))
    chosen.take(chain(places[:1], reversed(places[-3:]), places[:2]), share=0.3)
    chosen.take(key_errors(lines))
    if kind in FOUND:
        chosen.take(places, share=0.4)
        chosen.take(headings(lines), share=0.9)
        chosen.take(at + 1 for at in headings(lines[:-1]))
    else:
        chosen.take(totals(lines), share=0.2)
        chosen.take(reversed(places), share=0.15)
        chosen.take(places, share=0.15)
        found = varied(lines, rules().error)
        chosen.take(found, share=0.85)
        chosen.take(around(found, lines, before=2, after=5), share=0.6)
        chosen.take(varied(lines, rules().warning), share=0.25)
        chosen.take(around(found, lines, before=12, after=12), share=0.4)
        chosen.take(reversed(places), share=0.6)
    chosen.take(places)
    return chosen.marked()


def around(found: list[int], lines: list[Line], *, before: int, after: int) -> Iterator[int]:
    return (near for at in found for near in range(max(at - before, 0), min(at + after + 1, len(lines))))


def headings(lines: list[Line]) -> Iterator[int]:
    """The first line for each file or folder of a search."""
    seen = set()
    for at, (_, text) in enumerate(lines):
        if not _UNDER_HEADING.match(text) and (name := text.partition(":")[0]) not in seen:
            seen.add(name)
            yield at


def totals(lines: list[Line]) -> Iterator[int]:
    """Counts and exit codes: near the end, or in the first line, where some agents put the exit code."""
    places = range(len(lines))
    return (at for at in [*places[:1], *reversed(places[-VERDICT_LINES:])] if _TOTALS.search(lines[at][1]))


class Choice:
    def __init__(self, lines: list[Line], budget: int, gap_bytes: int = _GAP_BYTES) -> None:
        self._lines = lines
        self._room = budget - gap_bytes
        self._gap_bytes = gap_bytes
        self._chosen: set[int] = set()

    def take(self, places: Iterable[int], share: float = 1.0) -> None:
        """Choose lines in this order, until a share of the room that is left has been spent."""
        floor = self._room * (1 - share)
        for at in places:
            if at in self._chosen:
                continue
            gaps = 1 - self._is_edge(at - 1) - self._is_edge(at + 1)
            cost = len(jsonio.utf8(self._lines[at][1])) + 1 + gaps * self._gap_bytes
            if self._room - cost < floor:
                return
            self._room -= cost
            self._chosen.add(at)

    def _is_edge(self, at: int) -> bool:
        return at in self._chosen or not 0 <= at < len(self._lines)

    def unmarked(self) -> list[Line]:
        return [self._lines[at] for at in sorted(self._chosen)]

    def marked(self) -> list[Line]:
        kept: list[Line] = []
        start = 0
        for at in [*sorted(self._chosen), len(self._lines)]:
            if at > start:
                kept += self._gap(start, at)
            kept += self._lines[at : at + 1]
            start = at + 1
        return kept

    def _gap(self, start: int, stop: int) -> list[Line]:
        left_out = self._lines[start:stop]
        if stop - start < 4 and sum(len(jsonio.utf8(text)) + 1 for _, text in left_out) < _GAP_BYTES // 2:
            return left_out
        first = left_out[0][0]
        last = max(first, self._lines[stop][0] - 1) if stop < len(self._lines) else left_out[-1][0]
        count = last - first + 1
        mark = f"{count} line{'s' * (count > 1)}" if count < _SHORT_GAP else f"output lines {first}-{last}"
        return [(first, f"[… {mark}]")]
