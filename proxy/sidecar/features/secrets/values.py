"""Whether a value could be a secret, going by its own look and by the name that it is given."""

import functools
import re
from typing import Literal

from sidecar.features.secrets.rules import any_of, compiled, rules

# What a name says of its value: people choose a password, a key is generated, and the rest may be either.
type Role = Literal["password", "key", "perhaps"]

MIN_PASSWORD_LENGTH = 6
MIN_KNOWN_LENGTH = 8
_PIECES = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_WORD = re.compile(rb"[A-Z]?[a-z]{3,}|[A-Z][a-z]{2}")
_UNSPEAKABLE = re.compile(rb"(?i)[^aeiouy]{4}|^[^aeiouy]+$|[jq][^aeiou]|^[a-f]+$")
_REFERENCE = re.compile(
    rb"\$\{\w+[}:]|\{\{[ .\w$]|#\{\w+\}|%\(\w+\)|^\$[({]|^\$\w+(?:->|::)"
    rb"|^(?:\$[A-Z_][A-Z_\d]*|\$[a-z_.]+|\$[a-z]+(?:[A-Z][a-z]+)+|%\w+%|%[sv]|<.*>|\{[\w.]*\}|\[.*\][*+]?)$"
)
_INNER_DIGITS = re.compile(rb"[A-Za-z]\d+(?=[A-Za-z])")
_LOCATION = re.compile(rb"(?:~|\.\.?)?(?:/[\w.@ -]+)+/?|\w+://.*")
_WORDS = re.compile(rb"[A-Za-z]{1,19}(?:[ _.-][A-Za-z]{1,19})?")
_PROSE = re.compile(rb"_?(?:(?:[a-z]{1,14}\d{0,3}|\d{1,2}[a-z]?)[_:.-]){2,}[a-z]{1,14}\d{0,2}")
_DOTTED_NAME = re.compile(rb"[A-Za-z_]+\d?(?:[./][A-Za-z_]+\d{0,2})+")
_ORDINARY_SYMBOLS = b" _-./:"
_LETTERS = bytes([*range(65, 91), *range(97, 123)])


@functools.cache
def _dummy() -> str:
    words = "|".join(rules().values.dummy_words.split())
    return rf"(?i)(?:\d{{1,3}}|1234\d{{0,6}})?(?:(?:{words}|[ -/:-@_])(?:\d{{1,3}}|1234\d{{0,6}})?)*"


def is_example(value: bytes) -> bool:
    return compiled(any_of(rules().values.examples)).search(value) is not None


def is_reference(value: bytes) -> bool:
    return _REFERENCE.search(value) is not None


def is_dummy(value: bytes) -> bool:
    return compiled(_dummy()).fullmatch(value) is not None


def is_stand_in(value: bytes) -> bool:
    return is_reference(value) or is_example(value) or is_dummy(value)


def is_public(value: bytes) -> bool:
    """A path, an address, a date or the like, which is no secret whatever it is called."""
    is_location = _LOCATION.fullmatch(value) is not None and (b"://" in value or not is_random(value))
    return is_location or compiled(any_of(rules().values.public)).search(value) is not None


def is_no_secret(value: bytes) -> bool:
    return is_public(value) or is_stand_in(value)


def is_prose(value: bytes) -> bool:
    """Such as sk-fading-circle-label, cache_write_5m_price or accounts.User2."""
    if _DOTTED_NAME.fullmatch(value) or (len(value) <= 24 and compiled(rules().values.jargon).search(value)):
        return not (is_generated(value) and len(value) >= 16)
    return _PROSE.fullmatch(value) is not None


def is_random(value: bytes) -> bool:
    """Generated text changes between capitals, small letters and digits far more often than words do."""
    value = value[:200]
    lengths = [len(piece) for piece in _PIECES.findall(value)]
    if len(value) < 12 or not lengths:
        return False
    is_choppy = len(lengths) >= 5 and sum(lengths) / len(lengths) <= 3.3
    is_unspeakable = max(lengths) >= 20 and sum(map(value.lower().count, b"aeiou")) < 0.35 * len(value)
    return is_choppy or is_unspeakable or len(_INNER_DIGITS.findall(value)) >= 2


def is_generated(value: bytes) -> bool:
    """Stricter: no name in code, however choppy, is made so little of syllables."""
    value = value[:200]
    in_words = sum(len(word) for word in _WORD.findall(value) if not _UNSPEAKABLE.search(word))
    return is_random(value) and in_words < len(value) * (0.5 if len(value) < 28 else 0.65)


def is_contrived(value: bytes) -> bool:
    """Letters with a digit or a symbol among them, as people make passwords."""
    rest = value.translate(None, _LETTERS)
    return len(rest) < len(value) >= MIN_KNOWN_LENGTH and bool(rest.translate(None, _ORDINARY_SYMBOLS))


def is_mixed(value: bytes) -> bool:
    return all(re.search(letters, value) for letters in (rb"[a-z]", rb"[A-Z]", rb"\d"))


def is_strong(value: bytes) -> bool:
    """Enough like a secret to be taken for one on a mere hint."""
    is_password = is_mixed(value) and 10 <= len(value) <= 24 and b"_" not in value
    return b" " not in value and (is_generated(value) or is_password)


def is_short_password(value: bytes) -> bool:
    return len(value) >= MIN_PASSWORD_LENGTH and value.isalnum() and not value.isalpha()


def is_distinctive(value: bytes) -> bool:
    """Whether it can be hidden wherever it appears, with no harm to ordinary text."""
    if value.isdigit():
        return len(value) >= 12
    is_words = _WORDS.fullmatch(value) is not None and len(value) < 14 and not is_random(value)
    return len(value) >= MIN_KNOWN_LENGTH and not is_words


@functools.lru_cache(maxsize=4096)
def is_harmless(name: bytes) -> bool:
    return compiled(any_of(rules().names.harmless)).search(_in_snake_case(name)) is not None


@functools.lru_cache(maxsize=4096)
def role_of(name: bytes) -> Role | None:
    if is_harmless(name):
        return None
    names, name = rules().names, _in_snake_case(name)
    if compiled(rf"(?:{names.password})(?:_?key)?\d*$").search(name):
        return "password"
    if compiled(rf"(?:{names.key})\d*$").search(name):
        return "key"
    return "perhaps" if compiled(rf"(?:{names.password}|{names.key})(?:s$|[_-])").search(name) else None


def _in_snake_case(name: bytes) -> bytes:
    return re.sub(rb"(?<=[a-z])(?=[A-Z])", b"_", name).lower()
