"""A whole line: its tree, the simple commands in it, and putting a value into it as plain text."""

import bisect
import functools
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from sidecar.syntax.arguments import inline_script, unwrap
from sidecar.syntax.grammar import Reader
from sidecar.syntax.tree import Node, Quoting, Redirect, Simple, Text, Unreadable, Word
from sidecar.syntax.words import Budget

MAX_CHARS = 1_000_000
_MAX_SHELLS = 4


@dataclass(frozen=True, slots=True)
class Command:
    """A simple command, and its place in the line."""

    assignments: tuple[Word, ...] = ()
    words: tuple[Word, ...] = ()  # none in `A=1` or `> file`
    redirects: tuple[Redirect, ...] = ()  # those of the groups and loops around it, then its own
    piped_in: bool = False
    piped_out: bool = False
    captured: bool = False  # inside a substitution
    deferred: bool = False  # in the background, or in the body of a function
    subshells: tuple[int, ...] = field(
        default=(), compare=False, repr=False
    )  # an id for each `( … )` around it

    @property
    def argv(self) -> list[str]:
        """The words as written, less their quotes."""
        return [word.text for word in self.words]

    @property
    def runs(self) -> list[str]:
        """The same, without wrappers such as `env`, and with the program's bare name."""
        return unwrap(self.argv)


@functools.lru_cache(maxsize=16)
def parse(line: str) -> Node:
    """Raises Unreadable."""
    if len(line) > MAX_CHARS:
        raise Unreadable(f"it is longer than {MAX_CHARS:,} characters")
    return Reader(line, Budget()).script(enclosed=False)


def commands(line: str) -> list[Command]:
    """Every simple command, in the order in which they would start. Raises Unreadable."""
    return list(_flatten(parse(line), Command()))


def commands_through_shells(line: str, shells: int = _MAX_SHELLS) -> list[Command]:
    """The same, with each `bash -c SCRIPT` replaced by its commands, whose spans index that script."""
    found = []
    for outer in commands(line):
        script = inline_script(outer.runs) if shells else None
        if script is None:
            found.append(outer)
            continue
        found += [
            replace(
                inner,
                redirects=outer.redirects + inner.redirects,
                piped_in=outer.piped_in or inner.piped_in,
                piped_out=outer.piped_out or inner.piped_out,
                captured=outer.captured or inner.captured,
                deferred=outer.deferred or inner.deferred,
                subshells=(*outer.subshells, id(outer.words), *inner.subshells),
            )
            for inner in commands_through_shells(script, shells - 1)
        ]
    return found


def _flatten(node: Node, around: Command) -> Iterator[Command]:
    assignments = node.assignments if isinstance(node, Simple) else ()
    for word in (*assignments, *node.words, *(redirect.target for redirect in node.redirects)):
        for substitution in word.substitutions():
            yield from _flatten(substitution.body, Command(captured=True, deferred=around.deferred))
    redirects = around.redirects + node.redirects
    if isinstance(node, Simple):
        yield replace(around, assignments=assignments, words=node.words, redirects=redirects)
        return
    around = replace(
        around, redirects=redirects, deferred=around.deferred or node.kind in ("background", "function")
    )
    if node.kind == "subshell":
        around = replace(around, subshells=(*around.subshells, id(node)))
    for index, child in enumerate(node.body):
        if node.kind == "pipeline":
            piped_out = around.piped_out or index < len(node.body) - 1
            yield from _flatten(
                child, replace(around, piped_in=around.piped_in or index > 0, piped_out=piped_out)
            )
        else:
            yield from _flatten(child, around)


def _quote(value: str, quoting: Quoting) -> str:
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
        pieces += [line[done:start], _quote(value, text.quoting)]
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
