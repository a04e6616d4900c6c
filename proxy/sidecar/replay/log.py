"""One agent's log, as the conversations that it holds."""

from collections.abc import Hashable
from dataclasses import astuple, dataclass, field

from sidecar.conversation import Call, Result, Turn, Usage
from sidecar.dialects.base import Content

_MAX_TOKENS = 10**9
_MAX_SECONDS = 1800  # a reply that comes later than this was asked for again, as after a night's sleep


@dataclass(slots=True)
class Step:
    """What one request added to the history, and the model's reply."""

    request: Turn
    reply: Turn
    id: str
    model: str
    at: float | None  # when the request left, in epoch seconds
    seconds: float = 0  # until the reply was written to the log
    usage: Usage | None = None
    folder: str = ""  # where the agent was working, on the machine that wrote the log
    is_cut: bool = False  # the reply was interrupted, or ended in an error
    changed_tools: bool = False  # the provider blamed a miss of its cache on that
    identity: Hashable = None  # the same in every log that holds this reply; None if nothing shows that
    is_copy: bool = False  # of an earlier log, by a fork or a resume: it is history, and was not paid again


@dataclass(slots=True)
class Log:
    agent: str = ""
    is_subagent: bool = False
    folder: str = ""  # the latest
    conversations: list[list[Step]] = field(default_factory=lambda: [[]])
    broken_lines: int = 0  # half-written, or not in the form that their type has
    other_lines: int = 0  # of a type that holds no message, or that we do not know
    _waiting: Turn = field(default_factory=lambda: Turn("user"))
    _calls: dict[str, Call] = field(default_factory=dict)
    _results: int = 0
    _heard_at: float | None = None

    @property
    def last(self) -> Step | None:
        return self.conversations[-1][-1] if self.conversations[-1] else None

    def heard(self, content: Content, at: float | None = None) -> None:
        """The user's words, or the results of calls."""
        self._heard_at = at or self._heard_at
        self._waiting.text = _joined(self._waiting.text, content)
        for found in content.results:
            call = self._calls.get(found.call_id) or Call(found.call_id, found.name, {})
            self._results += 1
            self._waiting.results.append(
                Result(call, found.text, found.text, found.is_error, f"#{self._results}")
            )

    def said(self, content: Content, reply_id: str, model: str, at: float | None) -> Step:
        """A reply, or more of the last one: that has the same id or, with no ids, nothing came between."""
        if not all(isinstance(call.name, str) for call in content.calls):
            raise ValueError("a call has no name")
        steps, waiting = self.conversations[-1], self._waiting
        if not steps or (reply_id != steps[-1].id if reply_id else waiting.text or waiting.results):
            left = self._heard_at if at and self._heard_at and 0 <= at - self._heard_at < _MAX_SECONDS else at
            steps.append(Step(waiting, Turn("model"), reply_id, model, left, folder=self.folder))
            steps[-1].identity = (reply_id, at) if reply_id and at else None
            self._waiting, self._heard_at = Turn("user"), None
        step = steps[-1]
        step.seconds = max(at - step.at, step.seconds) if at and step.at else step.seconds
        step.reply.text = _joined(step.reply.text, content)
        step.reply.calls += content.calls
        self._calls |= {call.id: call for call in content.calls}
        return step

    def interrupted(self) -> None:
        if self.last and not (self._waiting.text or self._waiting.results):
            self.last.is_cut = True

    def has_answer(self, call_id: str) -> bool:
        return any(result.call.id == call_id for result in self._waiting.results)

    def billed(self, usage: Usage) -> None:
        """For the last reply."""
        if not all(0 <= tokens <= _MAX_TOKENS for tokens in astuple(usage)[:6]):
            raise ValueError("no request has such a count")
        if usage.prompt and self.last:
            self.last.usage = usage

    def start_over(self) -> None:
        """The agent has compacted its history, or another session begins."""
        self.conversations.append([])
        self._waiting = Turn("user")


def _joined(text: str, content: Content) -> str:
    return "\n".join(filter(None, [text, *content.prose]))
