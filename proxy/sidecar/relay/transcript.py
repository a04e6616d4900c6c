"""The provider's history as a list of turns, each both in its own JSON and in the neutral view."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from sidecar.conversation import Call, Result, Turn
from sidecar.dialects.base import Dialect, ResultText
from sidecar.dialects.strings import Path, has_media, map_strings, strings_of
from sidecar.jsonio import Json
from sidecar.relay.texts import Redaction, Texts

type Shape = Callable[[Result], None]


def unshaped(result: Result) -> None:
    pass


@dataclass(slots=True, eq=False)
class Segment:
    """One side's run of messages."""

    source: list[Json]
    strings: list[str]  # of the source: the same wherever the agent moves its cache marks
    texts: Texts
    turn: Turn
    sent: list[Json] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)


class Transcript:
    """Each request rewinds it to the last turn that is certainly unchanged, then appends the rest."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.segments: list[Segment] = []
        self.turns: list[Turn] = []
        self.memo: dict[str, Any] = {}  # the features' own, valid while turns are only added
        self.redaction = Redaction(str, is_on=False)
        self._rewound: list[Segment] = []  # newest first
        self._present: set[str] = set()  # the keys of results and the ids of calls

    def rewind(self, length: int, redaction: Redaction) -> None:
        self._rewound = self.segments[length:][::-1]
        self.segments, self.turns = self.segments[:length], self.turns[:length]
        if redaction.is_on != self.redaction.is_on:
            self._diverge()
        self.redaction = redaction

    def settle(self) -> None:
        """The request has no more turns."""
        if self._rewound:
            self._diverge()

    def append(self, source: list[Json], texts: Texts, shape: Shape, *, is_model: bool) -> Segment:
        strings = strings_of(source)
        if self._rewound:
            old = self._rewound.pop()
            is_in_place = old.texts is texts and (old.turn.role == "model") == is_model
            if is_in_place and (
                old.strings == strings or (is_model and self._gist(old.source) == self._gist(source))
            ):
                return self.render(self._push(Segment(source, strings, texts, old.turn)))
            self._diverge()
        segment = self._push(Segment(source, strings, texts, Turn("model" if is_model else "user")))
        if not is_model:
            self._read_results(segment, shape)
            segment.turn.has_media = has_media(source)
        content = self.dialect.content_of(self.render(segment).sent)
        segment.turn.text = "\n\n".join(content.prose)
        segment.turn.calls = [self._named(call, segment, at) for at, call in enumerate(content.calls)]
        self._present.update(call.id for call in segment.turn.calls)
        return segment

    def pop(self) -> None:
        del self.segments[-1], self.turns[-1]

    def render(self, segment: Segment) -> Segment:
        results = iter(segment.turn.results)
        segment.sent = []
        for message in segment.source:
            slots = self.dialect.content_of([message]).results if segment.turn.results else []
            shaped = {slot.path: next(results).text for slot in slots}

            def sent(path: Path, raw: str, shaped: dict[Path | None, str] = shaped) -> str:
                return shaped[path] if path in shaped else segment.texts.redacted(raw, self.redaction)

            segment.sent.append(map_strings(message, sent))
        return segment

    def _gist(self, reply: list[Json]) -> object:
        """Agents send a reply back with fields of their own, in another order, or trimmed."""
        content, has_ids = self.dialect.content_of(reply), self.dialect.keeps_call_ids
        calls = [call if has_ids else replace(call, id="") for call in content.calls]
        return "".join(content.prose).split(), calls

    def _push(self, segment: Segment) -> Segment:
        self.segments.append(segment)
        self.turns.append(segment.turn)
        return segment

    def _diverge(self) -> None:
        self._rewound = []
        self.memo.clear()
        self._present = {call.id for turn in self.turns for call in turn.calls}
        self._present.update(
            result.key for turn in self.turns for result in turn.results if not result.is_stub
        )

    def _named(self, call: Call, segment: Segment, at: int) -> Call:
        if self.dialect.keeps_call_ids:
            return call
        earlier = 0
        while earlier + 2 <= len(self.segments) and self.segments[-earlier - 2].texts is segment.texts:
            earlier += 1
        return replace(call, id=f"{segment.texts.step}.{earlier}.{at}")

    def _read_results(self, segment: Segment, shape: Shape) -> None:
        slots = self.dialect.content_of(segment.source).results
        for slot, call in zip(slots, self._calls_for(slots), strict=True):
            result = Result(call, slot.text, slot.text, slot.is_error)
            segment.turn.results.append(result)
            is_known = segment.texts.restore(result, self.redaction)
            if not is_known or not self._present.issuperset(result.needs):
                result.text, result.facts, result.needs = self.redaction.apply(result.raw), {}, []
                if slot.path is not None:
                    shape(result)
                segment.texts.record(result, self.redaction)
            if not result.is_stub:
                self._present.add(result.key)

    def _calls_for(self, slots: list[ResultText]) -> list[Call]:
        calls = self.turns[-2].calls if len(self.turns) > 1 else []
        if self.dialect.keeps_call_ids:
            by_id = {call.id: call for call in calls}
            return [by_id.get(slot.call_id) or Call(slot.call_id, slot.name, {}) for slot in slots]
        # Without ids, the results of each tool come in the order of its calls.
        waiting, answered = list(calls), dict[Any, Call]()
        for slot in slots:
            if slot.call_id not in answered:
                same_tool = next((call for call in waiting if call.name == slot.name), None)
                answered[slot.call_id] = same_tool or Call("", slot.name, {})
                waiting = [call for call in waiting if call is not same_tool]
        return [answered[slot.call_id] for slot in slots]
