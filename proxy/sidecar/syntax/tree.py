"""A shell line, parsed. Every `start` and `end` indexes the line as it was given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sidecar.errors import SidecarError

# "heredoc" is the body of a document that expands variables, and "verbatim" of one that does not.
type Quoting = Literal["bare", "escaped", "single", "double", "ansi", "heredoc", "verbatim"]
# "and" and "or" run their body if what came before succeeded, or failed. The body of an "if" is conditions
# and branches in turn, and then the `else`; a `while` is an "if" too.
type Kind = Literal[
    "sequence", "pipeline", "subshell", "background", "and", "or", "not", "if", "case", "for", "function"
]


class Unreadable(SidecarError):
    """The line is not valid shell, or is past a limit."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str  # without its quotes and escapes
    quoting: Quoting
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Variable:
    text: str  # as written
    name: str  # empty for arithmetic, and for forms whose value is not the variable's own
    quoted: bool
    operator: str = ""  # the `:-` of `${name:-operand}`
    operand: "Word | None" = None


@dataclass(frozen=True, slots=True)
class Substitution:
    text: str  # as written
    kind: Literal["$", "<", ">"]  # `$(…)` or backticks, `<(…)`, `>(…)`
    quoted: bool
    body: "Node"


@dataclass(frozen=True, slots=True)
class Array:
    text: str  # as written
    items: "tuple[Word, ...]"


type Part = Text | Variable | Substitution | Array


@dataclass(frozen=True, slots=True)
class Word:
    text: str  # without its quotes; expansions stay as written
    parts: tuple[Part, ...]
    start: int
    end: int

    @property
    def is_literal(self) -> bool:
        """Whether it has no variable or substitution in it. It may still be a glob."""
        return all(isinstance(part, Text) for part in self.parts)

    def substitutions(self) -> Iterator[Substitution]:
        for part in self.parts:
            if isinstance(part, Substitution):
                yield part
            elif isinstance(part, Variable) and part.operand:
                yield from part.operand.substitutions()
            elif isinstance(part, Array):
                for item in part.items:
                    yield from item.substitutions()


@dataclass(frozen=True, slots=True)
class Redirect:
    operator: str  # < > >> >| <> <& >& &> &>> <<< <<
    target: Word  # of `<<`: the document
    fd: str = ""  # as written before the operator

    @property
    def is_duplicate(self) -> bool:
        """As in `2>&1`."""
        return self.operator in ("<&", ">&") and (self.target.text.isdigit() or self.target.text == "-")

    @property
    def writes_file(self) -> bool:
        is_stream = self.target.text in ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty")
        return ">" in self.operator and not self.is_duplicate and not is_stream


@dataclass(frozen=True, slots=True)
class Simple:
    assignments: tuple[Word, ...]  # NAME=value, before the program
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...]
    is_tested: bool = False  # `&&`, `||`, `if` or `while` looks at its exit status


@dataclass(frozen=True, slots=True)
class Compound:
    kind: Kind
    body: "tuple[Node, ...]"
    name: str = ""  # the variable of a `for`, or the function's
    words: tuple[Word, ...] = ()  # the values of a `for`, or the subject and patterns of a `case`
    redirects: tuple[Redirect, ...] = ()
    arms: tuple[int, ...] = ()  # how many of the patterns each body of a `case` has


type Node = Simple | Compound
