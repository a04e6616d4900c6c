"""What the features may know of a request's form, and the requests that they may add to it."""

from sidecar import models
from sidecar.actions import bare_name
from sidecar.books import Sent
from sidecar.conversation import Tool
from sidecar.errors import BrokenReply
from sidecar.features.base import Request, Upstream
from sidecar.history.extending import Extension
from sidecar.history.steps import runs_of
from sidecar.jsonio import Json
from sidecar.offload import inline_if_small
from sidecar.relay.fallback import Fallback
from sidecar.relay.pipeline import Pipeline
from sidecar.relay.request import Incoming
from sidecar.relay.to_provider import ask_aside

_TOOL_SEARCHES = ("toolsearch", "tool_search", "search_tool_bm25")


class Connected(Upstream):
    """The request refers to this, so this lets go of all that refers to the request once it is answered."""

    extension: Extension  # until then
    sent: Sent | None = None  # from then on

    def __init__(self, incoming: Incoming, pipeline: Pipeline, fallback: Fallback) -> None:
        self._incoming, self._pipeline, self.fallback = incoming, pipeline, fallback
        self._dialect, self._body = incoming.dialect, incoming.body
        self.needs_reasoning = self._dialect.has_thinking_budget(self._body)
        self.has_chosen_lifetime = self._dialect.states_lifetime(self._body) or "tuning" in fallback.off
        self.agent_loads_tools = any(bare_name(name) in _TOOL_SEARCHES for name in incoming.tools)
        # A gateway may not know deferred tools, unless the agent sends it some.
        is_known = self.agent_loads_tools or incoming.host == self._dialect.host_that_loads_tools
        is_able = self._dialect.host_that_loads_tools and models.family_of(incoming.model).loads_tools
        self.loads_tools = bool(is_able and is_known)

    def answered(self, sent: Sent | None) -> None:
        self.sent = sent
        del self.extension

    def tools(self) -> list[Tool]:
        return self._dialect.plain_tools(self._body)

    def system_parts(self) -> list[str]:
        return self.extension.system_parts()

    async def ask(self, request: Request, text: str, cause: str) -> str:
        dialect, body = self._dialect, self.extension.outgoing(self.fallback.off, steered=True)
        messages = dialect.messages(body)
        newest = len(messages) - len(runs_of(dialect, messages)[-1][1])
        asking = [*messages[:newest], *dialect.with_text(messages[newest:], text)]
        return await self._send(request, body | {dialect.history_key: asking}, cause)

    async def ask_aside(self, request: Request, system: str, prompt: str, cause: str, max_tokens: int) -> str:
        if request.on_subscription:
            raise BrokenReply("on a subscription login, the sidecar starts no request of its own")
        safe = await inline_if_small(lambda: request.redact(prompt), len(prompt))
        body = self._dialect.side_request(self._body, request.model, request.redact(system), safe, max_tokens)
        return await self._send(request, body | ({"stream": True} if self._body.get("stream") else {}), cause)

    async def ping(self, request: Request) -> None:
        if request.changes.cache_ttl and "tuning" in self.fallback.off:
            return  # it was timed for a lifetime that the provider never got, so the entry has lapsed
        if not self.sent or (body := self._dialect.as_ping(self.sent.body)) is None:
            raise BrokenReply("this request cannot be sent without asking for a reply")
        await self._send(request, body, "ping")

    async def _send(self, request: Request, body: Json, cause: str) -> str:
        if not await self._pipeline.books.may_spend(request):
            raise BrokenReply("the model was not asked, as a budget is used up")
        exchange = await ask_aside(request.run.http, self._incoming, body, cause)
        self._pipeline.replied(request, exchange)
        await self._pipeline.books.settle(request)
        if exchange.reply is None:
            raise BrokenReply(f"the model gave no answer (status {exchange.status})")
        return "" if exchange.reply.calls else exchange.reply.text
