"""Whether a value could be a secret, going by its own look and by the name that it is given."""

import functools
import re

from sidecar.features.secrets.rules import any_of, compiled, rules

MIN_KNOWN_LENGTH = 8
_PIECES = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_REFERENCE = re.compile(
    rb"\$[({]|\{\{|#\{|%[({]|^(?:\$[A-Z_][A-Z_\d]*|\$[a-z_.]+|\$[a-z]+(?:[A-Z][a-z]+)+|%\w+%|%[sv]|<.*>|\{[\w.]*\}|\[.*\])$"
)
_LOCATION = re.compile(rb"(?:~|\.\.?)?(?:/[\w.@ -]+)+/?|[\w./-]+\.(?:json|pem|key|txt|ya?ml|p12)|\w+://.*")
_WORDS = re.compile(rb"[A-Za-z]{1,19}(?:[ _.-][A-Za-z]{1,19})?")
_ORDINARY_SYMBOLS = b" _-./:"
_LETTERS = bytes([*range(65, 91), *range(97, 123)])


@functools.cache
def _dummy_words() -> frozenset[bytes]:
    return frozenset(rules().values.dummy_words.encode().split())


def is_example(value: bytes) -> bool:
    return len(set(value[-16:])) <= 2 or compiled(any_of(rules().values.examples)).search(value) is not None


def is_stand_in(value: bytes) -> bool:
    """A reference to a secret, an example of one, or a dummy."""
    if _REFERENCE.search(value) or is_example(value):
        return True
    pieces = _PIECES.findall(value.replace(b"testpass", b"test pass").replace(b"mypass", b"my pass"))
    return all(
        piece.lower() in _dummy_words() or (piece.isdigit() and (len(piece) < 4 or piece in b"1234567890"))
        for piece in pieces
    )


def is_location(value: bytes) -> bool:
    return _LOCATION.fullmatch(value) is not None and (b"://" in value or not is_random(value))


def is_random(value: bytes) -> bool:
    """Generated text changes between capitals, small letters and digits far more often than words do."""
    lengths = [len(piece) for piece in _PIECES.findall(value[:200])]
    return (
        len(value) >= 12
        and bool(lengths)
        and (max(lengths) >= 20 or 15 <= 3 * len(lengths) >= 0.85 * sum(lengths))
    )


def is_contrived(value: bytes) -> bool:
    """Letters with a digit or a symbol among them, as people make passwords."""
    rest = value.translate(None, _LETTERS)
    return len(rest) < len(value) >= MIN_KNOWN_LENGTH and bool(rest.translate(None, _ORDINARY_SYMBOLS))


def is_distinctive(value: bytes) -> bool:
    """Whether it can be hidden wherever it appears, with no harm to ordinary text."""
    if value.isdigit():
        return len(value) >= 12
    is_words = _WORDS.fullmatch(value) is not None and len(value) < 16 and not is_random(value)
    return len(value) >= MIN_KNOWN_LENGTH and not is_words


@functools.lru_cache(maxsize=4096)
def role_of(name: bytes) -> str | None:
    """ "password" where people choose the value, "key" where it is generated, None where it is no secret."""
    names = rules().names
    name = re.sub(rb"(?<=[a-z])(?=[A-Z])", b"_", name).lower()
    if compiled(names.harmless).search(name):
        return None
    roles = {"password": names.password, "key": names.key}
    return next(
        (role for role, ends in roles.items() if compiled(f"(?:{ends})(?:[_-].*|s|\\d+)?$").search(name)),
        None,
    )
