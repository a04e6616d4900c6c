"""What one request adds to a history: revisions, notes, and the turns of the reply to come."""

import copy
import itertools
from collections.abc import Sequence
from typing import Literal, get_args

from sidecar import models
from sidecar.conversation import Answer, Changes, Turn, Usage
from sidecar.dialects.base import Marks
from sidecar.dialects.strings import map_strings
from sidecar.history.rebuilding import History, Segment, Shape
from sidecar.history.recording import new_id
from sidecar.history.steps import Fingerprint, alias_of, fingerprint, first_words
from sidecar.jsonio import Json
from sidecar.ledger.history import INTERRUPTED, Record

NO_REPLY = "(no reply)"  # stands in for an empty turn, which providers do not take back

# The kinds of change that can be left out for a provider which refuses them. Redaction is not one.
type Change = Literal["tuning", "prompt", "tools", "history"]
EVERYTHING: frozenset[Change] = frozenset(get_args(Change.__value__))


class Extension:
    """`outgoing` and the `add` methods take turns while the provider is asked. Then it is recorded."""

    def __init__(self, history: History, body: Json, changes: Changes, shape: Shape) -> None:
        self._history, self._body, self._changes, self._shape = history, body, changes, shape
        self._dialect, self._recorder = history.dialect, history.recorder
        self._conversation, self._redact = history.conversation, history.redact
        self._id = self._recorder.new_step()
        self.prefix = history.origin.prefix
        self.has_forgotten = False
        self._loaded = len(history.segments)
        # After a pause or a prefill, the agent will send the reply and its beginning back as one turn.
        self._begun = [] if history.steps[-1].user_side else history.steps[-1].model_side
        if self._begun:
            self.record = copy.copy(history.replies[-1].record)
            self.record.position, self._start = len(history.replies), history.ends[-2]
        else:
            self.record, self._start = Record(position=len(history.steps)), len(self._history.segments)

    def apply(self) -> None:
        """Take in what `prepare` changed."""
        changes, history, revised = self._changes, self._history, set(self._changes.revised)
        for segment in history.segments if revised else ():
            if changed := revised.intersection(segment.turn.results):
                for result in changed:
                    self._recorder.texts_of(segment.texts.step).record(result, history.redact)
                history.render(segment)
        if changes.summary and not self._begun:
            self.record.summary = self._redact(changes.summary)
            history.summarise(self.record.summary)
            self._start = self._loaded = len(history.segments)
            changes.cache_after = changes.cache_until = None

    def add_notes(self, notes: list[tuple[str, str]]) -> None:
        if not self._begun:
            self.record.notes = self._history.segments[-1].notes = notes
            for feature, text in notes:
                self._conversation.added_chars[feature] += len(text)

    def add_reply(self, messages: list[Json]) -> Turn:
        return self._add(self._dialect.replayable(self._body, messages), is_model=True)

    def add_ours(self, messages: list[Json]) -> None:
        """Answers or an objection, redacted already. They hide the model's turn from the agent."""
        if not self._history.segments[-1].source:
            self._history.pop()
            self._add(self._dialect.model_turn(NO_REPLY), is_model=True)
        self._conversation.turns[-1].hidden = True
        self._add(messages, is_model=False).hidden = True

    def _add(self, messages: list[Json], *, is_model: bool) -> Turn:
        texts = self._recorder.texts_of(self._id)
        return self._history.append(messages, texts, self._shape, is_model=is_model).turn

    def forget_reasoning(self) -> None:
        self.record.forgot, self.has_forgotten = len(self._own()), True

    def _own(self) -> list[Segment]:
        return self._history.segments[self._start :]

    def outgoing(self, off: frozenset[Change], *, steered: bool) -> Json:
        """The request for the provider: its own history, our additions, and nothing unredacted."""
        dialect, prefix, history = self._dialect, self.prefix, self._history
        texts = self._recorder.texts_of(history.conversation.id)
        request = history.head.redacted(self._body, dialect.history_key, texts, history.redact)
        # Without our tools, what was cut could not be recalled.
        if "history" in off or ("tools" in off and prefix.tools):
            messages, marks = self._agents_history(), Marks()
        else:
            messages, marks = self._providers_history(with_notes="prompt" not in off)
        if messages != history.messages:
            request[dialect.history_key] = messages
        if "tuning" not in off:
            request = dialect.with_marks(request, marks)
            if effort := self._changes.effort:
                budget = models.family_of(history.model).budgets.get(effort)
                request = dialect.with_effort(request, effort, budget)
        if steered and prefix.overlay and "prompt" not in off:
            request = dialect.with_overlay(request, prefix.overlay)
        if steered and (prefix.tools or prefix.withdrawn) and "tools" not in off:
            taken = dialect.tool_names(request)
            added = [tool for tool in prefix.tools if tool.name not in taken]
            request = dialect.with_tools(request, added, prefix.withdrawn)
        return request

    def _providers_history(self, *, with_notes: bool) -> tuple[list[Json], Marks]:
        dialect, history, changes = self._dialect, self._history, self._changes
        forgotten = history.forgotten() if self.record.forgot is None else self._start + self.record.forgot
        messages: list[Json] = []
        ends: dict[Turn | None, int] = {}
        for at, segment in enumerate(self._history.segments):
            sent = dialect.without_reasoning(segment.sent) if at < forgotten else segment.sent
            for _, note in segment.notes if with_notes else ():
                sent = dialect.with_text(sent, note)
            messages += sent
            ends[segment.turn] = len(messages) - 1
        until = ends.get(changes.cache_until)
        has_ours = self.record.summary or self._conversation.turns[-1].hidden
        if until is None and has_ours and dialect.cache_seconds(self._body):
            until = len(messages) - 1  # the agent's last mark does not reach our turns
        return messages, Marks(ends.get(changes.cache_after), until, changes.cache_ttl)

    def _agents_history(self) -> list[Json]:
        """Only redacted, and followed by those of this reply's hidden turns that use no tool of ours."""
        dialect, history = self._dialect, self._history
        texts = self._recorder.texts_of(history.conversation.id)
        records = [*(reply.record for reply in history.replies), self.record]
        forgotten = max((at for at, record in enumerate(records, 1) if record.forgot is not None), default=0)
        messages: list[Json] = []
        for at, step in enumerate(history.steps):
            reply = dialect.without_reasoning(step.model_side) if at < forgotten else step.model_side
            messages += [
                map_strings(
                    message, lambda _, raw: texts.redacted(raw, history.redact, record_unchanged=False)
                )
                for message in (*reply, *step.user_side)
            ]
        ours = {tool.name for tool in self.prefix.tools}
        for said, answered in itertools.pairwise(history.segments[self._loaded :]):
            if said.turn.role == "model" and not any(call.name in ours for call in said.turn.calls):
                messages += dialect.without_reasoning(said.sent) if self.has_forgotten else said.sent
                messages += answered.sent
        return messages

    def finish(
        self, shown: list[Json], answers: Sequence[Answer | None], usage: Usage, *, is_altered: bool
    ) -> None:
        """Record the reply, before the agent can act on it. `shown` is its version."""
        self.record.usage, self.record.answers = usage, list(answers) if any(answers) else []
        if is_altered or self.record.messages:
            self.record.messages = self._messages_of(self._own())
        mark = self._fingerprint(shown)
        for item in self._dialect.stored_ids(self._body, shown):
            self._recorder.add_reply(new_id(), self._id, alias_of(item), "", Record())
        self._save(mark.outline, mark.detail, shown)

    def interrupt(self, shown: list[Json], last_round: list[Json]) -> None:
        """Record a reply that will not be finished, as the agent may keep any beginning of it."""
        own = self._own()
        while own and own[-1].turn.role == "model":  # its calls have no answers
            own.pop()
        words = self._redact("".join(self._dialect.content_of(last_round).prose))
        last = self._dialect.model_turn(words if words.strip() else NO_REPLY)
        self.record.messages, self.record.answers = self._messages_of(own) + last if own else None, []
        said = "".join(self._dialect.content_of(self._begun + shown).prose)
        self.record.first_words = first_words(self._redact(said))
        self._save(INTERRUPTED, self._fingerprint(shown).detail, shown)

    def _fingerprint(self, shown: list[Json]) -> Fingerprint:
        asked = self._history.steps[self.record.position - 1].user_side
        return fingerprint(self._dialect, self._begun + shown, asked)

    def _messages_of(self, segments: list[Segment]) -> list[Json]:
        messages = (m for s in segments for m in (s.sent if s.turn.role == "model" else s.source))
        # A reply may open with the provider's own summary, which the agent keeps as input.
        reply = itertools.dropwhile(lambda message: not self._dialect.is_model(message), messages)
        return [self._dialect.unmarked(message) for message in reply]

    def _save(self, outline: str, detail: str, shown: list[Json]) -> None:
        record, state = self.record, self._conversation.recorded
        if state != self._history.recorded:
            record.state = copy.deepcopy(state)
        if record.messages:
            record.model = self._history.model
            record.shows_reasoning = any(self._dialect.content_of(self._begun + shown).signatures)
        self._recorder.add_reply(self._id, self._history.id_before(record.position), outline, detail, record)
        self._recorder.save()
