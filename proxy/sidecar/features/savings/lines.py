"""Output as lines that remember where they were, so that a gap can say what to recall."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from sidecar import jsonio
from sidecar.features.savings.rules import Hinted, pattern, rules

MAX_LINES = 200_000
_MESSAGE_CHARS = 300  # a longer line is more likely data that mentions an error
_WORD = re.compile(r"\b[^\W\d]+\b")  # one with no digit in it

type Line = tuple[int, str]  # its row in the original, from 1, and the text that is sent for it


def is_too_long(text: str) -> bool:
    return text.count("\n") >= MAX_LINES


def split(text: str, first_row: int = 1) -> list[Line]:
    """Of a text that is too long to look through, only the start and the end."""
    if not is_too_long(text):
        return list(enumerate(text.split("\n"), first_row))
    half = MAX_LINES // 2
    start, end = text.split("\n", half)[:half], text.rsplit("\n", half)[1:]
    gap_row, end_row = first_row + half, first_row + text.count("\n") + 1 - half
    gap = (gap_row, f"[… output lines {gap_row}-{end_row - 1}]")
    return [*enumerate(start, first_row), gap, *enumerate(end, end_row)]


def texts_of(lines: list[Line]) -> list[str]:
    return [text for _, text in lines]


def join(lines: list[Line]) -> str:
    return "\n".join(texts_of(lines))


def size(lines: list[Line]) -> int:
    return len(lines) + sum(map(len, texts_of(lines)))


def byte_size(lines: list[Line]) -> int:
    return len(jsonio.utf8(join(lines)))


def varied(lines: list[Line], wanted: Hinted) -> list[int]:
    """The places of matching lines: one of each wording first, so that a rare one outlasts a flood."""
    places = list(_unseen_matches(lines, _hinted(lines, wanted), wanted, set()))
    wordings = {tuple(_WORD.findall(lines[at][1], 0, _MESSAGE_CHARS)): at for at in reversed(places)}
    return list(dict.fromkeys([*sorted(wordings.values()), *places]))


def key_errors(lines: list[Line]) -> list[int]:
    """The places of the first few different error lines and of the last few."""
    error, count = rules().key_error, rules().key_errors
    places = [at for at in _hinted(lines, error) if len(lines[at][1]) <= _MESSAGE_CHARS]
    seen: set[str] = set()
    ends = (places, reversed(places))
    return [at for order in ends for at in islice(_unseen_matches(lines, order, error, seen), count)]


def _hinted(lines: list[Line], wanted: Hinted) -> list[int]:
    """Searches the text as a whole: most lines hold no hint, and so cost no step of Python."""
    text = join(lines).lower() + "\n"
    places = set()
    for hint in wanted.hints:
        at = start = 0
        while (hit := text.find(hint, start)) >= 0:
            at += text.count("\n", start, hit)
            places.add(at)
            start = text.index("\n", hit)
    return sorted(places)


def _unseen_matches(
    lines: list[Line], places: Iterable[int], wanted: Hinted, seen: set[str]
) -> Iterator[int]:
    matches = pattern(wanted.pattern).search
    for at in places:
        text = lines[at][1]
        if text not in seen and matches(text):
            seen.add(text)
            yield at
