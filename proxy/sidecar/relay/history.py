"""From the agent's history, as each request brings it, to the provider's."""

import copy
import itertools
import operator
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.dialects.base import Dialect
from sidecar.features.base import Context
from sidecar.jsonio import Json
from sidecar.ledger.history import Record, Reply
from sidecar.relay import recognise
from sidecar.relay.journal import Journal
from sidecar.relay.recognise import Step
from sidecar.relay.texts import Head, Redaction
from sidecar.relay.transcript import Shape, Transcript, unshaped


@dataclass(slots=True)
class Recognised:
    """A request's history, with the recorded reply for each step after the first, where there is one."""

    steps: list[Step]
    replies: list[Reply | None]


class History:
    """One conversation. It is kept between requests, so that the work for each is only for what is new."""

    def __init__(self, dialect: Dialect, journal: Journal) -> None:
        self.dialect = dialect
        self.journal = journal
        self.conversation = journal.conversation
        self.transcript = Transcript(dialect)
        self.head = Head()
        # Of the last request:
        self.size = 0  # in bytes
        self.messages: list[Json] = []
        self.steps: list[Step] = []
        self.replies: list[Reply] = []
        self.state: Json = {}
        self.ends: list[int] = []  # for each step, the length of the transcript after it
        self._model = ""
        self._first = 0  # the steps before this one are summarised

    def steps_shared_with(self, messages: list[Json]) -> int:
        """How many whole steps the last request has in common with this one."""
        others = itertools.compress(itertools.count(), map(operator.is_not, self.messages, messages))
        differences = (at for at in others if self.messages[at] != messages[at])
        common = next(differences, min(len(self.messages), len(messages)))
        shared = len(self.steps)
        while shared and self.steps[shared - 1].end >= common:
            shared -= 1
        return shared

    def load(self, found: Recognised, context: Context, redaction: Redaction, shape: Shape) -> None:
        """Work out the provider's history for a request, and show it in the context."""
        replies = self._complete(found)
        records = [reply.record for reply in replies]
        first = max((at for at, r in enumerate(records, 1) if r.summary and r.position == at), default=0)
        kept = min(_same(self.steps, found.steps), _same(self.replies, replies) + 1, len(self.ends))
        if (first, context.model, redaction.is_on) != (
            self._first,
            self._model,
            self.transcript.redaction.is_on,
        ):
            kept, self.head, self._model = 0, Head(), context.model
        self.messages = [m for step in found.steps for m in (*step.model_side, *step.user_side)]
        self.steps, self.replies, self._first, self.ends = found.steps, replies, first, self.ends[:kept]
        self.transcript.rewind(self.ends[-1] if kept else 0, redaction)
        self._describe(context, records)

        for at in range(kept, len(self.steps)):
            if at == 0:
                self._append_opening(records[first - 1].summary if first else None, shape)
            elif at >= first:
                is_frozen = context.binds_history and at < len(replies)
                self._append_step(self.steps[at], replies[at - 1], unshaped if is_frozen else shape)
            self.ends.append(len(self.transcript.segments))
        self.transcript.settle()

    def summarise(self, summary: str, context: Context) -> None:
        """Put a summary in the place of everything so far."""
        self.transcript.rewind(0, self.transcript.redaction)
        self._append_opening(summary, unshaped)
        self.ends, context.turns = [], self.transcript.turns

    def id_before(self, position: int) -> str:
        """The parent of the reply at a position, which counts from 1."""
        return self.replies[position - 2].id if position > 1 else self.conversation.id

    def forgotten(self) -> int:
        """How many turns have lost their reasoning."""
        for at in reversed(range(len(self.ends) - 1)):
            if (forgot := self.replies[at].record.forgot) is not None:
                return self.ends[at] + forgot
        return 0

    def _complete(self, found: Recognised) -> list[Reply]:
        """Replies that we did not see get an empty record, so that what follows them can be recorded."""
        replies: list[Reply] = []
        for step, reply in zip(found.steps[1:], found.replies, strict=True):
            if reply is None:
                assert step.fingerprint is not None
                mark, parent = step.fingerprint, replies[-1].id if replies else self.conversation.id
                reply = self.journal.add_reply(
                    self.journal.new_step(), parent, mark.outline, mark.detail, Record()
                )
            replies.append(reply)
        return replies

    def _describe(self, context: Context, records: list[Record]) -> None:
        added = Counter(self.conversation.prefix.added_chars)
        for feature, text in (note for record in records[max(self._first - 1, 0) :] for note in record.notes):
            added[feature] += len(text)
        self.state = next((record.state for record in reversed(records) if record.state is not None), {})
        context.added_chars, context.state = added, copy.deepcopy(self.state)
        context.turns, context.memo = self.transcript.turns, self.transcript.memo
        if records and records[-1].usage is not None:
            context.last_usage, context.idle_seconds = records[-1].usage, time.time() - self.replies[-1].at

    def _append_opening(self, summary: str | None, shape: Shape) -> None:
        opening = self.steps[0].user_side
        if summary:
            opening = self.dialect.set_up(opening) + self.dialect.with_text([], summary)
        self.transcript.append(opening, self.journal.texts_of(self.conversation.id), shape, is_model=False)

    def _append_step(self, step: Step, reply: Reply, shape: Shape) -> None:
        self.transcript.segments[-1].notes = reply.record.notes
        texts = self.journal.texts_of(reply.id)
        runs, user_side = self._as_sent(step, reply.record)
        for number, (is_model, run) in enumerate(runs, 1):
            segment = self.transcript.append(run, texts, shape, is_model=is_model)
            segment.turn.hidden = number < len(runs) or not is_model
        if user_side:
            self.transcript.append(user_side, texts, shape, is_model=False)

    def _as_sent(self, step: Step, record: Record) -> tuple[list[tuple[bool, list[Json]]], list[Json]]:
        """The turns that the agent's version of a reply stands for, and the messages that follow them."""
        dialect = self.dialect
        if not record.messages:
            return [(True, step.model_side)], step.user_side
        runs = recognise.runs_of(dialect, self._recorded(step, record))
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
        else:  # another model may refuse it
            is_stale = record.model != self._model
        return self.dialect.without_reasoning(record.messages) if is_stale else record.messages


def _same(old: Sequence[object], new: Sequence[object]) -> int:
    """How many objects two lists begin with alike."""
    return sum(itertools.takewhile(bool, map(operator.is_, old, new)))
