"""From the agent's history, as each request brings it, to the provider's."""

import copy
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import trio

from sidecar import models
from sidecar.conversation import Call, Conversation, Result, Turn
from sidecar.dialects.base import Dialect, ResultText
from sidecar.dialects.strings import Path, has_media, map_strings, strings_of
from sidecar.history.recording import Recorder, RedactedHead, SentTexts
from sidecar.history.steps import Step, runs_of
from sidecar.jsonio import Json
from sidecar.ledger.history import Record, Reply
from sidecar.redaction import Redactor

type Shape = Callable[[Result], None]


def unshaped(result: Result) -> None:
    pass


@dataclass(slots=True, eq=False)
class Segment:
    """One side's run of messages, both in the provider's JSON and as a turn."""

    source: list[Json]
    strings: list[str]  # of the source: the same wherever the agent moves its cache marks
    texts: SentTexts
    turn: Turn
    sent: list[Json] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)


@dataclass(slots=True)
class Found:
    """A request's history, with the recorded reply for each step after the first, where there is one."""

    steps: list[Step]
    replies: list[Reply | None]

    @property
    def previous(self) -> Reply | None:
        """The latest reply, if we saw it to its end."""
        last = self.replies[-1] if self.replies else None
        return last if last and last.record.usage is not None else None


class History:
    """One conversation. It is kept between requests, so that the work for each is only for what is new."""

    def __init__(self, dialect: Dialect, recorder: Recorder) -> None:
        self.dialect = dialect
        self.recorder = recorder
        self.origin = recorder.origin
        self.conversation = Conversation(self.origin.id)  # what the features see of it
        self.in_use = trio.Lock()  # until a request is settled, which may be after the next has come
        self.segments: list[Segment] = []  # one for each of the conversation's turns
        self.redact: Redactor  # the latest request's
        self._is_redacted = False
        self.head = RedactedHead()
        # Of the last request:
        self.size = 0  # in bytes
        self.messages: list[Json] = []
        self.steps: list[Step] = []
        self.replies: list[Reply] = []
        self.recorded: Json = {}  # the features' own values, as the ledger has them
        self.ends: list[int] = []  # for each step, how many turns there are after it
        self.model = ""
        self._first = 0  # the steps before this one are summarised
        self._rewound: list[Segment] = []  # newest first
        self._present: set[str] = set()  # the keys of results and the ids of calls

    def steps_shared_with(self, messages: list[Json]) -> int:
        """How many whole steps the last request has in common with this one."""
        others = itertools.compress(itertools.count(), map(operator.is_not, self.messages, messages))
        differences = (at for at in others if self.messages[at] != messages[at])
        common = next(differences, min(len(self.messages), len(messages)))
        shared = len(self.steps)
        while shared and self.steps[shared - 1].end >= common:
            shared -= 1
        return shared

    def load(self, found: Found, model: str, redact: Redactor, shape: Shape) -> None:
        """Rewind to the last step that is certainly unchanged, then append the rest."""
        replies = self._complete(found)
        records = [reply.record for reply in replies]
        first = max((at for at, r in enumerate(records, 1) if r.summary and r.position == at), default=0)
        kept = min(_same(self.steps, found.steps), _same(self.replies, replies) + 1, len(self.ends))
        if (first, model, redact.is_on) != (self._first, self.model, self._is_redacted):
            kept, self.head, self.model = 0, RedactedHead(), model
        self.messages = [m for step in found.steps for m in (*step.model_side, *step.user_side)]
        self.steps, self.replies, self._first, self.ends = found.steps, replies, first, self.ends[:kept]
        self._rewind(self.ends[-1] if kept else 0, redact)
        self._describe(records)

        for at in range(kept, len(self.steps)):
            if at == 0:
                self._append_opening(records[first - 1].summary if first else None, shape)
            elif at >= first:
                is_frozen = models.family_of(model).binds_history and at < len(replies)
                self._append_step(self.steps[at], replies[at - 1], unshaped if is_frozen else shape)
            self.ends.append(len(self.segments))
        if self._rewound:
            self._diverge()

    def summarise(self, summary: str) -> None:
        """Put a summary in the place of everything so far."""
        self._rewind(0, self.redact)
        self._append_opening(summary, unshaped)
        self.ends = []

    def id_before(self, position: int) -> str:
        """The parent of the reply at a position, which counts from 1."""
        return self.replies[position - 2].id if position > 1 else self.origin.id

    def forgotten(self) -> int:
        """How many turns have lost their reasoning."""
        for at in reversed(range(len(self.ends) - 1)):
            if (forgot := self.replies[at].record.forgot) is not None:
                return self.ends[at] + forgot
        return 0

    def _complete(self, found: Found) -> list[Reply]:
        """Replies that we did not see get an empty record, so that what follows them can be recorded."""
        replies: list[Reply] = []
        for step, reply in zip(found.steps[1:], found.replies, strict=True):
            if reply is None:
                assert step.fingerprint is not None
                mark, parent = step.fingerprint, replies[-1].id if replies else self.origin.id
                reply = self.recorder.add_reply(
                    self.recorder.new_step(), parent, mark.outline, mark.detail, Record()
                )
            replies.append(reply)
        return replies

    def _describe(self, records: list[Record]) -> None:
        added = Counter(self.origin.prefix.added_chars)
        for feature, text in (note for record in records[max(self._first - 1, 0) :] for note in record.notes):
            added[feature] += len(text)
        self.recorded = next((record.state for record in reversed(records) if record.state is not None), {})
        self.conversation.added_chars, self.conversation.recorded = added, copy.deepcopy(self.recorded)

    def _append_opening(self, summary: str | None, shape: Shape) -> None:
        opening = self.steps[0].user_side
        if summary:
            opening = self.dialect.set_up(opening) + self.dialect.with_text([], summary)
        self.append(opening, self.recorder.texts_of(self.origin.id), shape, is_model=False)

    def _append_step(self, step: Step, reply: Reply, shape: Shape) -> None:
        self.segments[-1].notes = reply.record.notes
        texts = self.recorder.texts_of(reply.id)
        runs, user_side = self._as_sent(step, reply.record)
        for number, (is_model, run) in enumerate(runs, 1):
            segment = self.append(run, texts, shape, is_model=is_model)
            segment.turn.hidden = number < len(runs) or not is_model
        if user_side:
            self.append(user_side, texts, shape, is_model=False)

    def _as_sent(self, step: Step, record: Record) -> tuple[list[tuple[bool, list[Json]]], list[Json]]:
        """The turns that the agent's version of a reply stands for, and the messages that follow them."""
        dialect = self.dialect
        if not record.messages:
            return [(True, step.model_side)], step.user_side
        runs = runs_of(dialect, self._recorded(step, record))
        if not (runs and runs[-1][0]):
            return runs, step.user_side
        last = runs.pop()[1]
        answers = record.answers or [None] * len(dialect.content_of(last).calls)
        runs.append((True, dialect.carry_marks(step.model_side, last)))
        return runs, dialect.with_answers(last, answers, step.user_side)

    def _recorded(self, step: Step, record: Record) -> list[Json]:
        assert record.messages is not None
        if self.dialect.chains_reasoning:  # what the agent has dropped must not come back
            is_stale = record.shows_reasoning and not self.dialect.content_of(step.model_side).signatures
            return self.dialect.without_reasoning(record.messages) if is_stale else record.messages
        if record.model == self.model:
            return record.messages
        is_kin = models.are_kin(record.model, self.model)
        return self.dialect.for_another_model(record.messages, step.model_side, is_kin=is_kin)

    # The turns, one by one.

    def _rewind(self, length: int, redact: Redactor) -> None:
        self._rewound = self.segments[length:][::-1]
        self.segments, self.conversation.turns = self.segments[:length], self.conversation.turns[:length]
        if redact.is_on != self._is_redacted:
            self._diverge()
        self.redact, self._is_redacted = redact, redact.is_on

    def append(self, source: list[Json], texts: SentTexts, shape: Shape, *, is_model: bool) -> Segment:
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
        del self.segments[-1], self.conversation.turns[-1]

    def render(self, segment: Segment) -> Segment:
        results = iter(segment.turn.results)
        segment.sent = []
        for message in segment.source:
            slots = self.dialect.content_of([message]).results if segment.turn.results else []
            shaped = {slot.path: next(results).text for slot in slots}

            def sent(path: Path, raw: str, shaped: dict[Path | None, str] = shaped) -> str:
                return shaped[path] if path in shaped else segment.texts.redacted(raw, self.redact)

            segment.sent.append(map_strings(message, sent))
        return segment

    def _gist(self, reply: list[Json]) -> object:
        """Agents send a reply back with fields of their own, in another order, or trimmed."""
        content, has_ids = self.dialect.content_of(reply), self.dialect.keeps_call_ids
        calls = [call if has_ids else replace(call, id="") for call in content.calls]
        return "".join(content.prose).split(), calls

    def _push(self, segment: Segment) -> Segment:
        self.segments.append(segment)
        self.conversation.turns.append(segment.turn)
        return segment

    def _diverge(self) -> None:
        self._rewound = []
        self.conversation.forget()
        self._present = {call.id for turn in self.conversation.turns for call in turn.calls}
        self._present.update(
            result.key for turn in self.conversation.turns for result in turn.results if not result.is_stub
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
            is_known = segment.texts.restore(result, self.redact)
            if not is_known or not self._present.issuperset(result.needs):
                result.text, result.facts, result.needs = self.redact.result_of(call, result.raw), {}, []
                if slot.path is not None:
                    shape(result)
                segment.texts.record(result, self.redact)
            if not result.is_stub:
                self._present.add(result.key)

    def _calls_for(self, slots: list[ResultText]) -> list[Call]:
        calls = self.conversation.turns[-2].calls if len(self.conversation.turns) > 1 else []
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


def _same(old: Sequence[object], new: Sequence[object]) -> int:
    """How many objects two lists begin with alike."""
    return sum(itertools.takewhile(bool, map(operator.is_, old, new)))
