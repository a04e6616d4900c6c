"""One conversation's two histories: the agent's, as each request brings it, and the provider's."""

import copy
import itertools
import operator
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sidecar.conversation import Answer, Result, Turn, Usage
from sidecar.dialects.base import Dialect, Marks
from sidecar.dialects.strings import map_strings
from sidecar.features.base import Context
from sidecar.jsonio import Json
from sidecar.ledger.history import Conversation, Record, Reply, Store
from sidecar.relay import recognise
from sidecar.relay.recognise import Fingerprint, Step
from sidecar.relay.texts import Redaction, Texts
from sidecar.relay.transcript import Shape, Transcript


def new_id() -> str:
    return os.urandom(8).hex()


def unshaped(result: Result) -> None:
    pass


@dataclass(slots=True)
class Recognised:
    """A request's history, with the recorded reply for each step after the first, where there is one."""

    messages: list[Json]
    steps: list[Step]
    replies: list[Reply | None]


class History:
    """Kept between requests, so that the work for each is in proportion to what is new.

    For each request: `load`; then `outgoing` and `add_turn` in turns, for as long as the provider is asked;
    then `record`.
    """

    def __init__(self, dialect: Dialect, store: Store, run: str, conversation: Conversation) -> None:
        self.dialect = dialect
        self.conversation = conversation
        self.size = 0  # of the last request, in bytes
        self.steps: list[Step] = []
        self.replies: list[Reply] = []
        self.pending = Record()  # for the reply to come
        self._store = store
        self._run = run
        self._transcript = Transcript(dialect)
        self._messages: list[Json] = []
        self._ends: list[int] = []  # for each step, the length of the transcript after it
        self._first = 0  # the steps before this one are summarised
        self._texts: dict[str, Texts] = {}
        self._touched: set[Texts] = set()
        self._unsaved: list[Reply] = []
        self._head: dict[str, tuple[object, object]] = {}
        self._state: Json = {}
        self._pending_id = ""

    def steps_shared_with(self, messages: list[Json]) -> int:
        """How many whole steps the last request has in common with this one."""
        others = itertools.compress(itertools.count(), map(operator.is_not, self._messages, messages))
        differences = (at for at in others if self._messages[at] != messages[at])
        common = next(differences, min(len(self._messages), len(messages)))
        shared = len(self.steps)
        while shared and self.steps[shared - 1].end >= common:
            shared -= 1
        return shared

    def load(self, found: Recognised, context: Context, redaction: Redaction, shape: Shape) -> None:
        """Work out the provider's history for a request, and show it in the context."""
        replies = self._complete(found)
        records = [reply.record for reply in replies]
        first = max((at for at, r in enumerate(records, 1) if r.summary and r.position == at), default=0)
        kept = self._steps_to_keep(found.steps, replies)
        if first != self._first or redaction.is_on != self._transcript.redaction.is_on:
            kept, self._head = 0, {}
        self._messages = [m for step in found.steps for m in (*step.model_side, *step.user_side)]
        self.steps, self.replies, self._first, self._ends = found.steps, replies, first, self._ends[:kept]
        self._transcript.rewind(self._ends[-1] if kept else 0, redaction)
        self._describe(context, records)

        for at in range(kept, len(self.steps)):
            is_frozen = context.binds_history and at < len(self.replies)
            self._append_step(at, unshaped if is_frozen else shape)
            self._ends.append(len(self._transcript.segments))
        self._transcript.settle()
        self.pending = Record(position=len(self.steps))
        self._pending_id = new_id()
        self._texts[self._pending_id] = Texts(self.conversation.id, self._pending_id, {})

    def _complete(self, found: Recognised) -> list[Reply]:
        """Replies that we did not see get an empty record, so that what follows them can be recorded."""
        replies: list[Reply] = []
        for step, reply in zip(found.steps[1:], found.replies, strict=True):
            if reply is None:
                assert step.fingerprint is not None
                reply = self._new_reply(new_id(), replies, step.fingerprint, Record())
                self._texts[reply.id] = Texts(self.conversation.id, reply.id, {})
            replies.append(reply)
        return replies

    def _new_reply(self, id: str, earlier: list[Reply], mark: Fingerprint, record: Record) -> Reply:
        parent = earlier[-1].id if earlier else self.conversation.id
        reply = Reply(
            id, self.conversation.id, parent, mark.outline, mark.detail, self._run, time.time(), record
        )
        self._unsaved.append(reply)
        return reply

    def _steps_to_keep(self, steps: list[Step], replies: list[Reply]) -> int:
        same_steps = sum(1 for _ in itertools.takewhile(bool, map(operator.is_, self.steps, steps)))
        same_replies = sum(1 for _ in itertools.takewhile(bool, map(operator.is_, self.replies, replies)))
        return min(same_steps, same_replies + 1, len(self._ends))

    def _describe(self, context: Context, records: list[Record]) -> None:
        added = Counter(self.conversation.prefix.added_chars)
        for feature, text in (note for record in records[max(self._first - 1, 0) :] for note in record.notes):
            added[feature] += len(text)
        self._state = next((record.state for record in reversed(records) if record.state is not None), {})
        context.id, context.added_chars, context.state = (
            self.conversation.id,
            added,
            copy.deepcopy(self._state),
        )
        context.turns, context.memo = self._transcript.turns, self._transcript.memo
        if records and records[-1].usage is not None:
            context.last_usage, context.idle_seconds = records[-1].usage, time.time() - self.replies[-1].at

    def _texts_of(self, step: str) -> Texts:
        if step not in self._texts:
            self._texts[step] = Texts(
                self.conversation.id, step, self._store.texts(self.conversation.id, step)
            )
        self._touched.add(self._texts[step])
        return self._texts[step]

    def _append_step(self, at: int, shape: Shape) -> None:
        step, transcript = self.steps[at], self._transcript
        if at == 0:
            summary = self.replies[self._first - 1].record.summary if self._first else None
            self._append_opening(summary, shape)
            return
        if at < self._first:
            return
        record, texts = self.replies[at - 1].record, self._texts_of(self.replies[at - 1].id)
        transcript.segments[-1].notes = record.notes
        runs, user_side = [(True, step.model_side)], step.user_side
        if record.messages:
            runs = recognise.runs_of(self.dialect, self._recorded(record.messages, step))
            last_reply = runs[-1][1] if runs and runs[-1][0] else []
            if last_reply:
                runs[-1] = True, self.dialect.carry_marks(step.model_side, last_reply)
                user_side = self.dialect.with_answers(
                    last_reply, record.answers or self._theirs(last_reply), user_side
                )
        for number, (is_model, run) in enumerate(runs, 1):
            segment = transcript.append(run, texts, shape, is_model=is_model)
            segment.turn.hidden = number < len(runs) or not is_model
        if user_side:
            transcript.append(user_side, texts, shape, is_model=False)

    def _theirs(self, reply: list[Json]) -> list[None]:
        return [None] * len(self.dialect.content_of(reply).calls)

    def _append_opening(self, summary: str | None, shape: Shape) -> None:
        opening = self.steps[0].user_side
        if summary:
            opening = self.dialect.set_up(opening) + self.dialect.with_text([], summary)
        self._transcript.append(opening, self._texts_of(self.conversation.id), shape, is_model=False)

    def _recorded(self, messages: list[Json], step: Step) -> list[Json]:
        """Reasoning that the agent has dropped must not come back."""
        if self.dialect.content_of(step.model_side).signatures:
            return messages
        return self.dialect.without_reasoning(messages)

    def apply(self, context: Context) -> None:
        """Take in what `prepare` changed."""
        transcript, revised = self._transcript, set(context.revised)
        for segment in transcript.segments if revised else ():
            if changed := revised.intersection(segment.turn.results):
                for result in changed:
                    segment.texts.record(result, transcript.redaction)
                self._touched.add(segment.texts)
                transcript.render(segment)
        if context.summary:
            self.pending.summary = context.redact(context.summary)
            transcript.rewind(0, transcript.redaction)
            self._append_opening(self.pending.summary, unshaped)
            self._ends, context.turns = [], transcript.turns
            context.tuning.cache_after = context.tuning.cache_until = None

    def add_notes(self, notes: list[tuple[str, str]], context: Context) -> None:
        if self._transcript.turns[-1].role == "user":  # not after a reply that the agent has begun itself
            self.pending.notes = self._transcript.segments[-1].notes = notes
            for feature, text in notes:
                context.added_chars[feature] = context.added_chars.get(feature, 0) + len(text)

    def add_turn(self, messages: list[Json], shape: Shape, *, is_model: bool) -> Turn:
        """A turn of the reply to come. Ours must be redacted already."""
        if not messages:
            return Turn("model")
        if not is_model:
            self._transcript.turns[-1].hidden = self._transcript.turns[-1].role == "model"
        texts = self._texts_of(self._pending_id)
        segment = self._transcript.append(messages, texts, shape, is_model=is_model)
        segment.turn.hidden = not is_model
        return segment.turn

    def forget_reasoning(self) -> None:
        self.pending.forgot = len(list(self._own_segments()))

    def _own_segments(self) -> Iterator[int]:
        """The positions of the turns of the reply to come, last first."""
        segments = self._transcript.segments
        backwards = range(len(segments) - 1, -1, -1)
        return itertools.takewhile(lambda at: segments[at].texts.step == self._pending_id, backwards)

    def _forgotten(self) -> int:
        """How many turns are sent without their reasoning."""
        if self.pending.forgot is not None:
            return len(self._transcript.segments) - len(list(self._own_segments())) + self.pending.forgot
        for at in reversed(range(len(self._ends) - 1)):
            if (forgot := self.replies[at].record.forgot) is not None:
                return self._ends[at] + forgot
        return 0

    def outgoing(self, request: Json, context: Context) -> Json:
        """The request with the provider's history, and with nothing in it unredacted."""
        messages: list[Json] = []
        ends: dict[Turn | None, int] = {}
        forgotten = self._forgotten()
        for at, segment in enumerate(self._transcript.segments):
            sent = self.dialect.without_reasoning(segment.sent) if at < forgotten else segment.sent
            for _, note in segment.notes:
                sent = self.dialect.with_text(sent, note)
            messages += sent
            ends[segment.turn] = len(messages) - 1
        request = self._with_redacted_head(request)
        if messages != self._messages:
            request[self.dialect.history_key] = messages

        tuning = context.tuning
        until = ends.get(tuning.cache_until)
        if until is None and context.cache_seconds and (self.pending.summary or any(self._own_segments())):
            until = len(messages) - 1  # the agent's last mark does not reach our turns
        return self.dialect.with_marks(request, Marks(ends.get(tuning.cache_after), until, tuning.cache_ttl))

    def _with_redacted_head(self, request: Json) -> Json:
        texts, redaction = self._texts_of(self.conversation.id), self._transcript.redaction
        head = dict(request)
        for key, value in request.items():
            if key != self.dialect.history_key:
                if key not in self._head or self._head[key][0] != value:
                    hidden = map_strings(
                        {key: value}, lambda _, raw: texts.redacted(raw, redaction, record_unchanged=False)
                    )
                    self._head[key] = value, hidden[key]
                head[key] = self._head[key][1]
        return head

    def record(
        self,
        shown: list[Json],
        answers: Sequence[Answer | None],
        usage: Usage,
        state: Json,
        *,
        is_altered: bool,
    ) -> None:
        """Before the agent can act on a reply. `shown` is its version."""
        record = self.pending
        record.usage, record.state = usage, copy.deepcopy(state) if state != self._state else None
        if is_altered:
            own = [self._transcript.segments[at] for at in self._own_segments()][::-1]
            record.messages = [m for s in own for m in (s.sent if s.turn.role == "model" else s.source)]
            record.answers = list(answers) if any(answers) else []
        mark = recognise.fingerprint(self.dialect, shown, self.steps[-1].user_side)
        self._new_reply(self._pending_id, self.replies, mark, record)
        self.save()

    def save(self) -> None:
        replies, self._unsaved = self._unsaved, []
        touched, self._touched = self._touched, set()
        self._store.save(
            self.conversation, replies, [row for texts in touched for row in texts.take_unsaved()]
        )
