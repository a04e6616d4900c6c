"""The neutral view of a conversation: turns, calls and results, whatever the dialect."""

from dataclasses import dataclass, field
from typing import Literal

from sidecar.jsonio import Json

CHARS_PER_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool's definition."""

    name: str
    description: str
    schema: Json


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call. Never change `args` in place: make a new call with `dataclasses.replace`."""

    id: str
    name: str
    args: Json  # of a free-text tool: {"input": text}
    is_malformed: bool = False  # its arguments were not a JSON object, and `args` is empty


@dataclass(frozen=True, slots=True)
class Answer:
    """The result of a call that the sidecar answers itself."""

    text: str
    is_error: bool = False


@dataclass(slots=True, eq=False)
class Result:
    """One text of a tool's result. A result of several text parts gives one of these for each."""

    call: Call
    text: str  # what the provider gets
    raw: str  # what the agent sent: whole and not redacted, so never to be stored or sent
    is_error: bool = False
    key: str = ""  # names this text in this conversation, across restarts
    facts: Json = field(default_factory=dict)  # a feature's own small data, recorded with the text
    # The keys of results, and the ids of calls, that the text points at.
    # If the agent drops or changes one, this result is shaped again.
    needs: list[str] = field(default_factory=list)

    @property
    def is_stub(self) -> bool:
        """Its lines are gone, so nothing may point at them."""
        return bool(self.facts.get("stubbed"))


@dataclass(slots=True, eq=False)
class Turn:
    """What one side said, as the provider sees it."""

    role: Literal["user", "model"]
    text: str = ""  # prose, without reasoning and without the sidecar's notes
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    has_media: bool = False  # an image or a document, which `text` and `results` leave out
    hidden: bool = False  # the sidecar's own answer or objection, or the model's turn that drew it


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens of one reply, by the provider's count. The four prompt figures do not overlap."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0  # reasoning included
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h
