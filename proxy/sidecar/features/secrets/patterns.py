"""Our own rules: tokens by their prefix, and values by their place or name."""

import functools
import re
from collections.abc import Container, Iterator

from sidecar.features.secrets import values
from sidecar.features.secrets.rules import GENERIC, Found, any_of, compiled, rules, value_span

# A bare value ends where a query string or a connection string goes on to its next name.
_VALUE = re.compile(
    rb""""((?:[^"\\\n]++|\\.)++)"|'([^'\n]++)'|`([^`\s]++)`"""
    rb"""|(?P<bare>(?:[^\s"'`\\&;,]++|[&;,](?![\w ]{1,32}=))++)"""
)
_TRAILING_MARKS = b";:,.)}]"
_MAX_NAME = 48
_NOT_IN_A_NAME = re.compile(rb"[^\w.-]")
_LINE_END = re.compile(rb"(?:\\{1,2}[rn]){1,2}$")
_PROSE = re.compile(rb"_?(?:(?:[a-z]{1,14}\d{0,3}|\d{1,2}[a-z]?)[_:-]){2,}[a-z]{1,14}\d?")
_CODE = re.compile(
    rb"[&*!@:]?[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[A-Za-z_$#][\w$]*)*(?:[(\[<{].*|[?!:]?)|[()\[{<].*|/.*[\\^$].*"
)


def tokens(text: bytes) -> Iterator[Found]:
    for match in compiled(_any_token()).finditer(text):
        kind = kind_of(match[0])
        start, end = value_span(compiled(rules().tokens[kind]).match(text, match.start(), match.end()))
        value = text[start:end]
        if not values.is_example(value) and not _is_prose(value):
            yield Found(start, end, kind, value)


def kind_of(value: bytes) -> str:
    if not compiled(_any_token()).match(value):
        return GENERIC
    return next(kind for kind, pattern in rules().tokens.items() if compiled(pattern).match(value))


@functools.cache
def _any_token() -> str:
    without_groups = (re.sub(r"(?<!\\)\((?!\?)", "(?:", pattern) for pattern in rules().tokens.values())
    return rf"\b(?:{any_of(without_groups)})"


def _is_prose(value: bytes) -> bool:
    """Such as sk-fading-circle-label, or cache_write_5m_price."""
    return _PROSE.fullmatch(value) is not None


def places(text: bytes) -> Iterator[Found]:
    for match in compiled(any_of(rules().places.values())).finditer(text):
        start, end = value_span(match)
        value = text[start:end]
        is_password = text[start - 1 : start] == b":" or values.is_contrived(value)
        if (is_password or values.is_random(value)) and not values.is_stand_in(value):
            yield Found(start, end, kind_of(value), value)


@functools.cache
def _assignment() -> str:
    names = rules().names
    name = rf"(?i:{names.password}|{names.key})(?:_[A-Z\d_]{{1,16}}|\d)?"
    sign = r"""["'\]]{0,2}[ \t]*(?:: ?(?:str|string|String) ?=|:=|=>|[:=])[ \t]*"""
    # A flag, a pair of arguments, a sentence, Kubernetes' `name` and `value`, and a Dockerfile's ENV.
    loose_sign = r"""["'], ?| is:? |["']?,?\s+"?value"?: ?"""
    loose_name = r"(?:--[a-z-]{0,20}|ENV \w{0,30})(?i:password|secret|token|api[_-]key)"
    return rf"({name}){sign}|({name})(?:{loose_sign})|({loose_name}) "


def assignments(text: bytes, plain_passwords: Container[bytes] = ()) -> Iterator[Found]:
    position = 0
    while match := compiled(_assignment()).search(text, position):
        position, name_end = match.end(), match.end(match.lastindex)
        role = values.role_of(_name_before(text, name_end))
        is_argument = match[0].rstrip().endswith(b",")  # and so is code, unless it is quoted
        if not role or (is_argument and text[position : position + 1] not in b"'\""):
            continue
        if not (given := _VALUE.match(text, position)):
            continue
        role = role if match.lastindex == 1 else "perhaps"
        start, is_bare = given.start(given.lastindex or 0), given.lastgroup == "bare"
        is_setting = text[name_end:position] == b"=" and text[max(0, name_end - 3) : name_end].isupper()
        value = given[given.lastindex or 0]
        value = (
            value.rstrip(b";," if is_setting else _TRAILING_MARKS) if is_bare else _LINE_END.sub(b"", value)
        )
        if value in plain_passwords or (len(value) >= 4 and _is_credential(role, value, is_bare, is_setting)):
            yield Found(start, start + len(value), kind_of(value), value)
            position = given.end()
        elif is_bare:  # its end may be the next name, as in `auth=Basic(password="…")`
            position = max(position, given.end() - _MAX_NAME)


def _name_before(text: bytes, end: int) -> bytes:
    return _NOT_IN_A_NAME.split(text[max(0, end - _MAX_NAME) : end].replace(b" key", b"_key"))[-1]


def _is_credential(role: values.Role, value: bytes, is_bare: bool, is_setting: bool) -> bool:
    """Less is asked of the value in `NAME=value`, which is seldom code, than in `name = value`."""
    if is_bare and _is_code(value) and not (is_setting and b"_" not in value and b"(" not in value):
        return False
    if values.is_location(value) or values.is_stand_in(value):
        return False
    if role == "perhaps":
        return values.is_strong(value) and not _is_prose(value)
    if is_setting and role == "password":
        return values.is_distinctive(value) or values.is_short_password(value)
    if b" " in value or (not is_setting and _is_prose(value)):
        return False
    has_number = len(value) >= 16 and sum(map(value.count, b"0123456789")) >= 4
    may_be_chosen = role == "password" or has_number or (is_setting and len(value) >= 12)
    return values.is_random(value) or (may_be_chosen and values.is_contrived(value))


def _is_code(value: bytes) -> bool:
    is_one_word = value.replace(b"_", b"").isalnum()
    if (
        is_one_word and values.role_of(value) and value.endswith((b"Key", b"Token"))
    ):  # a type, such as Ed25519PrivateKey
        return True
    is_generated = len(value) >= 20 and values.is_random(value)
    return _CODE.fullmatch(value) is not None and not (
        is_one_word and (values.is_contrived(value) or is_generated)
    )
