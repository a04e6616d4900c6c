"""Output as lines that remember where they were, so that a gap can say what to recall."""

from collections.abc import Iterable, Iterator
from itertools import islice

from sidecar.features.shrink.rules import pattern, rules

MAX_LINES = 200_000
_MESSAGE_CHARS = 300  # a longer line is more likely data that mentions an error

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


def join(lines: Iterable[Line]) -> str:
    return "\n".join([text for _, text in lines])


def size(lines: list[Line]) -> int:
    return len(lines) + sum([len(text) for _, text in lines])


def errors(lines: list[Line], order: Iterable[int], error: str) -> Iterator[int]:
    """The places of error lines. One that repeats an earlier one is left out."""
    may_be, is_error, seen = pattern(rules().error_hint).search, pattern(error).search, set()
    for at in order:
        text = lines[at][1]
        if may_be(text.lower()) and text not in seen and is_error(text):
            seen.add(text)
            yield at


def key_errors(lines: list[Line]) -> list[int]:
    """The places of the first few error lines and of the last few."""
    count, error = rules().key_errors, rules().key_error
    places = [at for at, (_, text) in enumerate(lines) if len(text) <= _MESSAGE_CHARS]
    first = list(islice(errors(lines, places, error), count))
    if len(first) < count:
        return first
    seen = {lines[at][1] for at in first}
    last = (at for at in errors(lines, reversed(places), error) if lines[at][1] not in seen)
    return first + list(islice(last, count))
