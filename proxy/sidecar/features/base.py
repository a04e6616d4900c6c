"""What a feature is: a small class with named hooks, and the request that each hook is given.

The hooks, in the order in which one request meets them:

    overlay, tools,             only on a conversation's first request, which fixes them
      withdrawn, deferred
    shape                       once for each new tool result
    arrive                      on each request, whatever its purpose
    answer, prepare, note       on each request, before it goes upstream
    replied                     after each upstream reply, hidden ones included
    translate, judge, serve     for each tool call in a reply
    retell                      for the text of a reply to an agent that has no tools
    finish                      when the model ends its turn
    deliver                     before the agent gets the end of its reply
    settle                      once the agent has its reply, so off the path that it waits on

Every hook is called whatever the settings: each feature reads its own from `request.settings`.
Only agent loops are steered; other requests meet `arrive`, `replied`, `deliver` and `settle` alone.
"""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from sidecar import models
from sidecar.conversation import Answer as Answer
from sidecar.conversation import Call, Changes, Conversation, Result, Role, Tool, Turn, Usage
from sidecar.errors import BrokenReply, StateError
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


class Upstream:
    """The request in the provider's own form. This one stands for a provider that is not there."""

    needs_reasoning = False  # the model's turns since the user's last prompt must keep theirs
    has_chosen_lifetime = False  # the agent's cache marks state one
    loads_tools = False  # the provider can show a tool only once the model has loaded it
    agent_loads_tools = False

    def tools(self) -> list[Tool]:
        """The agent's plain ones: functions with a schema, which it does not defer itself."""
        return []

    def system_parts(self) -> list[str]:
        """Redacted."""
        return []

    async def ask(self, request: "Request", text: str, cause: str) -> str:
        """The answer to a text at the end of the cached conversation. Neither joins the history."""
        raise BrokenReply("no model can be asked")

    async def ping(self, request: "Request") -> None:
        """Have the last prompt read again, so that it stays in the cache."""
        raise BrokenReply("no model can be asked")


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Request:
    """One request of the agent's."""

    run: Run
    conversation: Conversation
    settings: Settings
    project: Path | None  # None where it is unknown, or is home or /
    folder: Path | None  # where the agent runs its commands
    agent: str
    dialect: str
    host: str
    model: str
    on_subscription: bool  # a login and no API key, so the sidecar starts no request of its own
    purpose: Literal["loop", "compaction", "side"]
    is_subagent: bool
    wants_json: bool  # the reply must fit an output schema
    session: str | None  # the agent's own id for its session; it outlives a compaction
    system: str  # the agent's system prompt, not redacted
    agent_tools: tuple[str, ...]
    cache_seconds: int | None  # the lifetime that the agent asked for; None where it marks nothing
    idle_seconds: float | None  # since the previous reply; None if we did not see it
    last_usage: Usage | None  # of the previous reply
    redact: Callable[[str], str]
    redact_result: Callable[[Call, str], str]
    unredacted: Callable[[], Iterator[str]]  # every text of the agent's request
    side_call: Callable[["Request", str, str, str, int], Awaitable[str]]  # reached through `ask_model`
    roles: dict[str, Role] = field(default_factory=dict)  # of the tools that are known only by their schemas
    upstream: Upstream = field(default_factory=Upstream)
    at: float = field(default_factory=time.time)  # when it came
    changes: Changes = field(default_factory=Changes)  # the features fill it in, in `prepare`

    @property
    def turns(self) -> list[Turn]:
        return self.conversation.turns

    @property
    def binds_history(self) -> bool:
        """The model refuses any change to what it has seen, or may do so."""
        return models.family_of(self.model).binds_history

    async def ask_model(self, system: str, prompt: str, *, cause: str, max_tokens: int = 1024) -> str:
        """Ask the conversation's own model something, with no history and no tools. It is redacted."""
        return await self.side_call(self, system, prompt, cause, max_tokens)

    def audit(self, kind: str, **detail: Any) -> None:
        """Add to the audit trail and the log. Texts are redacted here."""
        safe = {key: self._redacted(value) for key, value in detail.items()}
        log.info(kind, conversation=self.conversation.id, detail=safe)
        try:
            audit.add(self.run.ledger, self.conversation.id, kind, safe)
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
    serves_the_task: ClassVar[bool] = False
    notes_compaction: ClassVar[bool] = False  # `note` is called for the agent's summary requests too

    def __init__(self, run: Run) -> None:
        self.run = run

    def overlay(self, request: Request) -> str | None:
        """Text for the end of the system prompt. It must not vary between conversations, or caches miss."""
        return None

    def tools(self, request: Request) -> Iterable[Tool]:
        """Tools to offer. One whose name the agent already uses is left out."""
        return ()

    def withdrawn(self, request: Request) -> Iterable[str]:
        """Names of the agent's own tools that the model is not to see."""
        return ()

    def deferred(self, request: Request) -> Iterable[str]:
        """Names of those that the provider is to show only once the model has loaded them."""
        return ()

    def shape(self, request: Request, result: Result) -> None:
        """Change a new, redacted result's `text`, `facts` and `needs`. May run on a worker thread.

        `request.turns` ends with the turn that holds the result, and has only the results up to it.
        """

    async def arrive(self, request: Request) -> None:
        """The agent has done all that its last reply asked for."""

    async def answer(self, request: Request) -> str | None:
        """A whole reply, given with no model call."""
        return None

    async def prepare(self, request: Request) -> None:
        """Fill in `request.changes`."""

    async def note(self, request: Request) -> str | None:
        """Text for the end of the newest user message, where it then stays."""
        return None

    def replied(self, request: Request, exchange: Exchange) -> None:
        """The agent may be waiting: leave slow work to `settle`."""

    def translate(self, request: Request, call: Call) -> Call:
        """For a call to a tool that this feature serves: the agent's own call that it stands for, if any."""
        return call

    async def judge(self, request: Request, call: Call) -> Call | Stop:
        """The call, changed or not, for the next feature; served calls come here too."""
        return call

    async def serve(self, request: Request, call: Call) -> Answer:
        raise NotImplementedError

    def holds_closing_text(self, request: Request) -> bool:
        """Whether `finish` might reject text that is meant for a program, so that it must wait."""
        return False

    async def finish(self, request: Request) -> str | None:
        """An objection, which sends the model back to work. `request.turns` ends with its closing turn."""
        return None

    def retells_from(self, request: Request) -> tuple[str, ...]:
        """The marks from the first of which a reply's text must wait for `retell`. It may then `note` too."""
        return ()

    async def retell(self, request: Request, text: str) -> str | Stop:
        """The text as the agent is to have it."""
        return text

    async def deliver(self, request: Request) -> None:
        """The agent is waiting, and has not acted on the reply yet."""

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        """Book-keeping. The next request may wait for it, so start slow work in `run.background`."""
