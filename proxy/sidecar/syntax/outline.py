"""A line reduced to its outline, such as `if w w ; then w < w ; fi`, for brush to parse.

brush has no guard on time or recursion, and rejects lone surrogates. It only ever sees an outline:
ASCII, with no quoting, whose nesting has been counted on the way.
"""

import re

from sidecar.syntax import grammar
from sidecar.syntax.tree import Node, Redirect, Unreadable, Word
from sidecar.syntax.words import BLANKS, WordReader

_REDIRECT = re.compile(r"(\d{1,4}|\{\w{1,64}\})?(<<<|<<-?|<[>&]|>[>&|]|[<>](?!\()|&>>?)")
_CONTROL = re.compile(r";;&|;[;&]|&&|\|[|&]|[;&|()\n]")
_END_OF_WORD = r"(?=[\s;&|()<>]|\Z)"
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|[{}]|\[\[)" + _END_OF_WORD
)
_IN = re.compile("in" + _END_OF_WORD)
_ESAC = re.compile("esac" + _END_OF_WORD)
_PIPELINE_PREFIX = re.compile(r"!(?=[\s(])|time(?: +-p)?(?=\(|[ \t]+[^-\s])|coproc(?: +\w+)?(?= +[({])")
_CLOSERS = {"(": ")", "{": "}", "if": "fi", "case": "esac", "while": "done", "until": "done", "for": "done"}
_LEVELS = {"esac": 6}  # each `case` inside another doubles brush's time


class Reader(WordReader):
    def script(self, *, enclosed: bool) -> Node:
        outline = _Outline(self, enclosed)
        outline.read()
        return grammar.build(" ".join(outline.tokens), outline.items)


class _Outline:
    def __init__(self, reader: Reader, enclosed: bool) -> None:
        self.reader = reader
        self.enclosed = enclosed
        self.tokens: list[str] = []
        self.items: list[Word | Redirect] = []  # `w7` in the outline stands for items[7]
        self.closers: list[str] = []
        self.documents: list[tuple[int, Redirect]] = []  # their bodies start on the next line
        self.at_command = True
        self.in_pattern = False
        self.naming = ""  # `for`, `case` or `function`, until its name has been read
        self.may_be_in = False
        self.awaits_body = False  # of a `for`, which braces may enclose in place of `do` and `done`
        self.braced_loops: list[int] = []  # the depth of each such body that is open

    def read(self) -> None:
        reader = self.reader
        while reader.take(BLANKS) and reader.at < len(reader.source):
            reader.budget.count()
            if self.enclosed and not self.closers and reader.skip(")"):
                return
            if self._reserved():
                continue
            if redirect := reader.take(_REDIRECT):
                self._redirect(redirect[1] or "", redirect[2])
            elif control := reader.take(_CONTROL):
                self._control(control[0])
            else:
                self._word(reader.word())
        if self.closers or self.enclosed:
            raise Unreadable(f"a closing {self.closers[-1] if self.closers else ')'} is missing")

    def _reserved(self) -> bool:
        reader = self.reader
        if self.may_be_in and reader.take(_IN):
            self.tokens.append("in")
            self.in_pattern = self.closers[-1:] == ["esac"]
            self.at_command = self.may_be_in = False
            return True
        if self.in_pattern:
            keyword = reader.take(_ESAC)
        elif (self.at_command or self.naming == "for") and (expression := reader.arithmetic()):
            self._test(":", [expression])
            return True
        elif self.at_command and reader.take(_PIPELINE_PREFIX):
            return True
        else:
            keyword = reader.take(_KEYWORD) if self.at_command else None
        if keyword and keyword[0] == "[[":
            self._test("test", reader.words_until("]]"))
        elif keyword:
            self._keyword(self._usual(keyword[0]))
        return keyword is not None

    def _test(self, program: str, words: list[Word]) -> None:
        """`((…))` and `[[…]]` become the plain commands that they are like."""
        is_loop = self.naming == "for"
        self.tokens += [] if is_loop else ["{"]
        self._word(Word(program, (), self.reader.at, self.reader.at))
        self.tokens += ["in"] if is_loop else []
        for word in words:
            self._word(word)
        self.tokens.append(";" if is_loop else "; }")
        if is_loop and self.reader.take(BLANKS):
            self.reader.skip(";")
        self.at_command = True

    def _usual(self, keyword: str) -> str:
        """The keyword that this one stands for."""
        if keyword == "{" and self.awaits_body:
            self.braced_loops.append(len(self.closers))
            return "do"
        if keyword == "}" and self.braced_loops[-1:] == [len(self.closers)]:
            self.braced_loops.pop()
            return "done"
        return "for" if keyword == "select" else keyword

    def _keyword(self, keyword: str) -> None:
        self.awaits_body = keyword == "for"
        self.tokens.append(keyword)
        self.naming = keyword if keyword in ("for", "case", "function") else ""
        self.at_command = not self.naming
        self.in_pattern = self.may_be_in = False
        if closer := _CLOSERS.get(keyword):
            self.closers.append(closer)
            self.reader.budget.descend(_LEVELS.get(closer, 1))
        elif keyword in _CLOSERS.values():
            if self.closers[-1:] != [keyword]:
                raise Unreadable(f"{keyword} closes nothing")
            self.reader.budget.descend(-_LEVELS.get(self.closers.pop(), 1))

    def _control(self, operator: str) -> None:
        self.at_command = True
        if operator == "\n":
            self._read_documents()
        if operator in "()" and not self.in_pattern:
            if operator == "(" and self.tokens[-1:] == ["("]:
                self.tokens.append("\n")  # or brush takes `( (` for arithmetic
            self._keyword(operator)
            return
        self.tokens.append("|" if operator == "|&" else operator)
        if operator in (")", ";;", ";&", ";;&"):
            self.in_pattern = operator != ")"

    def _word(self, word: Word) -> None:
        self.tokens.append(f"w{len(self.items)}")
        self.items.append(word)
        self.may_be_in = self.naming in ("for", "case")
        self.at_command = bool(self.naming)
        self.naming = ""

    def _redirect(self, fd: str, operator: str) -> None:
        self.reader.take(BLANKS)
        redirect = Redirect(operator, self.reader.word(), fd)
        if not redirect.target.parts:
            raise Unreadable(f"nothing follows {operator}")
        if operator in ("<<", "<<-"):
            self.documents.append((len(self.items), redirect))
        self.tokens.append(f"< w{len(self.items)}")
        self.items.append(redirect)
        self.at_command = False

    def _read_documents(self) -> None:
        reader = self.reader
        for index, opening in self.documents:
            tag = opening.target
            start = reader.at
            end = self._skip_document(tag.text, "\t" if opening.operator == "<<-" else "")
            is_quoted = any(getattr(part, "quoting", "bare") != "bare" for part in tag.parts)
            self.items[index] = Redirect("<<", reader.document(start, end, expands=not is_quoted), opening.fd)
        self.documents.clear()

    def _skip_document(self, tag: str, indent: str) -> int:
        """Move past the closing tag, and return where the body ends: as in bash, at worst with the line."""
        reader = self.reader
        while (start := reader.at) < len(reader.source):
            reader.at = reader.source.find("\n", start) + 1 or len(reader.source)
            line = reader.source[start : reader.at].lstrip(indent)
            if line.rstrip("\r\n") == tag:
                return start
            if self.enclosed and line.startswith(tag + ")"):
                reader.at -= len(line) - len(tag)
                return start
        return reader.at
