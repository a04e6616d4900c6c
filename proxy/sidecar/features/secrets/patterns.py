"""Secrets that are known by their shape, or by the place where they stand."""

import functools
import re
from collections.abc import Iterator

from sidecar.features.secrets import values
from sidecar.features.secrets.rules import GENERIC, Found, any_of, compiled, rules, value_span

KUBERNETES_SECRET = r"""kind"?: ?["']?Secret(?:List)?\b"""
_DOCUMENT = re.compile(rb"(?ms).+?(?:^---|\Z)")
_DATA = re.compile(rb"""(?:\bd|stringD)ata"?: ?\{?\r?\n""")
# A line of a mapping, after any line number. Its key's column tells when the mapping has ended.
_ENTRY = re.compile(rb"""(?:[ \t]*+\d\S*+)?[ \t+-]*+("?)[\w.-]++\1: ?["']?([^\s"']*+)[^\n]*+\n?""")


def tokens(text: bytes) -> Iterator[Found]:
    for match in compiled(_any_token()).finditer(text):
        kind = kind_of(match[0])
        start, end = value_span(compiled(rules().tokens[kind]).match(text, match.start(), match.end()))
        value = text[start:end]
        if not values.is_example(value) and not values.is_prose(value):
            yield Found(start, end, kind, value)


def kind_of(value: bytes) -> str:
    if not compiled(_any_token()).match(value):
        return GENERIC
    return next(kind for kind, pattern in rules().tokens.items() if compiled(pattern).match(value))


@functools.cache
def _any_token() -> str:
    without_groups = (re.sub(r"(?<!\\)\((?!\?)", "(?:", pattern) for pattern in rules().tokens.values())
    return rf"\b(?:{any_of(without_groups)})"


def at_place(pattern: str, text: bytes) -> Iterator[Found]:
    for match in compiled(pattern).finditer(text):
        start, end = value_span(match)
        value = text[start:end]
        is_password = text[start - 1 : start] == b":" or values.is_contrived(value)
        if (is_password or values.is_random(value)) and not values.is_stand_in(value):
            yield Found(start, end, kind_of(value), value)


def kubernetes_data(text: bytes) -> Iterator[Found]:
    """Every value in a Secret's data is one, whatever its name."""
    for document in _DOCUMENT.finditer(text):
        is_secret = compiled(KUBERNETES_SECRET).search(document[0])
        position = 0
        while is_secret and (data := _DATA.search(text, max(position, document.start()), document.end())):
            position, depth = data.end(), data.start() - text.rfind(b"\n", 0, data.start())
            while (entry := _ENTRY.match(text, position)) and entry.end(1) - position >= depth:
                position, value = entry.end(), entry[2]
                if (values.is_random(value) or values.is_strong(value)) and not values.is_no_secret(value):
                    yield Found(*entry.span(2), kind_of(value), value)
