"""Line selectors such as `:10-20,35+5`, and the numbered rows that they choose."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from sidecar.display import counted
from sidecar.redaction.finders import KEY_MARKER
from sidecar.toolbox.base import MAX_OUTPUT_CHARS, ToolError
from sidecar.toolbox.files.text import Text
from sidecar.toolbox.workspace import Workspace

GAP = "…"
MAX_LINE_CHARS = 700
_ROOM_FOR_NOTES = 4_000
_RANGE = r"(\d{1,9})(?:(-)(\d{0,9})|\+(\d{1,9}))?"
_RANGES = re.compile(rf"{_RANGE}(?:,{_RANGE})*")
_TO_THE_END = sys.maxsize
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{32}")
_LONGEST_KEY_LINES = 500
_LEAD_LINES = 4  # enough for a setting's name, or the headers of an encrypted key


@dataclass(frozen=True, slots=True)
class Selector:
    ranges: tuple[range, ...] = (range(1, _TO_THE_END),)  # in order, and not overlapping
    raw: bool = False

    def __contains__(self, number: int) -> bool:
        return any(number in chosen for chosen in self.ranges)

    def numbers(self, last: int) -> Iterator[int]:
        return (
            number for chosen in self.ranges for number in range(chosen.start, min(chosen.stop, last + 1))
        )

    def spelled_from(self, number: int) -> str:
        ranges = (
            f"{max(chosen.start, number)}-{'' if chosen.stop == _TO_THE_END else chosen.stop - 1}"
            for chosen in self.ranges
            if chosen.stop > number
        )
        return ",".join(ranges) + (":raw" if self.raw else "")


def split_selector(written: str) -> tuple[str, Selector]:
    """`a.py:3-9:raw` as `a.py` and its selector."""
    raw, ranges = False, None
    while (parts := written.rpartition(":"))[0]:
        if parts[2] == "raw" and not raw:
            raw = True
        elif ranges is None and _RANGES.fullmatch(parts[2]):
            ranges = _parse_ranges(parts[2])
        else:
            break
        written = parts[0]
    return written, Selector(ranges or Selector().ranges, raw)


def _parse_ranges(written: str) -> tuple[range, ...]:
    merged: list[range] = []
    for first, dash, last, count in sorted(re.findall(_RANGE, written), key=lambda found: int(found[0])):
        start = int(first)
        stop = int(last) + 1 if last else _TO_THE_END if dash else start + int(count or 1)
        if not 0 < start < stop:
            raise ToolError(f":{written} selects no line: numbers start at 1, and a range runs upwards")
        if merged and start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, stop))
        else:
            merged.append(range(start, stop))
    return tuple(merged)


def clipped(workspace: Workspace, text: str, limit: int = MAX_LINE_CHARS) -> str:
    if len(text) > limit:
        text = workspace.redact(text)  # half of a secret would not be recognised later
    return text if len(text) <= limit else f"{text[:limit]}{GAP} (+{len(text) - limit} characters)"


def excerpt(workspace: Workspace, text: Text, numbers: Iterable[int]) -> Iterator[tuple[int, str]]:
    """The lines for rising numbers, less the secrets that only the lines left out would give away."""
    redacted: dict[int, str] = {}
    previous = 0
    for number in numbers:
        if number > previous + 1:
            redacted = _redacted_from(workspace, text, number)
        yield number, redacted.get(number) or text.line(number)
        previous = number


def _redacted_from(workspace: Workspace, text: Text, number: int) -> dict[int, str]:
    """This line, and the rest of the private key that it may be in, as seen from the lines above."""

    def key_lines(numbers: range) -> int:
        lines = map(text.line, numbers[:_LONGEST_KEY_LINES])
        return sum(1 for _ in takewhile(lambda line: _KEY_MATERIAL.search(line[:MAX_LINE_CHARS]), lines))

    def lead_from(first: int) -> list[str]:
        return [text.line(above)[-MAX_LINE_CHARS:] for above in range(max(1, first - _LEAD_LINES), first)]

    top = number - key_lines(range(number - 1, 0, -1))
    opening = "\n".join([*lead_from(top), text.line(top)[:MAX_LINE_CHARS]])
    if re.search(KEY_MARKER, opening):
        first, last = top, min(len(text.lines), number + key_lines(range(number, len(text.lines) + 1)))
    else:
        first = last = number
    lead, numbers = lead_from(first), range(first, last + 1)
    lines = workspace.redact("\n".join([*lead, *map(text.line, numbers), ""])).split("\n")
    return dict(zip(numbers, lines[len(lead) :], strict=False))


def numbered(workspace: Workspace, text: Text, numbers: Iterable[int]) -> Iterator[str]:
    """Rows for rising line numbers, with a mark where some are skipped."""
    previous = None
    for number, line in excerpt(workspace, text, numbers):
        gap = f"{GAP}\n" if previous not in (None, number - 1) else ""
        yield f"{gap}{number}:{clipped(workspace, line)}"
        previous = number


def around(numbers: Iterable[int], context: int, last: int) -> list[int]:
    near = {n for number in numbers for n in range(number - context, number + context + 1)}
    return sorted(number for number in near if 1 <= number <= last)


def page(workspace: Workspace, name: str, text: Text, selector: Selector, limit: int) -> str:
    """As many of the chosen lines as fit, and how to get the rest."""
    total = len(text.lines)
    if selector.ranges[0].start > max(total, 1):
        raise ToolError(f"{name} has only {counted(total, 'line')}")
    if selector.raw:
        rows: Iterable[str] = (line for _, line in excerpt(workspace, text, selector.numbers(total)))
    else:
        rows = numbered(workspace, text, selector.numbers(total))
    shown: list[str] = []
    room = MAX_OUTPUT_CHARS - _ROOM_FOR_NOTES
    for number, row in zip(selector.numbers(total), rows, strict=True):
        room -= len(row) + 1
        if len(shown) == limit or (shown and room < 0):
            shown.append(
                f"{GAP} {total:,} lines in all; continue with {name}:{selector.spelled_from(number)}"
            )
            break
        shown.append(row)
    if not text.is_unicode:
        shown.append("(not UTF-8: each \ufffd stands for a byte, which `edit` leaves as it is)")
    return "\n".join(shown) if total or selector.raw else "(empty)"
