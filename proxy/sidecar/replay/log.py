"""One agent's log, as the conversations that it holds."""

from dataclasses import astuple, dataclass, field

from sidecar.conversation import Call, Result, Turn, Usage
from sidecar.dialects.base import Content

_MAX_TOKENS = 10**9


@dataclass(slots=True)
class Step:
    """What one request added to the history, and the model's reply."""

    request: Turn
    reply: Turn
    id: str
    model: str
    at: float | None
    usage: Usage | None = None


@dataclass(slots=True)
class Log:
    agent: str = ""
    conversations: list[list[Step]] = field(default_factory=lambda: [[]])
    broken_lines: int = 0  # half-written, or not in the form that their type has
    other_lines: int = 0  # of a type that holds no message, or that we do not know
    _waiting: Turn = field(default_factory=lambda: Turn("user"))
    _calls: dict[str, Call] = field(default_factory=dict)
    _results: int = 0

    def heard(self, content: Content) -> None:
        """The user's words, or the results of calls."""
        self._waiting.text += "\n".join(content.prose)
        for found in content.results:
            call = self._calls.get(found.call_id) or Call(found.call_id, found.name, {})
            self._results += 1
            self._waiting.results.append(
                Result(call, found.text, found.text, found.is_error, f"#{self._results}")
            )

    def said(self, content: Content, reply_id: str, model: str, at: float | None) -> None:
        """A reply, or more of the last one: that has the same id or, with no ids, nothing came between."""
        if not all(isinstance(call.name, str) for call in content.calls):
            raise ValueError("a call has no name")
        steps, waiting = self.conversations[-1], self._waiting
        if not steps or (reply_id != steps[-1].id if reply_id else waiting.text or waiting.results):
            steps.append(Step(waiting, Turn("model"), reply_id, model, at))
            self._waiting = Turn("user")
        steps[-1].reply.text += "\n".join(content.prose)
        steps[-1].reply.calls += content.calls
        self._calls |= {call.id: call for call in content.calls}

    def has_answer(self, call_id: str) -> bool:
        return any(result.call.id == call_id for result in self._waiting.results)

    def billed(self, usage: Usage) -> None:
        """For the last reply."""
        if not all(0 <= tokens <= _MAX_TOKENS for tokens in astuple(usage)):
            raise ValueError("no request has such a count")
        if usage.prompt and self.conversations[-1]:
            self.conversations[-1][-1].usage = usage

    def start_over(self) -> None:
        """The agent has compacted its history, or another session begins."""
        self.conversations.append([])
        self._waiting = Turn("user")
