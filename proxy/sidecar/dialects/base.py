"""What a dialect provides. Requests stay the provider's own JSON; methods return changed copies."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from sidecar import jsonio
from sidecar.conversation import CALL, Answer, Call, Tool
from sidecar.dialects.splicer import Splicer
from sidecar.dialects.strings import Path
from sidecar.jsonio import Json


class ResultText(NamedTuple):
    path: Path | None  # in its message; None for a result with no text
    text: str
    call_id: str
    name: str = ""  # where results are paired by name and order instead
    is_error: bool = False


@dataclass(slots=True)
class Content:
    """What one or more messages hold."""

    prose: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[ResultText] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)  # the ids of items that the provider stores


class Image(NamedTuple):
    media_type: str
    base64: str


class Marks(NamedTuple):
    """Where cache marks are wanted, as indexes of messages."""

    after: tuple[int, ...] = ()
    until: int | None = None
    ttl: str | None = None


class Dialect(ABC):
    name: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    keeps_call_ids: ClassVar[bool] = True  # agents send back the ids that the provider gave
    chains_reasoning: ClassVar[bool] = False  # each piece is bound to the one before, and any model takes it
    host_that_loads_tools: ClassVar[str] = ""

    # Reading a request.

    def unwrap(self, body: Json) -> Json:
        """The request proper, where a route puts it in an envelope."""
        return body

    def wrap(self, request: Json, envelope: Json) -> Json:
        return request

    def check(self, request: Json, *, guarded: bool) -> None:  # noqa: B027
        """Raises Refused for a request whose history or replies we would not see."""

    def has_history(self, request: Json) -> bool:
        """Other routes can end as ours do."""
        return isinstance(request.get(self.history_key), list | dict)

    def messages(self, request: Json) -> list[Json]:
        messages: list[Json] = request[self.history_key]
        return messages

    @abstractmethod
    def is_model(self, message: Json) -> bool: ...

    def wants_stream(self, request: Json, url: str) -> bool:
        return request.get("stream") is True

    @abstractmethod
    def read(self, message: Json, content: Content) -> None:
        """Add what the message holds to `content`. System messages hold nothing."""

    def content_of(self, messages: Sequence[Json]) -> Content:
        content = Content()
        for message in messages:
            self.read(message, content)
        return content

    def stored_ids(self, request: Json, reply: list[Json]) -> list[str]:
        """The ids that an agent may later send in place of a reply's items."""
        return []

    @abstractmethod
    def system_parts(self, request: Json) -> list[str]: ...

    def system_text(self, request: Json) -> str:
        return "\n".join(self.system_parts(request))

    @abstractmethod
    def plain_tools(self, request: Json) -> list[Tool]:
        """The functions with a schema, but not those in a namespace or that the agent defers."""

    @abstractmethod
    def tool_names(self, request: Json) -> list[str]: ...

    @abstractmethod
    def wants_json(self, request: Json) -> bool: ...

    def cache_seconds(self, request: Json) -> int | None:
        return None

    def states_lifetime(self, request: Json) -> bool:
        return False

    def has_thinking_budget(self, request: Json) -> bool:
        return False

    # Changing a request.

    def with_deferred(self, request: Json, names: Collection[str], loads: dict[str, list[str]]) -> Json:
        """`loads` has the names that were asked for, by the id of each call that loaded some."""
        return request

    def as_ping(self, request: Json) -> Json | None:
        """The same prompt, asking for no reply."""
        return None

    @abstractmethod
    def with_overlay(self, request: Json, text: str) -> Json: ...

    @abstractmethod
    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json: ...

    @abstractmethod
    def with_effort(self, request: Json, level: str, budget: int | None) -> Json: ...

    def with_marks(self, request: Json, marks: Marks) -> Json:
        return request

    @abstractmethod
    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        """The messages between two replies, with a text from the user's side at their end."""

    @abstractmethod
    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        """The agent's messages after a reply, with ours for each call that the agent did not get."""

    def set_up(self, opening: list[Json]) -> list[Json]:
        """The system messages and tool lists among a history's first messages."""
        return []

    def is_set_up(self, message: Json) -> bool:
        return message.get("role") == "system" or bool(self.set_up([message]))

    def unmarked(self, message: Json) -> Json:
        return message

    def carry_marks(self, source: list[Json], target: list[Json]) -> list[Json]:
        """`target` stands in for `source`, and takes its cache mark."""
        return target

    def without_reasoning(self, messages: list[Json]) -> list[Json]:
        return messages

    def for_another_model(self, recorded: list[Json], agents: list[Json], *, is_kin: bool) -> list[Json]:
        """Turns of one model, without the reasoning that another may refuse.

        `agents` is the agent's version of those turns. Models that are kin have the same maker.
        """
        return self.without_reasoning(recorded)

    def is_binding_error(self, status: int, body: bytes) -> bool:
        return False

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        """A reply's messages in the form that the provider takes back."""
        return reply

    # Whole requests and replies of our own.

    @abstractmethod
    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json: ...

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        """A simple request that the route and login which took `like` will take too."""
        return self.simple_request(model, system, prompt, max_tokens)

    @abstractmethod
    def simple_reply(self, model: str, text: str) -> Json: ...

    @abstractmethod
    def error(self, status: int, message: str, code: str | None = None) -> Json: ...

    @abstractmethod
    def splicer(self, envelope: Json) -> Splicer: ...

    def text_of(self, document: Json) -> str:
        """The prose of a reply that was not streamed."""
        return "".join(self.content_of(self._messages_in(document)).prose)

    def model_turn(self, text: str) -> list[Json]:
        """A turn for the history, in which the model says a text."""
        return [without(message, "id") for message in self._messages_in(self.simple_reply("", text))]

    def _messages_in(self, document: Json) -> list[Json]:
        return self.splicer({"stream": False}).read_whole(jsonio.dumps(document)).messages


def agents_name(call: Call) -> object:
    """The name under which the agent got a call, and answers it."""
    return call.args.get("name") if call.name == CALL else call.name


def declared(function: Json, *schema_keys: str) -> Tool:
    schema: Json = next((function[key] for key in schema_keys if key in function), {})
    return Tool(function["name"], function.get("description") or "", schema)


def without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def as_parts(content: Any, kind: str = "text") -> list[Json]:
    """Content may be a string, a list of parts or null."""
    if isinstance(content, str):
        return [{"type": kind, "text": content}] if content else []
    return content or []


def texts_in(content: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(content, str):
        yield path, content
    elif isinstance(content, list):
        for at, part in enumerate(content):
            if isinstance(part, dict) and isinstance(part.get("text"), str):
                yield (*path, at, "text"), part["text"]


def prose_in(content: Any) -> list[str]:
    return [text for _, text in texts_in(content)]


def results_in(content: Any, path: Path, call_id: str, *, is_error: bool = False) -> list[ResultText]:
    found = [ResultText(at, text, call_id, is_error=is_error) for at, text in texts_in(content, path)]
    return found or [ResultText(None, "", call_id, is_error=is_error)]


def parse_call(call_id: Any, name: Any, arguments: Any) -> Call:
    """A call whose arguments may be JSON in a string, which the output limit may have cut short."""
    if not isinstance(name or "", str):
        raise TypeError("a tool's name is a string")
    args, is_cut = arguments, False
    if isinstance(arguments, str):
        try:
            args = jsonio.loads(arguments.strip() or "null")
        except ValueError:
            is_cut = isinstance(so_far := _read_so_far(arguments), dict)
            args = so_far if is_cut else arguments
    is_malformed = bool(args) and not isinstance(args, dict)
    return Call(str(call_id or ""), name or "", {} if is_malformed else args or {}, is_malformed, is_cut)


_STRING_OR_BRACKET = re.compile(r'(?P<text>"(?:[^"\\]++|\\u\w{4}|\\[^u])*+)(?P<end>"?)|[][{}]')
_UNFINISHED_ESCAPE = re.compile(r"(\\(u\w{0,3})?)?")


def _read_so_far(text: str) -> Any:
    """The beginning of a JSON value, closed as agents close it. None if no JSON begins so."""
    closers: list[str] = []
    for token in _STRING_OR_BRACKET.finditer(text):
        if token["text"] is None:
            closers[len(closers) - (token[0] in "]}") :] = {"{": "}", "[": "]"}.get(token[0], "")
        elif not token["end"]:
            if not _UNFINISHED_ESCAPE.fullmatch(text, token.end()):
                return None
            text = text[: token.end()] + '"'
            break
    # It may end after a key, a colon or a comma, or in the middle of `true` or of a number.
    bare = text.rstrip("truefalsn0123456789E.+-").rstrip().removesuffix(",")
    for beginning in (text, bare, bare + "null", bare + ":null"):
        with contextlib.suppress(ValueError):
            return jsonio.loads(beginning + "".join(reversed(closers)))
    return None


def is_sendable(call: Call) -> bool:
    """Servers refuse the empty, cut or broken arguments that they have sent themselves."""
    return bool(call.args) and not call.is_cut
