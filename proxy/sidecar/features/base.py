"""What a feature is: a small class with named hooks, and the context that each hook is given.

The hooks, in the order in which one request meets them:

    overlay, tools, withdrawn   only on a conversation's first request, which fixes them
    shape                       once for each new tool result
    answer, prepare, note       on each request, before it goes upstream
    replied                     after each upstream reply, hidden ones included
    judge, serve                for each tool call in a reply
    finish                      when the model ends its turn
    settle                      once the agent has its reply, so off the path that it waits on

Every hook is called whatever the settings: each feature reads its own from `context.settings`.
Only agent loops are steered; other requests meet `replied` and `settle` alone.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from sidecar.conversation import Answer as Answer
from sidecar.conversation import Call, Result, Tool, Turn, Usage
from sidecar.errors import StateError
from sidecar.jsonio import Json
from sidecar.ledger import audit
from sidecar.logs import log
from sidecar.run import Run
from sidecar.settings import Settings


@dataclass(frozen=True, slots=True)
class Stop:
    """A call that must not reach the agent. The model is told the reason."""

    reason: str


@dataclass(frozen=True, slots=True)
class Exchange:
    """One request to the provider, and its reply."""

    usage: Usage
    status: int
    headers: Mapping[str, str]
    reply: Turn | None  # None after an error
    cause: (
        str  # "agent", or why the sidecar asked: "stopped", "objection", a served tool's name, a side call's
    )
    model: str
    started: float  # epoch seconds
    first_token_seconds: float
    seconds: float


@dataclass(slots=True)
class Tuning:
    """Changes to this one request, which each dialect applies as far as it can."""

    effort: str | None = None
    cache_ttl: Literal["1h"] | None = None
    cache_after: Turn | None = None  # put a cache mark at the end of this turn
    cache_until: Turn | None = None  # put the last cache mark at the end of this turn, and none later


class AskModel(Protocol):
    def __call__(self, system: str, prompt: str, *, cause: str, max_tokens: int = 1024) -> Awaitable[str]:
        """A side call to the conversation's own model, with no history and no tools. It is redacted."""


@dataclass(slots=True, eq=False, weakref_slot=True)
class Context:
    """One request of one conversation."""

    run: Run
    settings: Settings
    project: Path | None  # None where it is unknown, or is home or /
    folder: Path | None  # where the agent runs its commands
    agent: str
    dialect: str
    host: str
    model: str
    binds_history: bool  # the model refuses any change to what it has seen, or may do so
    purpose: Literal["loop", "compaction", "side"]
    is_subagent: bool
    wants_json: bool  # the reply must fit an output schema
    session: str | None  # the agent's own id for its session; it outlives a compaction
    system: str  # the agent's system prompt, not redacted
    agent_tools: tuple[str, ...]
    cache_seconds: int | None  # the lifetime that the agent asked for; None where it marks nothing
    redact: Callable[[str], str]
    ask_model: AskModel

    id: str = ""
    turns: list[Turn] = field(default_factory=list)  # the provider's history, hidden turns included
    offered: frozenset[str] = frozenset()  # the served tools that this conversation has
    added_chars: dict[str, int] = field(default_factory=dict)  # overlay, tools and notes, by feature
    idle_seconds: float | None = None  # since the previous reply; None if we did not see it
    last_usage: Usage | None = None  # of the previous reply
    state: Json = field(default_factory=dict)  # small and redacted; recorded with each reply
    memo: dict[str, Any] = field(default_factory=dict)  # in memory; emptied if the agent changes old turns
    tuning: Tuning = field(default_factory=Tuning)
    revised: list[Result] = field(default_factory=list)
    summary: str | None = None  # set in `prepare` to replace the provider's whole history from here on
    unredacted: Callable[[], Iterator[str]] = lambda: iter(())  # every text of the agent's request

    def revise(self, result: Result, text: str) -> None:
        """In `prepare`: send another text for an old result, now and in every later request."""
        result.text = text
        self.revised.append(result)

    def audit(self, kind: str, **detail: Any) -> None:
        """Add to the audit trail and the log. Texts are redacted here."""
        safe = {key: self._redacted(value) for key, value in detail.items()}
        log.info(kind, conversation=self.id, detail=safe)
        try:
            audit.add(self.run.ledger, self.id, kind, safe)
        except StateError as error:
            self.run.notify(str(error))

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._redacted(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._redacted(item) for item in value]
        return self.redact(value) if isinstance(value, str) else value


class Feature:
    """One instance serves all the conversations of a run."""

    name: ClassVar[str]
    fails_closed: ClassVar[bool] = False  # a crash stops the request, instead of only skipping the feature
    serves: ClassVar[frozenset[str]] = frozenset()  # the names of every tool that `tools` may offer
    # Its tools do the task itself: they wait for the agent's earlier calls, and may run long.
    does_work: ClassVar[bool] = False
    notes_compaction: ClassVar[bool] = False  # `note` is called for the agent's summary requests too

    def __init__(self, run: Run) -> None:
        self.run = run

    def overlay(self, context: Context) -> str | None:
        """Text for the end of the system prompt. It must not vary between conversations, or caches miss."""
        return None

    def tools(self, context: Context) -> Iterable[Tool]:
        """Tools to offer. One whose name the agent already uses is left out."""
        return ()

    def withdrawn(self, context: Context) -> Iterable[str]:
        """Names of the agent's own tools that the model is not to see."""
        return ()

    def shape(self, context: Context, result: Result) -> None:
        """Change a new, redacted result's `text`, `facts` and `needs`. May run on a worker thread.

        `context.turns` ends with the turn that holds the result, and has only the results up to it.
        """

    async def answer(self, context: Context) -> str | None:
        """A whole reply, given with no model call."""
        return None

    async def prepare(self, context: Context) -> None:
        """Revise old results, or set `context.tuning` or `context.summary`."""

    async def note(self, context: Context) -> str | None:
        """Text for the end of the newest user message, where it then stays."""
        return None

    def replied(self, context: Context, exchange: Exchange) -> None:
        """The agent may be waiting: leave slow work to `settle`."""

    async def judge(self, context: Context, call: Call) -> Call | Stop:
        """The call, changed or not, for the next feature; served calls come here too."""
        return call

    async def serve(self, context: Context, call: Call) -> Answer:
        raise NotImplementedError

    def holds_closing_text(self, context: Context) -> bool:
        """Whether `finish` might reject text that is meant for a program, so that it must wait."""
        return False

    async def finish(self, context: Context) -> str | None:
        """An objection, which sends the model back to work. `context.turns` ends with its closing turn."""
        return None

    async def settle(self, context: Context, exchanges: list[Exchange]) -> None:
        """Book-keeping. The next request may wait for it, so start slow work in `run.background`."""
