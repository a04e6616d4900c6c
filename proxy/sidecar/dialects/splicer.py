"""Joining several upstream replies into the one reply that the agent sees. There is no I/O here.

For each upstream reply: `begin`, then `feed` its frames, then `reply` to read it and `release` to pass on
what was held. After the last, `close`. Each returns the bytes that the agent may have at that point.

A reply is a list of parts. Text and reasoning stream through. From the first tool call on, parts are held:
an agent runs a call the moment it sees it, and only the reply's end says whether the call may be run.
A call always leaves in frames of our own making, so the agent gets exactly what was judged.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sidecar.conversation import Call, Usage
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

# paused: only the agent can carry it on. cut: by the output limit, a refusal, or anything else unusual.
Ending = Literal["finished", "paused", "cut"]


class ProviderError(BrokenReply):
    """The provider answered 200, and then sent an error."""

    def __init__(self, body: Json, event: bytes | None = None) -> None:
        super().__init__("the provider's reply ended with an error")
        self.body = body
        self.event = event  # for the agent's stream, if the error came in one


@dataclass(slots=True, eq=False)
class Part:
    value: Json  # in the provider's own form, as far as it has come
    is_call: bool
    is_held: bool
    frames: list[Frame] = field(default_factory=list)
    index: int | None = None  # in the agent's reply
    pieces: dict[str, list[str]] = field(default_factory=dict)  # deltas, by the field that they extend

    def extend(self, key: str, piece: str) -> None:
        self.pieces.setdefault(key, []).append(piece)

    def join(self, target: Json) -> None:
        for key, pieces in self.pieces.items():
            target[key] = (target.get(key) or "") + "".join(pieces)
        self.pieces = {}


@dataclass(frozen=True, slots=True)
class Reply:
    messages: list[Json]
    calls: list[Call]
    ending: Ending
    usage: Usage


class Splicer(ABC):
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.shown: list[Part] = []
        self.holding = False
        self.ending: Ending | None = None
        self.usage: Json = {}
        self.is_altered = False  # the agent's reply is not simply the provider's

    def begin(self, *, hold_text: bool = False) -> None:
        self.is_altered |= self.ending is not None
        self.parts, self.ending, self.holding = [], None, hold_text

    @abstractmethod
    def feed(self, frame: Frame) -> bytes: ...

    def feed_document(self, document: Any) -> bytes:
        """A reply that was not streamed."""
        if isinstance(document, dict) and document.get("error"):
            raise ProviderError(document)
        return b"".join(self.feed(frame) for frame in self.frames_of_document(document))

    def reply(self) -> Reply:
        if self.ending is None:
            raise BrokenReply("the provider's reply ended early")
        self.complete()
        if self.ending == "cut" and any(part.is_call for part in self.parts):  # it may lack its end
            self.parts, self.is_altered = [part for part in self.parts if not part.is_call], True
        calls = [self.call_of(part.value) for part in self.parts if part.is_call]
        return Reply(self.messages_of(self.parts), calls, self.ending, self.read_usage())

    def release(self, calls: Sequence[Call | None], *, keep_text: bool = True) -> bytes:
        """`calls` has, for each call of the reply, what the agent is to get."""
        output: list[bytes] = []
        wanted = iter(calls)
        for part in (part for part in self.parts if part.is_held):
            call = next(wanted) if part.is_call else None
            if call is None and (part.is_call or not keep_text):
                self.is_altered = True
                continue
            if call is not None:
                if call != self.call_of(part.value):
                    part.value, self.is_altered = self.with_args(part.value, call.args), True
                part.frames = list(self.frames_of_call(part.value))
            part.is_held = False
            output += [self.show(part, frame) for frame in part.frames]
        return b"".join(output)

    def messages_so_far(self) -> list[Json]:
        """What the agent has been sent of an upstream reply that will not be finished."""
        self.complete()
        return self.messages_of([part for part in self.parts if not part.is_held])

    def shown_messages(self) -> list[Json]:
        return self.messages_of(self.shown)

    @abstractmethod
    def close(self) -> bytes: ...

    @abstractmethod
    def document(self) -> Any:
        """The agent's whole reply, for one that is not streamed."""

    def reply_id(self) -> str | None:
        """The id by which a later request may name this reply instead of sending the history."""
        return None

    @abstractmethod
    def keepalive(self, *, emphatic: bool) -> bytes:
        """A real event that adds nothing. Comments break some agents, and others time out despite them.

        omp's idle timer ignores some empty events too; it heeds an emphatic one.
        """

    @abstractmethod
    def failure(self, error: Json) -> bytes:
        """An error body, as the event that ends a stream."""

    # For subclasses.

    @property
    def shows_calls(self) -> bool:
        return any(part.is_call for part in self.shown)

    def add(self, value: Json, *, is_call: bool = False) -> Part:
        self.holding |= is_call
        self.parts.append(Part(value, is_call, self.holding))
        return self.parts[-1]

    def show(self, part: Part, frame: Frame) -> bytes:
        """The frame for the agent; nothing while its part is held."""
        if part.is_held:
            if not part.is_call:
                part.frames.append(frame)
            return b""
        if part.index is None:
            part.index = len(self.shown)
            self.shown.append(part)
        return self.renumbered(part, frame)

    @abstractmethod
    def renumbered(self, part: Part, frame: Frame) -> bytes: ...

    def complete(self) -> None:  # noqa: B027
        """Where parts come in pieces: join them, now that the reply has ended."""

    @abstractmethod
    def messages_of(self, parts: list[Part]) -> list[Json]: ...

    @abstractmethod
    def call_of(self, value: Json) -> Call: ...

    @abstractmethod
    def with_args(self, value: Json, args: Json) -> Json: ...

    @abstractmethod
    def frames_of_call(self, value: Json) -> Iterable[Frame]: ...

    @abstractmethod
    def frames_of_document(self, document: Any) -> Iterable[Frame]: ...

    @abstractmethod
    def read_usage(self) -> Usage: ...


def count(usage: Json, *keys: str) -> int:
    """A figure that may be absent or null at any level."""
    value: Any = usage
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) else 0
