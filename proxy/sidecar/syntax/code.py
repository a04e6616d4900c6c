"""The calls in a piece of Python or JavaScript, with those arguments that are spelt out.

It reads tokens, not grammar: enough to tell `os.system("x")` from a string that mentions it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sidecar.syntax.line import MAX_CHARS
from sidecar.syntax.tree import Unreadable
from sidecar.syntax.words import MAX_DEPTH, unescape

type Value = str | Source | list[Value] | dict[str, Value] | None  # None: not spelt out

UNKNOWN = "${_}"  # stands for a computed part of a string, and reads as an unknown variable in a shell

_TOKEN = re.compile(
    r"""(?:\#|//)[^\n]*+|/\*.*?(?:\*/|\Z)
    |(?P<prefix>[rfbRFB]{0,2}|String\.raw)(?P<quote>'''|\"\"\"|`)(?P<long>(?:\\.|(?!(?P=quote)).)*+)(?P=quote)?
    |(?P<short_prefix>[rfbRFB]{0,2})(?P<mark>['"])(?P<short>(?:\\.|(?!(?P=mark))[^\n])*+)(?P=mark)?
    |(?P<code>[\w$]++|=>|[=!]=+|\S)""",
    re.VERBOSE | re.DOTALL,
)
_FIELDS = {"`": re.compile(r"(?<!\\)\$\{([^{}]*)\}"), "f": re.compile(r"(?<!\{)\{([^{}]+)\}")}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_PUNCTUATION = (";", ",", "=>", "=", ":")
_NEED_NO_PARENTHESES = ("$", "system", "unlink", "rm_rf")  # in Bun, Perl and Ruby
_HOME = ("homedir", "home")
_OPENS = ("open", "readFileSync", "createReadStream", "read_text", "read_bytes")
_SAME_VALUE = re.compile("expanduser|Path|resolve|abspath|str|dict|dumps|stringify|read|encode|decode")
_MAX_CHOICES = 200


@dataclass(frozen=True, slots=True)
class Source:
    """Stands for the whole text of something."""

    kind: Literal["file", "environment", "network"]
    path: str = ""


@dataclass(frozen=True, slots=True)
class Invocation:
    owner: str  # with `name`, the last two parts of a dotted name
    name: str
    receiver: Value
    arguments: list[Value]
    named: dict[str, Value]  # Python's keyword arguments


@dataclass(frozen=True, slots=True)
class _String:
    text: str
    fields: re.Pattern[str] | None


def invocations(code: str) -> tuple[list[Invocation], list[list[Value]]]:
    """The calls, and the lists that the code holds. Raises Unreadable past the limits of a shell line."""
    if len(code) > MAX_CHARS:
        raise Unreadable(f"it is longer than {MAX_CHARS:,} characters")
    reader = _Reader(list(_tokens(code)))
    reader.items("", 0)
    return reader.calls, reader.lists[:_MAX_CHOICES]


def _tokens(code: str) -> Iterator[str | _String]:
    for found in _TOKEN.finditer(code):
        if found["code"]:
            yield found["code"]
        elif found["quote"] or found["mark"]:
            prefix = (found["prefix"] or found["short_prefix"] or "").lower()
            fields = _FIELDS.get("`" if found["quote"] == "`" else "f" if "f" in prefix else "")
            text = found["long"] or found["short"] or ""
            yield _String(text if "r" in prefix else unescape(text.replace("\\`", "`")), fields)


class _Reader:
    def __init__(self, tokens: list[str | _String]) -> None:
        self.tokens = tokens
        self.at = 0
        self.constants: dict[str, Value] = {}
        self.calls: list[Invocation] = []
        self.lists: list[list[Value]] = []
        self.room = 4 * MAX_CHARS  # for strings built from other strings

    def items(self, closer: str, depth: int) -> tuple[list[Value], dict[str, Value]]:
        """What stands between commas up to the closer: plain values, and those with a name."""
        if depth > 4 * MAX_DEPTH:
            raise Unreadable("it is nested too deeply")
        plain: list[Value] = []
        named: dict[str, Value] = {}
        starts_item = True
        while (token := self._peek()) and not self._skip(closer):
            key = token if isinstance(token, str) else token.text
            if self._skip(",") or self._skip(";"):
                starts_item = True
                continue
            if (sign := self._peek(1)) in ("=", ":") and key.isidentifier():
                self.at += 2
                named[key] = self._sum(depth)
                if sign == "=" and closer != ")":
                    self.constants[key] = named[key]
            elif starts_item:
                plain.append(self._sum(depth))
                if closer == "}":
                    named[key] = plain[-1]  # as in `{cmd}`
            else:
                self._sum(depth)
            starts_item = False
        return plain, named

    def _peek(self, ahead: int = 0) -> str | _String:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else ""

    def _skip(self, token: str) -> bool:
        found = self._peek() == token
        self.at += found
        return found

    def _sum(self, depth: int) -> Value:
        terms = [self._term(depth)]
        while (joint := self._peek()) in ("+", "/"):
            self.at += 1
            terms += ["/" * (joint == "/"), self._term(depth)]
        return terms[0] if len(terms) == 1 else self._joined("", terms)

    def _joined(self, separator: str, terms: list[Value]) -> str:
        texts = [term if isinstance(term, str) else UNKNOWN for term in terms]
        self.room -= sum(map(len, texts)) + len(separator) * len(texts)
        if self.room < 0:
            raise Unreadable("it builds too much text")
        return separator.join(texts)

    def _term(self, depth: int) -> Value:
        token = self._peek()
        self.at += 1
        value = self._atom(token, depth)
        owner, name = "", token if isinstance(token, str) else ""
        while token not in _PUNCTUATION:
            following = self._peek()
            if isinstance(following, _String) and name in _NEED_NO_PARENTHESES:
                return self._call(Invocation(owner, name, None, [self._atom(following, depth)], {}))
            if following not in (".", "("):
                break
            if self._skip("("):
                value = self._call(Invocation(owner, name, value, *self.items(")", depth + 1)))
                continue
            owner, name = name, str(self._peek(1))
            self.at += 2
            if (owner, name) in (("os", "environ"), ("process", "env")) and self._peek() != "[":
                value = Source("environment")
            elif (owner, name) == ("sys", "stdin"):
                value = Source("file", "-")
            elif self._peek() != "(" and name != "text":
                value = None
        return value

    def _atom(self, token: str | _String, depth: int) -> Value:
        if isinstance(token, _String):
            pieces = token.fields.split(token.text) if token.fields else [token.text]
            values = [
                self.constants.get(piece) if index % 2 else piece.replace("\\${", "${")
                for index, piece in enumerate(pieces)
            ]
            return self._joined("", values)
        if token not in _CLOSERS:
            return self.constants.get(token)
        plain, named = self.items(_CLOSERS[token], depth + 1)
        if token == "{":
            return named
        if token == "(" and len(plain) == 1:
            return plain[0]
        self.lists.append(plain)
        return plain

    def _call(self, call: Invocation) -> Value:
        self.calls.append(call)
        name, receiver, arguments = call.name, call.receiver, call.arguments
        subject = receiver if receiver is not None else next(iter(arguments), None)
        if name in _OPENS and isinstance(subject, str):
            return Source("file", subject)
        if name == "urlopen" or (call.owner, name) == ("requests", "get"):
            return Source("network")
        if name == "join" and isinstance(receiver, list):
            return self._joined(
                arguments[0] if arguments and isinstance(arguments[0], str) else ",", receiver
            )
        if name == "join" and receiver is None:
            return self._joined("/", arguments)
        if name == "split":
            return subject if isinstance(subject, str) else None  # as a command, the words are the same
        return subject if _SAME_VALUE.fullmatch(name) else "~" if name in _HOME else None
