"""Joining the provider's replies into the one reply that the agent sees. There is no I/O here.

For each of the provider's replies: `begin`, `feed` its bytes, `end` to read it, and `release` what was held.

Frames leave in the order in which they came. Text and reasoning stream through, but from the first sign of
a tool call, or of the reply's end, every frame is held: an agent runs a call the moment it sees it.

Until something is stopped, served or rewritten, the agent gets the provider's own bytes and no others, so
a dialect that misreads a reply cannot change it. After that the reply `is_altered`: its parts are numbered
anew, only the last ending is passed on, and each call is written out as it was judged.
"""

import contextlib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from sidecar import jsonio
from sidecar.conversation import Call, Usage
from sidecar.dialects.frames import Frame, ServerSentEvents, json_in
from sidecar.dialects.strings import Path, map_strings
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

# paused: only the agent can carry it on. cut: by the output limit, a refusal, or anything else unusual.
Ending = Literal["finished", "paused", "cut"]

_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
_ESCAPED_LETTER = rb"\\u00[4-7]"
_BLANK = b" \t\r\n\xef\xbb\xbf"  # with a byte order mark


class ProviderError(BrokenReply):
    """The provider answered 200, and then sent an error."""

    def __init__(self, rest: bytes) -> None:
        super().__init__("the provider's reply ended with an error")
        self.rest = rest  # of the agent's reply


@dataclass(slots=True, eq=False)
class Part:
    """A text, a thought, a call, or whatever else a reply is made of."""

    value: Json  # in the provider's own form, once `complete` has joined the pieces
    is_call: bool = False
    is_stray: bool = False  # in the stream, but no part of the message: abandoned, or a second copy
    pieces: list[Any] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)  # what the agent has been sent of its text
    index: int | None = None  # in the agent's reply
    is_done: bool = False
    is_shown: bool = False
    is_dropped: bool = False


class Event(NamedTuple):
    """What a frame says about one part, or about none. A frame may say several such things."""

    data: Json
    part: Part | None = None
    prose: str = ""  # what it adds to the part's text


@dataclass(frozen=True, slots=True)
class Reply:
    messages: list[Json]
    calls: list[Call]
    ending: Ending
    usage: Usage
    strays: list[Call]  # an agent might run these too, but the provider takes no answer to them


class Splicer(ABC):
    framing: ClassVar[type[ServerSentEvents]] = ServerSentEvents
    signs_of_calls: ClassVar[bytes]  # a pattern; what we cannot read is let by only if it has none
    has_one_text: ClassVar[bool] = False  # agents join the texts of all rounds, so a gap must part them
    last_frame: ClassVar[bytes] = b""

    def __init__(self) -> None:
        self.shown: list[Part] = []
        self.usage: Json = {}  # of this round
        self._earlier_usage: Json = {}
        self.is_altered = False  # the agent's reply is not simply the provider's
        self.streams: bool | None = None  # to the agent, as the first reply did; None until that is known
        self._has_prose = False
        self.begin()

    def begin(self, *, hold_text: bool = False, hold_from: tuple[str, ...] = ()) -> None:
        """Text is held too with `hold_text`, and from where it first says one of `hold_from`."""
        self._earlier_usage, self.usage = self.last_usage, {}
        self.parts: list[Part] = []
        self.ending: Ending | None = None
        self.error: Json | None = None
        self.holding = self.is_last = False
        self._hold_text, self._hold_from, self._tail = hold_text, hold_from, ""
        self._held: list[tuple[Frame, list[Event]]] = []
        self._frames, self._body = self.framing(), bytearray()
        self._is_stream: bool | None = None
        self._is_complete = self._is_readable = False
        self._needs_gap = self.has_one_text and self._has_prose

    def feed(self, chunk: bytes) -> bytes:
        """What the agent may have now. The first bytes tell a stream from a document, as headers may not."""
        if not self._is_stream:
            self._body += chunk
            if self._is_stream is None and (start := chunk.lstrip(_BLANK)):
                self._is_stream = self.starts_stream(start)
                self.streams = self._is_stream if self.streams is None else self.streams
            if not self._is_stream:
                return b""
            chunk = bytes(self._body)
        output = []
        for frame in self._frames.feed(chunk):
            self._take(frame)
            if not (self.holding or self._may_hold_from_here()):
                output.append(self._flush())
        return b"".join(output)

    def end(self) -> Reply:
        """Raises ProviderError if the reply is one. No call of such a reply reaches the agent."""
        self.streams = bool(self.streams)
        if self._is_stream:
            for frame in self._frames.finish():
                self._take(frame)
        else:
            self._take_document(json_in(bytes(self._body)))
        reply = self._reply()
        if self.error is not None:
            raise ProviderError(self._release_error(self.error, len(reply.calls)))
        if self.is_altered and not self._is_readable:
            raise BrokenReply("the provider's reply cannot be read")
        return reply

    def reword(self, change: Callable[[str], str]) -> None:
        """Give the agent `change` of each text, as far as that text is still held. Call it after `end`."""
        held: dict[Part, list[str]] = {}
        for event in (event for _, events in self._held for event in events if event.prose):
            assert event.part is not None
            held.setdefault(event.part, []).append(event.prose)
        for part, pieces in held.items():
            sent, old = "".join(part.prose), "".join(pieces)
            whole = change(sent + old)
            if (new := whole[len(sent) :] if whole.startswith(sent) else change(old)) != old:
                self._reword(part, new, change)

    def release(self, calls: Sequence[Call | None], *, is_last: bool = True, keep_text: bool = True) -> bytes:
        """The rest of this round. `calls` has, for each call of the reply, what the agent is to get.

        Strays are left out of any reply that `is_altered`.
        """
        self.is_last = is_last
        for part, call in zip(self._calls(), calls, strict=True):
            part.is_dropped = call is None
            if call and call != self.call_of(part.value):
                part.value, self.is_altered = self.with_call(part.value, call), True
        for part in self.parts:
            part.is_dropped |= not (keep_text or part.is_call or part.is_shown)
        self.is_altered |= not is_last or any(part.is_dropped for part in self.parts)
        rest = self._flush()
        if self.streams:
            return rest + (self.last_frame if is_last and not self._is_stream else b"")
        if not is_last:
            return b""
        with _readable():
            return jsonio.dumps(self.document()) if self.is_altered else bytes(self._body)

    def say(self, document: Json, *, streams: bool) -> tuple[Reply, bytes]:
        """End the agent's reply with one of the sidecar's own."""
        self.begin()
        self.is_altered, self.streams = True, streams if self.streams is None else self.streams
        self._take_document(document)
        return self._reply(), self.release([])

    def interject(self, document: Json) -> bytes:
        """Words of the sidecar's own between two rounds."""
        self.begin()
        self._take_document(document)
        self._reply()
        return self.release([], is_last=False)

    def read_whole(self, body: bytes) -> Reply:
        """For a reply that is only looked at."""
        self.feed(body)
        reply = self.end()
        self.release(reply.calls)
        return reply

    def messages_so_far(self) -> list[Json]:
        """What the agent has been sent of a reply that will not be finished."""
        return self._messages(part for part in self.parts if part.is_shown)

    def shown_messages(self) -> list[Json]:
        return self._messages(self.shown)

    def carry_on(self, request: Json) -> Json:
        """The next round's request, with any field that the rounds so far call for."""
        return request

    def reply_id(self) -> str | None:
        """The id by which a later request may name this reply instead of sending the history."""
        return None

    def keepalive(self, *, emphatic: bool) -> bytes:
        """A real event that adds nothing. Comments break some agents, and others time out despite them.

        omp's idle timer ignores some empty events too; it heeds an emphatic one.
        """
        data = self.empty_event(emphatic=emphatic)
        return self._frames.encode(data) if data else b""

    def failure(self, error: Json) -> bytes:
        """An error body, as the end of a stream."""
        return b"".join(map(self._frames.encode, self.events_of_error(error)))

    # Taking frames in.

    def _take(self, frame: Frame) -> None:
        events = None
        if frame.is_done:
            self.ending = self.ending or "finished"
        elif frame.data is not None:
            with contextlib.suppress(*_MISSHAPEN):
                events = list(self.read(frame.data))
        if events is None:
            self._check_for_calls(frame.raw or jsonio.dumps(frame.data))
        self._is_readable |= events is not None
        self._held.append((frame, events or []))
        for _, part, prose in events or ():
            self.holding |= part is not None and (part.is_call or self._hold_text)
            if prose and self._hold_from:
                self._tail = self._tail[-max(map(len, self._hold_from)) :] + prose
                self.holding |= any(marker in self._tail for marker in self._hold_from)
        self.holding |= self.ending is not None or self.error is not None

    def _take_document(self, document: Any) -> None:
        try:
            events = list(self.events_of_document(document))
        except _MISSHAPEN:
            events = []
            self._check_for_calls(bytes(self._body))
        for data in events:
            self._take(Frame(b"", data))
        if isinstance(document, dict) and document.get("error"):
            self.error = {"error": document["error"]}

    def _check_for_calls(self, unreadable: bytes) -> None:
        if re.search(b"%s|%s" % (self.signs_of_calls, _ESCAPED_LETTER), unreadable):
            raise BrokenReply("the provider's reply cannot be read, and may hold a tool call")

    def _may_hold_from_here(self) -> bool:
        return any(self._tail.endswith(each[:end]) for each in self._hold_from for end in range(1, len(each)))

    def _calls(self) -> list[Part]:
        return [part for part in self.parts if part.is_call and not part.is_stray]

    def _reply(self) -> Reply:
        with _readable():
            self._complete()
            calls = [self.call_of(part.value) for part in self._calls()]
            strays = [self.call_of(part.value) for part in self.parts if part.is_call and part.is_stray]
        others = [stray for stray in strays if not any(is_same(stray, call) for call in calls)]
        return Reply(self._messages(self.parts), calls, self.ending or "cut", self.read_usage(), others)

    def _complete(self) -> None:
        for part in self.parts if not self._is_complete else ():
            try:
                self.complete(part)
            except _MISSHAPEN:
                if part.is_call:
                    raise
                part.is_stray = True
        self._is_complete = True

    def _messages(self, parts: Iterable[Part]) -> list[Json]:
        with _readable():
            self._complete()
            return self.messages_of([part for part in parts if not part.is_stray])

    def _reword(self, part: Part, text: str, change: Callable[[str], str]) -> None:
        """The first held piece takes the whole text. Some dialects repeat it later."""

        def changed(path: Path, old: str) -> str:
            return old if path[-1] == "thinking" else change(old)

        part.value, self.is_altered = map_strings(part.value, changed), True
        for at, (frame, events) in enumerate(self._held):
            for number, (data, owner, prose) in enumerate(events):
                if owner is part:
                    new = self.with_prose(data, text) if prose else map_strings(data, changed)
                    events[number], text = Event(new, part, prose and text), "" if prose else text
                    self._held[at] = frame._replace(raw=b""), events

    # Passing frames on.

    def _release_error(self, error: Json, calls: int) -> bytes:
        self.is_altered |= any(part.is_call for part in self.parts)
        if self.streams and not self._is_stream:
            return self.failure(error)
        if not self.streams and self.is_altered:
            return jsonio.dumps(error)
        return self.release([None] * calls)

    def _flush(self) -> bytes:
        held, self._held = self._held, []
        if not self.is_altered:
            for event in (event for _, events in held for event in events):
                with contextlib.suppress(*_MISSHAPEN):
                    self._pass(event)  # only to keep count of what the agent has
            return b"".join(frame.raw for frame, _ in held)
        with _readable():
            return b"".join(self._altered(held))

    def _altered(self, held: list[tuple[Frame, list[Event]]]) -> Iterator[bytes]:
        # Parts may overlap. A call goes where it ended, but never before an earlier call.
        ends = {event.part: event for _, events in held for event in events}
        waiting = [part for part in self._calls() if part in ends and not part.is_dropped]
        for frame, events in held:
            passed: list[Json] = []
            for event in events:
                if (part := event.part) is None or not (part.is_call or part.is_dropped):
                    passed += self._pass(event)
                while part is not None and ends[part] is event and part in waiting:
                    call = waiting.pop(0)
                    passed += (
                        d for data in self.events_of_call(call.value) for d in self._pass(Event(data, call))
                    )
            if frame.is_done and not self.is_last:
                continue
            is_kept = frame.raw and passed == [event.data for event in events]
            yield self._frames.ended(frame.raw) if is_kept else b"".join(map(self._frames.encode, passed))

    def _pass(self, event: Event) -> list[Json]:
        data, part, prose = event
        if part is None:
            return self.framed(data)
        if not part.is_shown:
            part.is_shown = True
            self.shown.append(part)
        if prose:
            part.prose.append(prose)
            data = self.with_prose(data, "\n\n" + prose) if self._needs_gap else data
            self._has_prose, self._needs_gap = True, False
        return [self.placed(data, part)]

    # For subclasses.

    @property
    def shows_calls(self) -> bool:
        return any(part.is_call for part in self.shown)

    @property
    def last_usage(self) -> Json:
        """The agent sizes its context by this, so it is no sum, and a reply of our own does not clear it."""
        return self.usage if any(self.usage.values()) else self._earlier_usage or self.usage

    def add(self, value: Json, *, is_call: bool = False, is_stray: bool = False) -> Part:
        self.parts.append(Part(value, is_call, is_stray))
        return self.parts[-1]

    def take_usage(self, figures: object) -> None:
        if figures and isinstance(figures, dict):
            self.usage = figures

    def starts_stream(self, start: bytes) -> bool:
        return start[:1] not in b"{["

    @abstractmethod
    def read(self, data: Json) -> Iterable[Event]:
        """Take in one frame. Where an agent could read a call in two ways, this sets `is_altered`."""

    @abstractmethod
    def events_of_document(self, document: Any) -> Iterable[Json]:
        """A reply that was not streamed, for `read`."""

    @abstractmethod
    def complete(self, part: Part) -> None:
        """Join a part's pieces into its value."""

    @abstractmethod
    def messages_of(self, parts: list[Part]) -> list[Json]: ...

    @abstractmethod
    def call_of(self, value: Json) -> Call: ...

    @abstractmethod
    def read_usage(self) -> Usage: ...

    # For subclasses: writing an altered reply.

    def placed(self, data: Json, part: Part) -> Json:
        """An event about a part, in that part's place in the agent's reply."""
        return data

    @abstractmethod
    def framed(self, data: Json) -> list[Json]:
        """What stands for an event about no part, such as an opening or an ending."""

    @abstractmethod
    def with_call(self, value: Json, call: Call) -> Json: ...

    @abstractmethod
    def with_prose(self, data: Json, text: str) -> Json: ...

    @abstractmethod
    def events_of_call(self, value: Json) -> Iterable[Json]: ...

    @abstractmethod
    def document(self) -> Any:
        """The agent's whole reply, for one that is not streamed."""

    @abstractmethod
    def empty_event(self, *, emphatic: bool) -> Json | None: ...

    def events_of_error(self, error: Json) -> Iterable[Json]:
        return [error]


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    """A reply in a shape that no provider documents is a broken one, and no crash of ours."""
    try:
        yield
    except _MISSHAPEN as error:
        raise BrokenReply(f"the provider's reply cannot be read ({type(error).__name__})") from error


def is_same(one: Call, other: Call) -> bool:
    return (one.name, one.args, one.is_malformed) == (other.name, other.args, other.is_malformed)


def text_in(holder: Json, key: str) -> str:
    text = holder.get(key)
    return text if isinstance(text, str) else ""


def found(holder: Any, *keys: str) -> Any:
    """A value that may be absent or null at any level."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder


def count(usage: Json, *keys: str) -> int:
    value = found(usage, *keys)
    return value if isinstance(value, int) else 0


def charge_in(usage: Json) -> float | None:
    """In dollars, as gateways, Perplexity and xAI state it."""

    def figure(*keys: str) -> float:
        value = found(usage, *keys)
        return value if isinstance(value, int | float) and 0 < value < math.inf else 0.0

    # With the user's own key, a gateway's `cost` is only its fee.
    upstream = figure("cost_details", "upstream_inference_cost") if usage.get("is_byok") else 0.0
    stated = figure("cost") + upstream or figure("cost", "total_cost") or figure("cost_in_usd_ticks") / 1e10
    return stated or None


def tier_of(name: str) -> str:
    """A service tier with prices of its own, under whatever name the provider has for it."""
    return next((tier for tier in ("priority", "flex", "batch", "fast") if tier in name.lower()), "")
