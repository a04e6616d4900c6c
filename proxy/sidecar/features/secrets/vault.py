"""The secrets that this process knows of. They live in memory only."""

import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from sidecar.features.secrets import encodings, values
from sidecar.features.secrets.placeholders import MARK, Tags
from sidecar.features.secrets.rules import Found

MAX_KNOWN = 20_000  # past this, what rules find is still hidden, but is not searched for elsewhere
MAX_KNOWN_BYTES = 8192


class Secret(NamedTuple):
    value: bytes
    kind: str
    variable: str | None = None  # in the environment or a .env file


class _Batch:
    def __init__(self, forms: list[tuple[bytes, Secret]]) -> None:
        self.forms = forms
        self.finder = BytesAhoCorasick(
            (form for form, _ in forms), MatchKind.LeftmostLongest, Implementation.ContiguousNFA
        )


class Vault:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self.tags = Tags()
        self.known: dict[bytes, Secret] = {}
        self.plain_passwords: set[bytes] = set()  # ordinary words: hidden only beside a credential's name
        self.hidden: dict[str, tuple[bytes, Secret]] = {}  # by tag: the hidden text, and what it holds
        self._batches: tuple[_Batch, ...] = ()
        self._lock = threading.Lock()

    def learn(self, secrets: Iterable[Secret]) -> None:
        with self._lock:
            forms: list[tuple[bytes, Secret]] = []
            for secret in secrets:
                value = secret.value
                is_wanted = len(self.known) < MAX_KNOWN and len(value) <= MAX_KNOWN_BYTES
                if value not in self.known and is_wanted:
                    self.known[value] = secret
                    self.hidden[self.tags.of(value)] = value, secret
                    forms += ((form, secret) for form in {value, *encodings.disguises(value)})
            if forms:
                # Batches merge as a binary counter carries, so no form is compiled more than log n times.
                batches = list(self._batches)
                while batches and len(batches[-1].forms) <= 2 * len(forms):
                    forms += batches.pop().forms
                self._batches = (*batches, _Batch(forms))

    def learn_plain(self, secret: Secret) -> None:
        self.plain_passwords.add(secret.value)
        self.hidden[self.tags.of(secret.value)] = secret.value, secret

    def occurrences(self, text: bytes) -> Iterator[Found]:
        for batch in self._batches:
            for index, start, end in batch.finder.find_matches_as_indexes(text):
                form, secret = batch.forms[index]
                if not _is_inside_a_word(text, start, end, form):
                    yield Found(start, end, secret.kind, secret.value)

    def placeholder(self, text: bytes, found: Found) -> bytes:
        tag = self.tags.of(text)
        secret = self.known.get(found.value) or Secret(found.value, found.kind)
        _, secret = self.hidden.setdefault(tag, (text, secret))
        return f"{MARK}{secret.kind}:{tag}]".encode()


def _is_inside_a_word(text: bytes, start: int, end: int, form: bytes) -> bool:
    """A short password or a number also turns up by chance, in hashes and names."""
    is_slight = len(form) < values.MIN_KNOWN_LENGTH or form.isdigit()
    return is_slight and (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
