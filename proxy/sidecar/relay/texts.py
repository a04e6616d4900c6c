"""What is sent for each text of one step. It is decided once, and is the same ever after."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from sidecar.conversation import Result
from sidecar.dialects.strings import Path, map_strings
from sidecar.features.secrets import placeholders
from sidecar.jsonio import Json
from sidecar.ledger.history import Text
from sidecar.relay.recognise import digest


class Redaction(NamedTuple):
    apply: Callable[[str], str]
    is_on: bool


class Texts:
    def __init__(self, conversation: str, step: str, recorded: dict[str, Text]) -> None:
        self.conversation = conversation
        self.step = step
        self._known = recorded
        self._unseen = set(recorded)  # recorded by an earlier process
        self._unsaved: set[str] = set()

    def redacted(self, raw: str, redaction: Redaction, *, record_unchanged: bool = True) -> str:
        name = digest(raw)
        text = self._recall(name, raw, redaction)
        if text is None:
            sent = redaction.apply(raw)
            text = self._known[name] = Text(sent if sent != raw else None, is_unscanned=not redaction.is_on)
            if record_unchanged or text.sent is not None:
                self._unsaved.add(name)
        return raw if text.sent is None else text.sent

    def restore(self, result: Result, redaction: Redaction) -> bool:
        """Give a result its key, and what was recorded for it. False if it is new."""
        result.key = digest(self.step, result.call.id, result.raw)
        text = self._recall(result.key, result.raw, redaction)
        if text is not None:
            result.text = result.raw if text.sent is None else text.sent
            result.facts, result.needs = dict(text.facts), list(text.needs)
        return text is not None

    def record(self, result: Result, redaction: Redaction) -> None:
        sent = result.text if result.text != result.raw else None
        self._known[result.key] = Text(sent, dict(result.facts), list(result.needs), not redaction.is_on)
        self._unsaved.add(result.key)

    def take_unsaved(self) -> Iterator[tuple[str, str, str, Text]]:
        while self._unsaved:
            name = self._unsaved.pop()
            yield self.conversation, self.step, name, self._known[name]

    def _recall(self, name: str, raw: str, redaction: Redaction) -> Text | None:
        text = self._known.get(name)
        if text is None or not redaction.is_on:
            return text
        if name in self._unseen and placeholders.MARK in (text.sent or ""):
            self._unseen.remove(name)
            redaction.apply(raw)  # so that its secrets are known by value again
        if text.is_unscanned:  # redaction outranks a steady history
            sent = redaction.apply(raw if text.sent is None else text.sent)
            text = msgspec.structs.replace(text, sent=sent if sent != raw else None, is_unscanned=False)
            self._known[name] = text
            self._unsaved.add(name)
        return text


class Head:
    """The fields of a request beside its history. They seldom change, so each is redacted only then."""

    def __init__(self) -> None:
        self._fields: dict[str, tuple[object, object]] = {}  # as it came, and as it is sent

    def redacted(self, request: Json, history_key: str, texts: Texts, redaction: Redaction) -> Json:
        def hide(_: Path, raw: str) -> str:
            return texts.redacted(raw, redaction, record_unchanged=False)

        head = dict(request)
        for key, value in request.items():
            if key != history_key:
                if key not in self._fields or self._fields[key][0] != value:
                    self._fields[key] = value, map_strings({key: value}, hide)[key]
                head[key] = self._fields[key][1]
        return head
