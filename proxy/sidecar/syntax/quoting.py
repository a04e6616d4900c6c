"""Putting a value into a line so that the shell reads it as plain text."""

import bisect
import re
import shlex
from collections.abc import Iterable

from sidecar.syntax.line import Command, commands
from sidecar.syntax.tree import Quoting, Text, Unreadable, Word


def quote(value: str, quoting: Quoting) -> str:
    match quoting:
        case "single":
            return value.replace("'", "'\\''")
        case "double":
            return re.sub(r'[$`"\\]', r"\\\g<0>", value)
        case "ansi":
            return re.sub(r"['\\]", r"\\\g<0>", value)
        case "heredoc":
            return re.sub(r"[$`\\]", r"\\\g<0>", value)
        case "verbatim":
            return value
        case _:
            return shlex.quote(value)


def place(line: str, values: Iterable[tuple[int, int, str]]) -> str:
    """The line with each (start, end, value) put in, quoted for where it stands.

    Raises Unreadable where that cannot be done safely: in a comment, a substitution or `${…}`, across
    quotes, or where the value would end a here-document.
    """
    before = commands(line)
    texts = {part.start: part for word in _words(before) for part in word.parts if isinstance(part, Text)}
    starts = sorted(texts)
    pieces, done = [], 0
    for start, end, value in sorted(values):
        text = texts[starts[index - 1]] if (index := bisect.bisect(starts, start)) else None
        if text is None or end > text.end or "\0" in value:
            raise Unreadable("a value can only be put in an ordinary word or a here-document")
        pieces += [line[done:start], quote(value, text.quoting)]
        done = end
    placed = "".join(pieces) + line[done:]
    if _shape(commands(placed), placed) != _shape(before, line):
        raise Unreadable("the value would change what the line runs")
    return placed


def _words(found: list[Command]) -> list[Word]:
    return [
        word
        for command in found
        if not command.captured
        for word in (*command.assignments, *command.words, *(each.target for each in command.redirects))
    ]


def _shape(found: list[Command], line: str) -> list[str]:
    """What lies between the words, which a value that is only text cannot change."""
    spans = sorted({(word.start, word.end) for word in _words(found)})
    edges = [0, *(edge for span in spans for edge in span), len(line)]
    return [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
