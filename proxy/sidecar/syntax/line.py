"""A whole line: its tree, and the flat list of the simple commands in it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sidecar.syntax.arguments import inline_script, unwrap
from sidecar.syntax.outline import Reader
from sidecar.syntax.tree import Node, Redirect, Simple, Unreadable, Word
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
            )
            for inner in commands_through_shells(script, shells - 1)
        ]
    return found


def _flatten(node: Node, place: Command) -> Iterator[Command]:
    assignments = node.assignments if isinstance(node, Simple) else ()
    for word in (*assignments, *node.words, *(redirect.target for redirect in node.redirects)):
        for substitution in word.substitutions():
            yield from _flatten(substitution.body, Command(captured=True, deferred=place.deferred))
    redirects = place.redirects + node.redirects
    if isinstance(node, Simple):
        yield replace(place, assignments=assignments, words=node.words, redirects=redirects)
        return
    place = replace(
        place, redirects=redirects, deferred=place.deferred or node.kind in ("background", "function")
    )
    for index, child in enumerate(node.body):
        if node.kind == "pipeline":
            piped_out = place.piped_out or index < len(node.body) - 1
            yield from _flatten(
                child, replace(place, piped_in=place.piped_in or index > 0, piped_out=piped_out)
            )
        else:
            yield from _flatten(child, place)
