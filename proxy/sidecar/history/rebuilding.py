"""From the agent's history, as each request brings it, to the provider's."""

import copy
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import trio

from sidecar import models
from sidecar.conversation import Call, Conversation, Result, Turn, reasoning_tokens
from sidecar.dialects.base import Dialect, ResultText
from sidecar.dialects.strings import Path, has_media, map_strings, strings_of
from sidecar.history.recording import Recorder, RedactedHead, SentTexts
from sidecar.history.steps import Step, digest, runs_of
from sidecar.jsonio import Json
from sidecar.ledger.history import Record, Reply, Revision
from sidecar.redaction import Redactor

NO_REPLY = "(no reply)"  # stands in for an empty turn, which providers do not take back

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
        self.attempted: list[Revision] = []  # for it
        self._attempt: object = None  # the request that those were made for
        # What all its revisions come to:
        self._revisions: list[Revision] = []
        self._revised: dict[str, str] = {}
        self._shortened: dict[str, dict[str, str]] = {}
        self._forgotten_steps: set[str] = set()
        self._summarised_steps: set[str] = set()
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
        known, kept = (
            len(self.steps),
            min(_same(self.steps, found.steps), _same(self.replies, replies) + 1, len(self.ends)),
        )
        self.messages = [m for step in found.steps for m in (*step.model_side, *step.user_side)]
        self.steps, self.replies = found.steps, replies
        # The same request again, after an error or to keep the cache warm, must be sent the same.
        if self.attempted and self._attempt != self._asked():
            self.attempted = []
        revisions = [each for record in records for each in record.revisions] + self.attempted
        is_revised = revisions != self._revisions
        if is_revised or (first, model, redact.is_on) != (self._first, self.model, self._is_redacted):
            kept, self.head, self.model = 0, RedactedHead(), model
        self._first, self.ends, self._revisions = first, self.ends[:kept], revisions
        self._rewind(self.ends[-1] if kept else 0, redact)
        if is_revised:
            self._diverge()
        if not kept or kept < known - 1:
            self._take_revisions(revisions)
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

    def revise(self, revision: Revision) -> None:
        """Take in changes that have been made to the turns already."""
        self.attempted.append(revision)
        self._attempt = self._asked()
        self._take_revisions([*self._revisions, revision])
        self._present = set(self._in_context())

    def _asked(self) -> object:
        return self.id_before(len(self.steps)), strings_of(self.steps[-1].user_side)

    def _take_revisions(self, revisions: list[Revision]) -> None:
        self._revisions, self._revised, self._shortened = revisions, {}, {}
        self._forgotten_steps, self._summarised_steps, self.conversation.summary = set(), set(), ""
        steps = [reply.id for reply in self.replies]
        for revision in revisions:
            self._revised |= revision.results
            for step, texts in revision.arguments.items():
                self._shortened[step] = self._shortened.get(step, {}) | texts
            if revision.forgets_through in steps:
                self._forgotten_steps.update(steps[: steps.index(revision.forgets_through) + 1])
            if revision.summarises_through in steps:
                self._summarised_steps = set(steps[: steps.index(revision.summarises_through) + 1])
                self.conversation.summary = revision.summary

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
        segment.turn.is_summarised = texts.step in self._summarised_steps
        if not is_model:
            self._read_results(segment, shape)
            segment.turn.has_media = has_media(source)
        content = self.dialect.content_of(self.render(segment).sent)
        segment.turn.text = "\n\n".join(content.prose)
        segment.turn.calls = [self._named(call, segment, at) for at, call in enumerate(content.calls)]
        if content.signatures and texts.step not in self._forgotten_steps:
            segment.turn.reasoning_tokens = reasoning_tokens(content.signatures)
        if is_model and (stubs := self._shortened.get(texts.step)):
            arguments = strings_of(segment.sent)
            segment.turn.shortened = {
                text: stubs[digest(text)] for text in arguments if digest(text) in stubs
            }
            self.render(segment)
        self._present.update(_sources_in(segment.turn))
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
                text = shaped[path] if path in shaped else segment.texts.redacted(raw, self.redact)
                return segment.turn.shortened.get(text, text) if segment.turn.shortened else text

            segment.sent.append(map_strings(message, sent))
        if segment.texts.step in self._forgotten_steps and segment.turn.role == "model":
            segment.sent = self.dialect.without_reasoning(segment.sent) or self.dialect.model_turn(NO_REPLY)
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
        self._present = set(self._in_context())

    def _in_context(self) -> Iterator[str]:
        return (key for turn in self.conversation.turns for key in _sources_in(turn))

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
            result = Result(
                call, slot.text, slot.text, slot.is_error, digest(segment.texts.step, call.id, slot.text)
            )
            segment.turn.results.append(result)
            if not self._restore(segment, result):
                result.text, result.facts, result.needs = self.redact.result_of(call, result.raw), {}, []
                if slot.path is not None:
                    shape(result)
                segment.texts.record(result, result.key, self.redact)
            if not (result.is_stub or segment.turn.is_summarised):
                self._present.add(result.key)

    def _restore(self, segment: Segment, result: Result) -> bool:
        """A result whose sources have gone gets another key, as other branches may still have them."""
        while segment.texts.restore(result, self._revised.get(result.key, result.key), self.redact):
            missing = sorted(set(result.needs) - self._present)
            if not missing or segment.turn.is_summarised:
                return True
            result.key = digest(result.key, *missing)
        return False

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


def _sources_in(turn: Turn) -> Iterator[str]:
    """What a result may point at."""
    if not turn.is_summarised:
        yield from (call.id for call in turn.calls if not turn.shortened)
        yield from (result.key for result in turn.results if not result.is_stub)


def _same(old: Sequence[object], new: Sequence[object]) -> int:
    """How many objects two lists begin with alike."""
    return sum(itertools.takewhile(bool, map(operator.is_, old, new)))
