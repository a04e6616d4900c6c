"""Secrets that are known by the name beside them: assigned to it, or only mentioned after it."""

import functools
import re
from collections.abc import Container, Iterator

from sidecar.features.secrets import values
from sidecar.features.secrets.patterns import kind_of
from sidecar.features.secrets.rules import Found, compiled, rules

MIN_MENTIONED_KEY = 16
_SIGN = r"""["'\]]{0,2}[ \t]*(?:: ?(?:str|string|String) ?=|:=|=>|[:=])[ \t]*"""
_ASSIGNED = re.compile(f"{_SIGN}[\"'`]?".encode())
# A bare value ends where a query string or a connection string goes on to its next name.
_VALUE = re.compile(
    rb""""((?:[^"\\\n]++|\\.)++)"|'([^'\n]++)'|`([^`\s]++)`"""
    rb"""|(?P<bare>(?:[^\s"'`\\&;,\0]++|[&;,](?![\w ]{1,32}=))++)"""
)
_TRAILING_MARKS = b";:,.)}]"
_MAX_NAME = 48
_NOT_IN_A_NAME = re.compile(rb"[^\w.-]")
_LINE_END = re.compile(rb"(?:\\{1,2}[rn]){1,2}$")
_CODE = re.compile(
    rb"[&*!@:]?[A-Za-z_$][\w$]*(?:(?:[?!]?\.|::|->)[A-Za-z_$#][\w$]*)*(?:[(\[<{].*|[?!:]?)"
    rb"|[()\[{<].*|/.*[\\^$].*"
)
_OPERATORS = re.compile(rb"^(?:\+\+|--)[A-Za-z]+$|&&\(|\|\|\(|\)=>|\]\(|\)\{")
# Such as Ed25519PrivateKey and Uint8Array.
_TYPE = re.compile(rb"\w*[a-z\d](?:Key|Token)|[A-Z][A-Za-z]*(?:\d|16|32|64|256|509|512)(?:[A-Z][a-z]{2,})+")
_PASSPHRASE = re.compile(rb"[\w.-]*(?i:password|passphrase)=(?!.*pass)[a-z]{3,12}(?:-[a-z]{3,12}){3,}")
_LOOKALIKE = re.compile(rb"(?:\bPASS: |\d{12}:secret:)\Z")  # a test that passed, and part of an ARN
_COMMAND_WORD = re.compile(rb"(?:--|(?:ENV|set|setx|setenv|-g?x) )[\w-]*$")


@functools.cache
def _name() -> str:
    return rf"(?i:{rules().names.password}|{rules().names.key})(?:_[A-Z\d_]{{1,16}}|\d)?"


@functools.cache
def any_assignment() -> str:
    return rf"({_name()}){_SIGN}"


def assignments(text: bytes, plain_passwords: Container[bytes] = ()) -> Iterator[Found]:
    position = 0
    while match := compiled(any_assignment()).search(text, position):
        name_end, position = match.end(1), match.end()
        name, sign = _name_before(text, name_end), text[name_end:position]
        is_lookalike = _LOOKALIKE.search(text, max(0, position - _MAX_NAME), position)
        role = None if is_lookalike else values.role_of(name)
        if not role or not (given := _VALUE.match(text, position)):
            continue
        is_setting = sign == b"=" and name[-3:].isupper()
        start, value = _value_of(given, b";," if is_setting else _TRAILING_MARKS)
        is_bare = given.lastgroup == "bare"
        is_statement = b" " in sign and text.startswith((b";", b",", b")"), start + len(value))
        is_code = is_bare and _is_code(value, is_setting=is_setting, is_statement=is_statement)
        is_chosen = value in plain_passwords or _PASSPHRASE.fullmatch(b"%s=%s" % (name, value))
        if is_chosen or (not is_code and _is_credential(role, value, is_setting=is_setting)):
            yield Found(start, start + len(value), kind_of(value), value)
            position = given.end()
        elif is_bare:  # its end may be the next name, as in `auth=Basic(password="…")`
            position = max(position, given.end() - _MAX_NAME)


@functools.cache
def any_mention() -> str:
    """Between the two: marks, a linking word, or a line break that a format calls for."""
    marks = r"""["'`*|?(\]:=, \t]"""
    link = rf"(?i:{'|'.join(rules().names.links)}){marks}+"
    next_line = r"""(?:["',{ \r]*\n[ \t\d]*"?(?:value|default)"? *[:=]|: ?[>|]-?\r?\n)[ \t"']*"""
    word = r"""[^\s"'`]"""
    return rf"({_name()})(?:{marks}+(?:{link})?|{next_line})({word}*(?:\d|[a-z][A-Z]){word}*)"


def mentions(text: bytes) -> Iterator[Found]:
    """In prose, a table, XML, a call's arguments or a command line, where more is asked of the value."""
    position = 0
    while match := compiled(any_mention()).search(text, position):
        name_end, start = match.end(1), match.start(2)
        position = max(start, match.end() - _MAX_NAME)
        between, role = text[name_end:start], values.role_of(_name_before(text, name_end))
        is_quoted = between.endswith((b'"', b"'", b"`"))
        if not role or _ASSIGNED.fullmatch(between) or not (given := _VALUE.match(text, start - is_quoted)):
            continue
        start, value = _value_of(given, _TRAILING_MARKS + b"*|")
        if not is_quoted and (_is_code(value) or between.strip().endswith((b",", b"(", b"|"))):
            continue
        is_stated = role == "password" and (is_quoted or between.endswith((b"  ", b"\t", b" is ")))
        is_argument = _COMMAND_WORD.search(text, max(0, name_end - _MAX_NAME), name_end) is not None
        if _is_mentioned_credential(role, value, is_given=is_stated or is_argument):
            yield Found(start, start + len(value), kind_of(value), value)


def _is_mentioned_credential(role: values.Role, value: bytes, *, is_given: bool) -> bool:
    """A chosen password passes for one only with a number in it, which few names in code have."""
    if is_given and re.search(rb"\d\d", value) and b"_" not in value:
        return _is_credential(role, value)
    is_generated = len(value) >= MIN_MENTIONED_KEY and values.is_generated(value)
    return (role == "password" or is_generated) and _is_credential("perhaps", value)


def _name_before(text: bytes, end: int) -> bytes:
    return _NOT_IN_A_NAME.split(text[max(0, end - _MAX_NAME) : end].replace(b" key", b"_key"))[-1]


def _value_of(given: re.Match[bytes], trailing: bytes) -> tuple[int, bytes]:
    group = given.lastindex or 0
    is_bare = given.lastgroup == "bare"
    return given.start(group), given[group].rstrip(trailing) if is_bare else _LINE_END.sub(b"", given[group])


def _is_credential(role: values.Role, value: bytes, *, is_setting: bool = False) -> bool:
    """Less is asked of the value in `NAME=value`, which is seldom code, than in `name = value`."""
    if len(value) < values.MIN_PASSWORD_LENGTH:
        return False
    if role == "perhaps":
        fits = values.is_strong(value) and not values.is_prose(value)
    elif is_setting and role == "password":
        fits = values.is_distinctive(value) or values.is_short_password(value)
    elif b" " in value or (not is_setting and values.is_prose(value)):
        fits = False
    else:
        digits = sum(map(value.count, b"0123456789"))
        is_long = len(value) >= 12 and (is_setting or (value.isalnum() and digits >= 2))
        may_be_chosen = role == "password" or is_long or (len(value) >= 16 and digits >= 4)
        fits = values.is_random(value) or (may_be_chosen and values.is_contrived(value))
    return fits and not values.is_no_secret(value)


def _is_code(value: bytes, *, is_setting: bool = False, is_statement: bool = False) -> bool:
    if is_setting and b"_" not in value and (b"(" not in value or values.is_mixed(value)):
        return False
    word = value.rstrip(b"!?").rpartition(b".")[2]
    if _TYPE.fullmatch(word) or _OPERATORS.search(value):
        return True
    if len(value) >= 14 and values.is_generated(value) and (value.isalpha() or values.is_mixed(value)):
        return False
    if _CODE.fullmatch(value) is None:
        return False
    if not word.replace(b"_", b"").isalnum() or b"." in value:
        return True
    if values.is_random(word) and len(word) >= 20:
        return False
    return not values.is_contrived(word) or (is_statement and not values.is_random(word))
