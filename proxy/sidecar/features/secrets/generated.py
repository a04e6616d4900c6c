"""Words that only a machine could have made. One is a secret if it looks like a token, or follows a hint."""

import functools
import re
from collections.abc import Iterator

from sidecar.features.secrets import values
from sidecar.features.secrets.patterns import kind_of
from sidecar.features.secrets.rules import Found, compiled, rules

# A word with a digit amid changes of case, or whose case changes faster than that of names does.
_CASES = "(?:[a-z][A-Z]|[A-Z][a-z])"
_CHOPPY = rf"\d[A-Za-z]*{_CASES}|{_CASES}[A-Za-z]*\d+[A-Za-z]|(?:[a-z]{{1,2}}[A-Z]+){{3}}[a-z]"
CANDIDATE = rf"[\w+/-]*(?:{_CHOPPY})[\w+/-]*=*"
MIN_PASSWORD_LENGTH = 12
MIN_KEY_LENGTH = 24
MAX_LENGTH = 1024  # beyond this it is data
HINT_BYTES = 64  # how far back a hint counts
HINT_LINES = 3
_IN_CODE = re.compile(rb"abcdefghijklmnopqrstuvwxyz|(?:Key|Token)$|^(?:[a-z]+_){2}[A-Za-z]+_")
_EXTENSION = re.compile(rb"\.[a-z]{2,4}\b")  # of a file with a hash in its name
_NAME = re.compile(rb"[A-Za-z][\w-]*")
_PREFIXED = re.compile(rb"(?:[a-z][a-z0-9]{1,11}_){1,2}[A-Za-z0-9]{32,128}")  # as most services make tokens


def words(text: bytes) -> Iterator[Found]:
    for match in compiled(CANDIDATE).finditer(text):
        (start, end), word = match.span(), match[0]
        if not MIN_PASSWORD_LENGTH <= len(word) <= MAX_LENGTH or _EXTENSION.match(text, end):
            continue
        if text[start - 1 : start] == b"\\":  # it is read again once it has been unescaped
            continue
        if word[0] in b"+-" and text[start - 1 : start] in b"\n":  # the margin of a diff
            start, word = start + 1, word[1:]
        before = b" ".join(text[max(0, start - HINT_BYTES) : start].split(b"\n")[-HINT_LINES:])
        if _is_hinted(word, _NAME.findall(before)) and _could_be_secret(word):
            yield Found(start, end, kind_of(word), word)


def _could_be_secret(word: bytes) -> bool:
    return not _IN_CODE.search(word) and values.is_generated(word) and not values.is_no_secret(word)


def _is_hinted(word: bytes, names_before: list[bytes]) -> bool:
    if any(map(values.is_harmless, names_before[-2:])):
        return False
    roles = list(map(values.role_of, names_before))
    if len(word) < MIN_KEY_LENGTH:
        return ("password" in roles or any(roles[-1:])) and word.isalnum() and values.is_mixed(word)
    return any(roles) or any(map(_is_hint, names_before)) or _PREFIXED.fullmatch(word) is not None


@functools.lru_cache(maxsize=4096)
def _is_hint(name: bytes) -> bool:
    return compiled(rules().names.hints).search(name) is not None
