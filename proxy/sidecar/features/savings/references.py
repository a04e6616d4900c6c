"""References to lines that the model can still see: in earlier results, and in its own writes."""

import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

from sidecar.actions import kind_of
from sidecar.conversation import Call, Result
from sidecar.features.savings.lines import Line, size, texts_of
from sidecar.features.savings.rules import FOUND, rules

# What precedes the text of each line. `anchors` are numbers that an edit tool takes as addresses.
Margin = Literal["none", "numbers", "anchors", "signs"]

_NUMBER = re.compile(r"^(\d{1,7})[\t:-]")
_NO_LINE = "\n"
_CANDIDATES = 12  # the most places that are tried for one line, which keeps the search linear


@dataclass(slots=True, eq=False)
class Source:
    key: str  # a result's key or a call's id
    name: str  # what the model knows it as
    is_file: bool = False  # the name and line numbers are enough to find a place in it
    start: int = 0
    stop: int = 0


class _Run(NamedTuple):
    start: int
    stop: int
    place: int  # of its first line in the index
    sign: str = ""  # the + or - before each of its lines, which the source does not have


class Index:
    """Every line in context, found by the three lines that start with it."""

    def __init__(self) -> None:
        self._texts: list[str | None] = []  # None ends a source, or was part of one that has gone
        self._numbers = array("i")  # 0 for a line that has none
        self._sources: list[Source] = []
        self._newest: dict[int, int] = {}
        self._older = array("i")  # for each place, the one before it with the same three lines

    def add(self, source: Source, texts: list[str], margin: Margin) -> None:
        numbers, texts = _without_numbers(texts, margin)
        if margin == "signs":  # a diff also shows the file as it now is
            texts = [*texts, _NO_LINE, *new_side(texts)]
            numbers = [0] * len(texts)
        source.start, source.stop = len(self._texts), len(self._texts) + len(texts)
        self._sources.append(source)
        self._texts += [*texts, None]
        self._numbers.extend([*numbers, 0])
        newest, older = self._newest, [-1] * (len(texts) + 1)
        for at, key in enumerate(_keys(texts)):
            older[at] = newest.get(key, -1)
            newest[key] = source.start + at
        self._older.extend(older)

    def remove(self, source: Source) -> None:
        self._texts[source.start : source.stop] = [None] * (source.stop - source.start)

    def knows_any(self, lines: list[Line], margin: Margin) -> bool:
        """A quick test that is never wrong when it says no."""
        return margin != "none" or not self._newest.keys().isdisjoint(_keys(texts_of(lines)))

    def refer(
        self, lines: list[Line], margin: Margin, whole: Collection[int]
    ) -> tuple[list[Line], Counter[str]]:
        """The lines with references in place of known runs, and the characters taken from each source.

        The lines at the places in `whole` stay.
        """
        numbers, texts = _without_numbers(texts_of(lines), margin)
        runs = list(self._runs(texts, numbers, margin == "anchors", whole))
        if margin == "signs":
            runs += list(self._signed_runs(texts, runs, whole))
        referred: list[Line] = []
        borrowed: Counter[str] = Counter()
        done = 0
        for run in sorted(runs):
            source = self._sources[bisect_right(self._sources, run.place, key=lambda each: each.start) - 1]
            referred += lines[done : run.start]
            referred += self._reference(lines, numbers[run.start], run, source)
            borrowed[source.key] += size(lines[run.start + 1 : run.stop])
            done = run.stop
        return referred + lines[done:], borrowed

    def _runs(
        self, texts: list[str], numbers: list[int], anchored: bool, whole: Collection[int]
    ) -> Iterator[_Run]:
        least, done = rules().references, 0
        known = self._newest
        for start, key in enumerate(_keys(texts)):
            if start < done or key not in known or not texts[start].strip():
                continue
            stop, best = start, -1
            for place in self._places(key):
                if anchored and self._numbers[place] != numbers[start]:
                    continue
                end = self._end_of_match(texts, numbers, start, place, whole)
                if end > stop:
                    stop, best = end, place
            if stop - start >= least.min_lines and sum(map(len, texts[start + 1 : stop])) >= least.min_chars:
                yield _Run(start, stop, best)
                done = stop
            elif stop - start > _CANDIDATES:
                done = stop

    def _signed_runs(self, texts: list[str], found: list[_Run], whole: Collection[int]) -> Iterator[_Run]:
        """Stretches of a diff that all have one sign, and are lines of a file without it."""
        taken = {at for run in found for at in range(run.start, run.stop)}.union(whole)
        for sign, group in groupby(range(len(texts)), key=lambda at: None if at in taken else texts[at][:1]):
            if sign in ("+", "-", " "):
                places = list(group)
                bare = [texts[at][1:] for at in places]
                for run in self._runs(bare, [0] * len(bare), False, ()):
                    yield _Run(places[0] + run.start, places[0] + run.stop, run.place, sign.strip())

    def _places(self, key: int) -> Iterator[int]:
        place, tried = self._newest[key], 0
        while place >= 0 and tried < _CANDIDATES:
            if self._texts[place] is not None:
                tried += 1
                yield place
            place = self._older[place]

    def _end_of_match(
        self, texts: list[str], numbers: list[int], start: int, place: int, whole: Collection[int]
    ) -> int:
        """Numbers must count on by one, so that the first and the last say what they all were."""
        known, first = self._texts, numbers[start]
        end = start
        while (
            end < len(texts)
            and texts[end] == known[place + end - start]
            and numbers[end] == (first and first + end - start)
            and (end == start or end not in whole)
        ):
            end += 1
        return end

    def _reference(self, lines: list[Line], first: int, run: _Run, source: Source) -> list[Line]:
        """Unless the numbers say where, the first line stays, so that the model can find the place."""
        count, theirs = run.stop - run.start - 1, self._numbers[run.place]
        if first and first == theirs and source.is_file:
            return [(lines[run.start][0], f"[lines {first}-{first + count} as in {source.name} above]")]
        what = f"lines {first + 1}-{first + count}" if first else f"{count} more {run.sign}lines"
        where = f", from line {theirs + 1}" if theirs and theirs != first else ""
        return [lines[run.start], (lines[run.start + 1][0], f"[{what} as in {source.name} above{where}]")]


def new_side(patch: list[str]) -> list[str]:
    return [line[1:] if line[:1] in "+ " else line for line in patch if not line.startswith("-")]


def _keys(texts: list[str]) -> Iterator[int]:
    return map(hash, zip(texts, texts[1:], texts[2:], strict=False))


def _without_numbers(texts: list[str], margin: Margin) -> tuple[list[int], list[str]]:
    if margin in ("none", "signs"):
        return [0] * len(texts), texts
    parts = [_NUMBER.split(text, 1) for text in texts]
    return [int(part[1]) if len(part) > 1 else 0 for part in parts], [part[-1] for part in parts]


# What a reference can point at, and what it calls that.

_PATCH_MARKS = ("*** Begin Patch", "\nPUT ")


def strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a call's arguments, with the name that it is under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from strings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, key)
    elif isinstance(value, str):
        yield key, value


def written(call: Call) -> Iterator[tuple[Source, list[str]]]:
    """The lines that the model wrote in a call. What an edit replaced is left out: it is out of date."""
    for key, text in strings(call.args):
        if key.lower().startswith("old") or text.count("\n") < rules().references.min_lines - 1:
            continue
        lines = text.split("\n")
        if any(mark in text for mark in _PATCH_MARKS):
            lines = new_side(lines)
        kind = kind_of(call.name)
        yield Source(call.id, f"your {kind if kind in ('write', 'edit') else 'call'}"), lines


def of_result(result: Result) -> Source:
    facts = result.facts
    if facts["kind"] == "read" and len(facts.get("files", ())) == 1:
        return Source(result.key, facts["files"][0], is_file=True)
    if facts["kind"] in FOUND:
        return Source(result.key, "the search")
    if facts["kind"] in ("read", "diff", "report"):
        return Source(result.key, f"the {facts['kind']}")
    return Source(result.key, f"`{facts['program']}`" if "program" in facts else "the output")
