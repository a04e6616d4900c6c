"""Reading one word: its quotes, variables and substitutions, in one pass.

brush's own word parser backtracks: it needs 6 s for `${a[` nested six times.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self

from sidecar.syntax.tree import Array, Node, Part, Quoting, Substitution, Text, Unreadable, Variable, Word

MAX_DEPTH = 32
MAX_WORDS = 20_000
_PIECES_PER_WORD = 3  # what a plain word counts for
_MAX_ARITHMETIC = 2000

BLANKS = re.compile(r"(?:[ \t\r]++|\\\n)*+(?:#[^\n]*)?")
_PLAIN = re.compile(r"""[^ \t\r\n;&|()<>'"`$\\]+""")
_QUOTED = {
    "double": (re.compile(r'(?:[^"`$\\]++|\\.)++', re.DOTALL), re.compile(r'\\(?:([$`"\\])|\n)')),
    "heredoc": (re.compile(r"(?:[^`$\\]++|\\.?)++", re.DOTALL), re.compile(r"\\(?:([$`\\])|\n)")),
}
_ANSI = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.DOTALL)
_NAME = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*|[\d@*#?$!-])")
_BRACED = re.compile(r"\$\{(?:(\w+|[@*])(?:\[[@*0]\])?(:?[-=?+]|##?|%%?|(?=\})))?")
_GLOB_GROUP = re.compile(
    r"""(?<=[?*+@!])\((?:[^()`$\n]|\$(?!\()|\([^()`$\n]*+\))*+\)  # bash's @(a|b)
    |(?<=[^\s=;&|()])\([^\s()`$'"\\;&<>]++\)                    # zsh's *.(a|b) and *.py(N)""",
    re.VERBOSE,
)
_OPERATOR = re.compile(r"[(|]#|.", re.DOTALL)  # in a regular expression, `(#` starts no comment
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(0?[0-7]{1,3})|([bfntr\\'\"]))")
_OPERAND = {False: re.compile(r"""[^}'"`$\\]+"""), True: re.compile(r'[^}"`$\\]+')}  # by whether it is quoted
_PARENTHESIS = re.compile(r"[()]")


def unescape(text: str) -> str:
    """Backslash escapes, as `$'…'` and printf read them."""

    def character(found: re.Match[str]) -> str:
        if found[4]:
            return {"b": "\b", "f": "\f", "n": "\n", "t": "\t", "r": "\r"}.get(found[4], found[4])
        return chr(int(found[3], 8) if found[3] else int(found[1] or found[2], 16))

    # JSON and JavaScript spell an emoji as two escapes, which UTF-16 joins.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


@dataclass(slots=True)
class Budget:
    """What one line has used, over all its substitutions."""

    depth: int = 0
    pieces: int = 0

    def count(self) -> None:
        self.pieces += 1
        if self.pieces > MAX_WORDS * _PIECES_PER_WORD:
            raise Unreadable(f"it has more than about {MAX_WORDS:,} words")

    def descend(self, levels: int) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise Unreadable("it is nested too deeply")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.descend(1)
        yield
        self.descend(-1)


class WordReader:
    def __init__(self, source: str, budget: Budget, offset: int = 0) -> None:
        self.source = source
        self.budget = budget
        self.offset = offset  # of `source` in the whole line
        self.at = 0

    def script(self, *, enclosed: bool) -> Node:
        """The commands from here to the end or, if enclosed, past the closing parenthesis."""
        raise NotImplementedError

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.source, self.at)
        if found:
            self.at = found.end()
        return found

    def skip(self, text: str) -> bool:
        found = self.source.startswith(text, self.at)
        if found:
            self.at += len(text)
        return found

    def word(self) -> Word:
        """Empty of parts where an operator or the end comes next."""
        start = self.at
        parts: list[Part] = []
        while (more := self._bare_parts()) is not None:
            parts += more
        return self._word(parts, start)

    def words_until(self, closer: str) -> list[Word]:
        """The words of an array or of `[[ … ]]`, where operators mean nothing."""
        words = []
        while self.take(BLANKS) and not self.skip(closer):
            self._expect_more(closer)
            word = self.word()
            if word.parts:
                words.append(word)
            else:
                self.take(_OPERATOR)
        return words

    def document(self, start: int, end: int, *, expands: bool) -> Word:
        body = self._reader(self.source[start:end], start)
        if expands:
            return body._word(body._quoted("heredoc"), 0)
        body.at = end - start
        return body._word([body._text(body.source, "verbatim", 0)], 0)

    def arithmetic(self) -> Word | None:
        """`((…))`, unless that turns out to open two subshells."""
        if not self.source.startswith("((", self.at):
            return None
        start, depth = self.at, 0
        for found in _PARENTHESIS.finditer(self.source, start + 1, start + _MAX_ARITHMETIC):
            self.budget.count()
            depth += 1 if found[0] == "(" else -1
            if depth == 0:
                if not self.source.startswith(")", found.end()):
                    break
                self.at = found.end() + 1
                with self.budget.nested():
                    return self.document(start, self.at, expands=True)
        return None

    def _reader(self, source: str, start: int) -> Self:
        return type(self)(source, self.budget, self.offset + start)

    def _word(self, parts: list[Part], start: int) -> Word:
        text = "".join([part.text for part in parts])
        return Word(text, tuple(parts), self.offset + start, self.offset + self.at)

    def _text(self, text: str, quoting: Quoting, start: int) -> Text:
        return Text(text, quoting, self.offset + start, self.offset + self.at)

    def _expect_more(self, closer: str) -> None:
        if self.at >= len(self.source):
            raise Unreadable(f"a closing {closer} is missing")

    def _bare_parts(self) -> list[Part] | None:
        self.budget.count()
        start = self.at
        if plain := self.take(_PLAIN):
            return [self._text(plain[0], "bare", start)]
        following = self.source[start : start + 2]
        if following in ("<(", ">("):
            return [self._substitution("<" if following == "<(" else ">", quoted=False)]
        if following.startswith("("):
            return self._parenthesised()
        if following.startswith("\\"):
            self.at += len(following)
            return [] if following == "\\\n" else [self._text(following[-1], "escaped", start)]
        if not following.startswith(("'", '"', "$", "`")):
            return None
        if self.skip("'"):
            self.at = self.source.find("'", self.at) + 1
            if not self.at:
                raise Unreadable("a closing ' is missing")
            return [self._text(self.source[start + 1 : self.at - 1], "single", start)]
        if self.skip('"') or self.skip('$"'):
            return self._quoted("double") or [self._text("", "double", start)]
        if ansi := self.take(_ANSI):
            return [self._text(unescape(ansi[1]), "ansi", start)]
        return [self._expansion("bare")]

    def _parenthesised(self) -> list[Part] | None:
        start = self.at
        if glob := self.take(_GLOB_GROUP):
            return [self._text(glob[0], "bare", start)]
        if not self.source.endswith("=", 0, start):
            return None
        self.at += 1
        with self.budget.nested():
            items = self.words_until(")")
        return [Array(self.source[start : self.at], tuple(items))]

    def _quoted(self, quoting: Literal["double", "heredoc"]) -> list[Part]:
        plain, escape = _QUOTED[quoting]
        parts: list[Part] = []
        while not (self.skip('"') if quoting == "double" else self.at == len(self.source)):
            self._expect_more('"')
            self.budget.count()
            start = self.at
            if found := self.take(plain):
                parts.append(self._text(escape.sub(r"\1", found[0]), quoting, start))
            else:
                parts.append(self._expansion(quoting))
        return parts

    def _expansion(self, quoting: Quoting) -> Part:
        start, quoted = self.at, quoting != "bare"
        if name := self.take(_NAME):
            return Variable(name[0], name[1], quoted)
        if braced := self.take(_BRACED):
            operand = self._operand(quoted and (braced[2] or "/")[-1] in "-=?+")
            return Variable(self.source[start : self.at], braced[1] or "", quoted, braced[2] or "", operand)
        if backticks := self.take(_BACKTICKS):
            inner = self._reader(re.sub(r"\\([$`\\])", r"\1", backticks[1]), start + 1)
            with self.budget.nested():
                return Substitution(backticks[0], "$", quoted, inner.script(enclosed=False))
        if self.source[start] == "`":
            raise Unreadable("a closing ` is missing")
        self.at += 1
        if expression := self.arithmetic():
            return Variable(self.source[start : self.at], "", quoted, "", expression)
        if self.source.startswith("$(", start):
            self.at = start
            return self._substitution("$", quoted=quoted)
        return self._text(self.source[start], quoting, start)

    def _substitution(self, kind: Literal["$", "<", ">"], *, quoted: bool) -> Substitution:
        start = self.at
        self.at += 2
        with self.budget.nested():
            body = self.script(enclosed=True)
        return Substitution(self.source[start : self.at], kind, quoted, body)

    def _operand(self, quoted: bool) -> Word:
        """The rest of `${…}`. Double quotes around it reach a default value, but not a pattern."""
        start = self.at
        parts: list[Part] = []
        with self.budget.nested():
            while not self.skip("}"):
                self._expect_more("}")
                self.budget.count()
                here = self.at
                if plain := self.take(_OPERAND[quoted]):
                    parts.append(self._text(plain[0], "double" if quoted else "bare", here))
                else:
                    parts += self._bare_parts() or []
        return self._word(parts, start)
