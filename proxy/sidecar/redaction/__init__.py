"""Finding secrets, and hiding them behind placeholders. What is done to calls is in features/secrets/.

sources ─→ vault ←─ finders, which judge values by rules, and also look through encodings
             └─→ Redactor: text on its way out
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import re2
import trio

from sidecar import jsonio, logs
from sidecar.conversation import Call
from sidecar.errors import Refused, SettingsError
from sidecar.redaction import encodings, finders, rules
from sidecar.redaction.rules import Found, compiled, value_span
from sidecar.redaction.sources import Sources
from sidecar.redaction.vault import MARK, PATTERN, Vault
from sidecar.settings import Settings

__all__ = ["MARK", "PATTERN", "Redaction", "Redactor", "redactor"]

CUSTOM = "custom"
MAX_LAYERS = 2  # of encoding, such as a URL inside JSON
MAX_PASSES = 3
_MARK = MARK.encode()
_PLACEHOLDER = re.compile(PATTERN.pattern.encode())
_LINE = re.compile(rb"[^\r\n]+")


class Redaction:
    """The secrets of one run, or of one command. Safe to share between threads."""

    def __init__(self, env: Mapping[str, str], tally: Counter[str] | None = None) -> None:
        self.vault = Vault()
        self.sources = Sources(env, self.vault)
        self._tally = Counter[str]() if tally is None else tally
        self._counting = threading.Lock()
        self._counted: set[bytes] = set()
        self._unreported: Counter[str] = Counter()

    async def ready(self, project: Path | None, folder: Path | None, settings: Settings) -> "Redactor":
        """For one request. Files are read here, off the loop, so that the redactor is quick."""
        if settings.secrets == "on" and self.sources.are_stale(project, folder):
            await trio.to_thread.run_sync(self.sources.refresh, project, folder)
        return self.redactor(settings, folder)

    def redactor(self, settings: Settings, folder: Path | None = None) -> "Redactor":
        return Redactor(self, settings, self._count, folder, is_on=settings.secrets == "on")

    def take_newly_hidden(self) -> Counter[str]:
        """How many secrets of each kind were first hidden since this was last asked."""
        with self._counting:
            kinds, self._unreported = self._unreported, Counter()
        return kinds

    def _count(self, found: list[Found]) -> None:
        with self._counting:
            new = {each.value: each.kind for each in found if each.value not in self._counted}
            self._counted.update(new)
            kinds = Counter(new.values())
            if finders.PRIVATE_KEY in kinds:
                kinds[finders.PRIVATE_KEY] = 1  # its lines are one secret
            self._unreported += kinds
            self._tally["secrets_hidden"] += kinds.total()


def redactor(env: Mapping[str, str], project: Path | None, settings: Settings) -> Callable[[str], str]:
    """For commands, which have no run."""
    redaction = Redaction(env)
    redaction.sources.refresh(project)
    return redaction.redactor(settings)


class Redactor:
    """Safe to share between threads. A text with nothing to hide comes back as the same object."""

    def __init__(
        self,
        redaction: Redaction,
        settings: Settings,
        on_hidden: Callable[[list[Found]], None] | None = None,
        folder: Path | None = None,
        *,
        is_on: bool = True,
    ) -> None:
        self.is_on, self._folder = is_on, folder
        self._vault, self._sources = redaction.vault, redaction.sources
        self._finders = (self._vault.occurrences, finders.finder(self._vault.plain))
        self._on_hidden = on_hidden
        self._allowed = {jsonio.utf8(value) for value in settings.allow_secrets}
        try:
            self._wanted = [compiled(pattern) for pattern in settings.secret_patterns]
            self._excused = [compiled(pattern) for pattern in settings.allow_secret_patterns]
        except re2.error as error:
            raise SettingsError(
                f"a secret pattern is not in RE2's syntax: {error.args[0].decode()}"
            ) from None
        self._shortest = 1 if self._wanted else rules.MIN_PASSWORD_LENGTH

    def __call__(self, text: str) -> str:
        if not self.is_on or len(text) < self._shortest:
            return text
        try:
            return self._redacted(text)
        except Exception as error:  # whose own message may quote a secret
            logs.crash("redaction", error)
            raise Refused(f"redaction failed ({type(error).__name__}), so the request was stopped") from error

    def result_of(self, call: Call, text: str) -> str:
        """The .env files that the call names, or works beside, are known first."""
        if self.is_on:
            self._sources.meet(call, self._folder)
        return self(text)

    def _redacted(self, text: str) -> str:
        data = original = jsonio.utf8(text)
        # What one pass finds by rule, the next finds by value.
        for _ in range(MAX_PASSES):
            if not (found := self._secrets_in(data)):
                break
            data = self._replaced(data, found)
        return text if data is original else data.decode(errors="surrogatepass")

    def known_in(self, data: bytes) -> Iterator[Found]:
        """Only the secrets that are known by value. It learns nothing."""
        yield from self._vault.occurrences(data)
        if any(word in data for word in list(self._vault.plain)):
            yield from (each for each in self._finders[1](data) if each.value in self._vault.plain)
        for view in encodings.views(data) if self._vault.known else ():
            for found in self._vault.occurrences(view.text):
                yield from (
                    found._replace(start=start, end=end) for start, end in view.origin(found.start, found.end)
                )

    def _secrets_in(self, data: bytes) -> list[Found]:
        visible = _PLACEHOLDER.sub(lambda match: b"\n" * len(match[0]), data) if _MARK in data else data
        found = [each for each in self._find(visible, MAX_LAYERS) if not self.is_allowed(each.value)]
        if not found:
            return found
        guesses = sorted((each for each in found if each.kind != CUSTOM), key=lambda each: not each.host)
        self._vault.learn(
            self._vault.secret_of(each) for each in guesses if self._sources.stands_out(each.value)
        )
        found += (each for each in self._vault.occurrences(visible) if not self.is_allowed(each.value))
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
                for start, end in view.origin(found.start, found.end):
                    yield found._replace(start=start, end=end)

    def is_allowed(self, value: bytes) -> bool:
        return value in self._allowed or any(pattern.search(value) for pattern in self._excused)

    def _replaced(self, data: bytes, found: list[Found]) -> bytes:
        parts: list[bytes] = []
        position = 0
        for each in found:
            parts += data[position : each.start], self._vault.placeholder(data[each.start : each.end], each)
            position = each.end
        return b"".join([*parts, data[position:]])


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
