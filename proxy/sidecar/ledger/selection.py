"""Parts of an archived original: by lines, by pattern, or both."""

import re

from sidecar import jsonio
from sidecar.errors import SidecarError
from sidecar.ledger import archive
from sidecar.ledger.store import Ledger

MAX_PATTERN_CHARS = 1_000
MAX_RANGES = 100
_RANGE = re.compile(r"(\d{1,9})?(?:(-|:|\.\.|–)(\d{1,9})?)?")

type Numbered = list[tuple[int, str]]  # lines, each with its line end, counted from 1


def select(ledger: Ledger, archive_id: str, lines: str | None = None, grep: str | None = None) -> Numbered:
    """The lines of an archived text that are in the ranges and match the pattern."""
    return part_of(archive.get(ledger, archive_id.strip()), archive_id, lines, grep)


def part_of(text: str | None, archive_id: str, lines: str | None, grep: str | None) -> Numbered:
    if text is None:
        raise SidecarError(f"nothing is archived as {archive_id[:40]!r}: the id is wrong, or it was pruned")
    found = list(enumerate(re.findall(r"[^\n]*\n|[^\n]+", text), 1))
    if lines:
        found = _in_ranges(found, lines)
    return _matching(found, grep) if grep else found


def _in_ranges(found: Numbered, ranges: str) -> Numbered:
    spans = []
    for part in "".join(ranges.split()).strip("[]").split(",", MAX_RANGES):
        match = _RANGE.fullmatch(part)
        if not match or not (match[1] or match[3]):
            raise SidecarError(f"lines must look like 5-40, 7, 90- or 1-9,20-29, not {ranges[:40]!r}")
        first = max(1, int(match[1] or 1))
        last = int(match[3] or max(first, len(found))) if match[2] else first
        if last < first:
            raise SidecarError(f"the range {part} ends before it starts")
        spans.append((first, last))
    chosen: Numbered = []
    for first, last in sorted(spans):
        chosen += found[max(first - 1, chosen[-1][0] if chosen else 0) : last]
    if not chosen:
        raise SidecarError(f"there are only {len(found)} lines")
    return chosen


def _matching(found: Numbered, pattern: str) -> Numbered:
    """RE2 takes linear time whatever the pattern. What is no pattern, such as `f(`, is sought as it is."""
    import re2

    if len(pattern) > MAX_PATTERN_CHARS:
        raise SidecarError(f"a pattern may have at most {MAX_PATTERN_CHARS} characters")
    options = re2.Options()
    options.log_errors = False
    try:
        search = re2.compile(jsonio.utf8(pattern), options).search
    except re2.error:
        literal = [line for line in found if pattern in line[1]]
        if not literal:
            raise SidecarError(
                f"{pattern!r} is not in the text, nor is it a pattern that RE2 takes (no look-around or \\1)"
            ) from None
        return literal
    return [line for line in found if search(jsonio.utf8(line[1].rstrip("\r\n")))]
