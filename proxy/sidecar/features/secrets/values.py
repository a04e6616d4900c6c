"""Whether a value could be a secret, going by its own look and by the name that it is given."""

import functools
import re
from typing import Literal

from sidecar.features.secrets.rules import any_of, compiled, rules

# What a name says of its value: people choose a password, a key is generated, and the rest may be either.
type Role = Literal["password", "key", "perhaps"]

MIN_KNOWN_LENGTH = 8
_PIECES = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_REFERENCE = re.compile(
    rb"\$\{\w+[}:]|\{\{[ .\w$]|#\{\w+\}|%\(\w+\)|^\$[({]"
    rb"|^(?:\$[A-Z_][A-Z_\d]*|\$[a-z_.]+|\$[a-z]+(?:[A-Z][a-z]+)+|%\w+%|%[sv]|<.*>|\{[\w.]*\}|\[.*\][*+]?)$"
)
_INNER_DIGITS = re.compile(rb"[A-Za-z]\d+(?=[A-Za-z])")
_LOCATION = re.compile(rb"(?:~|\.\.?)?(?:/[\w.@ -]+)+/?|[\w./-]+\.(?:json|pem|key|txt|ya?ml|p12)|\w+://.*")
_WORDS = re.compile(rb"[A-Za-z]{1,19}(?:[ _.-][A-Za-z]{1,19})?")
_ORDINARY_SYMBOLS = b" _-./:"
_LETTERS = bytes([*range(65, 91), *range(97, 123)])


@functools.cache
def _dummy() -> str:
    words = "|".join(rules().values.dummy_words.split())
    return rf"(?i)(?:\d{{1,3}}|1234\d{{0,6}})?(?:(?:{words}|[ -/:-@_])(?:\d{{1,3}}|1234\d{{0,6}})?)*"


def is_example(value: bytes) -> bool:
    return len(set(value[-16:])) == 1 or compiled(any_of(rules().values.examples)).search(value) is not None


def is_stand_in(value: bytes) -> bool:
    """A reference to a secret, an example of one, or a dummy."""
    if _REFERENCE.search(value) or is_example(value):
        return True
    return compiled(_dummy()).fullmatch(value) is not None


def is_location(value: bytes) -> bool:
    return _LOCATION.fullmatch(value) is not None and (b"://" in value or not is_random(value))


def is_random(value: bytes) -> bool:
    """Generated text changes between capitals, small letters and digits far more often than words do."""
    value = value[:200]
    lengths = [len(piece) for piece in _PIECES.findall(value)]
    if len(value) < 12 or not lengths:
        return False
    is_choppy = len(lengths) >= 5 and sum(lengths) / len(lengths) <= 3.3
    is_unspeakable = max(lengths) >= 20 and sum(map(value.lower().count, b"aeiou")) < 0.35 * len(value)
    return is_choppy or is_unspeakable or len(_INNER_DIGITS.findall(value)) >= 2


def is_contrived(value: bytes) -> bool:
    """Letters with a digit or a symbol among them, as people make passwords."""
    rest = value.translate(None, _LETTERS)
    return len(rest) < len(value) >= MIN_KNOWN_LENGTH and bool(rest.translate(None, _ORDINARY_SYMBOLS))


def is_strong(value: bytes) -> bool:
    """Enough like a secret to be taken for one on a mere hint."""
    is_mixed = all(re.search(letters, value) for letters in (rb"[a-z]", rb"[A-Z]", rb"\d"))
    return b" " not in value and (
        is_random(value) or (is_mixed and 10 <= len(value) <= 24 and b"_" not in value)
    )


def is_short_password(value: bytes) -> bool:
    return len(value) >= 6 and value.isalnum() and not value.isalpha() and not value.isdigit()


def is_distinctive(value: bytes) -> bool:
    """Whether it can be hidden wherever it appears, with no harm to ordinary text."""
    if value.isdigit():
        return len(value) >= 12
    is_words = _WORDS.fullmatch(value) is not None and len(value) < 16 and not is_random(value)
    return len(value) >= MIN_KNOWN_LENGTH and not is_words


@functools.lru_cache(maxsize=4096)
def role_of(name: bytes) -> Role | None:
    names = rules().names
    name = re.sub(rb"(?<=[a-z])(?=[A-Z])", b"_", name).lower()
    if compiled(any_of(names.harmless)).search(name):
        return None
    if compiled(rf"(?:{names.password})(?:_?key)?\d*$").search(name):
        return "password"
    if compiled(rf"(?:{names.key})\d*$").search(name):
        return "key"
    return "perhaps" if compiled(rf"(?:{names.password}|{names.key})(?:s$|[_-])").search(name) else None
