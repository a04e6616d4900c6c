"""Finding the secrets in a text, and putting placeholders in their place."""

import re
from collections.abc import Callable, Iterator
from itertools import chain

import re2

from sidecar import jsonio
from sidecar.errors import SettingsError
from sidecar.features.secrets import encodings, kingfisher, placeholders, values
from sidecar.features.secrets.finders import Finder, Finders
from sidecar.features.secrets.rules import Found, compiled, value_span
from sidecar.features.secrets.vault import Secret, Vault
from sidecar.settings import Settings

CUSTOM = "custom"
MAX_LAYERS = 2  # of encoding, such as a URL inside JSON
MAX_PASSES = 3
_MARK = placeholders.MARK.encode()
_PLACEHOLDER = re.compile(placeholders.PATTERN.pattern.encode())
_LINE = re.compile(rb"[^\r\n]+")


class Redactor:
    """Safe to share between threads. A text with nothing to hide comes back as the same object."""

    def __init__(
        self,
        vault: Vault,
        settings: Settings,
        on_hidden: Callable[[list[Found]], None] | None = None,
        rare: Finder = kingfisher.findings,
    ) -> None:
        self._vault = vault
        self._finders = (vault.occurrences, Finders(vault.plain_passwords), rare)
        self._on_hidden = on_hidden
        self._allowed = {jsonio.utf8(value) for value in settings.allow_secrets}
        try:
            self._wanted = [compiled(pattern) for pattern in settings.secret_patterns]
            self._excused = [compiled(pattern) for pattern in settings.allow_secret_patterns]
        except re2.error as error:
            raise SettingsError(
                f"a secret pattern is not in RE2's syntax: {error.args[0].decode()}"
            ) from None
        self._shortest = 1 if self._wanted else values.MIN_PASSWORD_LENGTH

    def __call__(self, text: str) -> str:
        if len(text) < self._shortest:
            return text
        data = original = jsonio.utf8(text)
        # What one pass finds by rule, the next finds by value.
        for _ in range(MAX_PASSES):
            if not (found := self._secrets_in(data)):
                break
            data = self._replaced(data, found)
        return text if data is original else data.decode(errors="surrogatepass")

    def _secrets_in(self, data: bytes) -> list[Found]:
        visible = _PLACEHOLDER.sub(lambda match: b"\n" * len(match[0]), data) if _MARK in data else data
        found = [each for each in self._find(visible, MAX_LAYERS) if not self._is_allowed(each.value)]
        if not found:
            return found
        self._vault.learn(Secret(each.value, each.kind) for each in found if _is_worth_learning(each))
        found += (each for each in self._vault.occurrences(visible) if not self._is_allowed(each.value))
        found = _merged(found)
        if self._on_hidden:
            self._on_hidden(found)
        # A placeholder never spans lines, so line numbers and patches stay true.
        return [
            each._replace(start=line.start(), end=line.end())
            for each in found
            for line in _LINE.finditer(visible, *_whole_characters(visible, each))
        ]

    def _find(self, text: bytes, layers: int) -> Iterator[Found]:
        for finder in self._finders:
            yield from finder(text)
        for match in chain.from_iterable(pattern.finditer(text) for pattern in self._wanted):
            start, end = value_span(match)
            if start < end:
                yield Found(start, end, CUSTOM, text[start:end])
        for view in encodings.views(text) if layers else ():
            for found in self._find(view.text, layers - 1):
                yield from (
                    Found(*span, found.kind, found.value) for span in view.origin(found.start, found.end)
                )

    def _is_allowed(self, value: bytes) -> bool:
        return value in self._allowed or any(pattern.search(value) for pattern in self._excused)

    def _replaced(self, data: bytes, found: list[Found]) -> bytes:
        parts: list[bytes] = []
        position = 0
        for each in found:
            parts += data[position : each.start], self._vault.placeholder(data[each.start : each.end], each)
            position = each.end
        return b"".join([*parts, data[position:]])


def _is_worth_learning(found: Found) -> bool:
    return found.kind != CUSTOM and values.is_distinctive(found.value)


def _merged(found: list[Found]) -> list[Found]:
    merged: list[Found] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not merged or each.start >= merged[-1].end:
            merged.append(each)
        elif each.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=each.end)
    return merged


def _whole_characters(text: bytes, found: Found) -> tuple[int, int]:
    start, end = found.start, found.end
    while text[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    return start, end
