"""One model request as the agent sent it, and the requests to the provider that it leads to."""

import contextlib
from urllib.parse import urlsplit

import h11
import httpx

from sidecar import jsonio, models
from sidecar.conversation import Turn, Usage
from sidecar.dialects.routes import Route, path_of
from sidecar.errors import BrokenReply
from sidecar.features.base import Context, Exchange
from sidecar.jsonio import Json
from sidecar.relay import signs
from sidecar.relay.draft import Draft
from sidecar.relay.rounds import Declined, Round, is_stream
from sidecar.relay.upstream import Endpoint


class Incoming:
    def __init__(
        self, http: httpx.AsyncClient, head: h11.Request, url: str, route: Route, raw: bytes, envelope: Json
    ) -> None:
        self.dialect = dialect = route.dialect
        self.kind = route.kind
        self.host = urlsplit(url).hostname or ""
        self.envelope = envelope
        self.request = dialect.unwrap(envelope)
        self.model = str(envelope.get("model") or self.request.get("model") or route.model).removeprefix(
            "models/"
        )
        self.system = dialect.system_text(self.request)
        self.tools = tuple(dialect.tool_names(self.request))
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.signs = signs.read(dialect, self.request, headers, self.system, self.tools)
        self.is_steered = self.signs.has_tools and self.signs.purpose != "side"
        self.is_guarded = self.signs.has_tools and route.kind == "generate"
        self.wants_stream = self.request.get("stream") is True or (
            path_of(url).endswith(":streamGenerateContent") and "alt=sse" in url
        )
        self._raw = raw
        self._endpoint = Endpoint(http, head, url)

    def post(self, draft: Draft, context: Context) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        envelope = self.dialect.wrap(self._outgoing(draft, context), self.envelope)
        if envelope == self.envelope:
            return self._endpoint.post(self._raw, is_original=True)
        return self._endpoint.post(jsonio.dumps(envelope), is_original=False)

    def _outgoing(self, draft: Draft, context: Context) -> Json:
        request, prefix = draft.outgoing(), draft.prefix
        if self.is_steered and prefix.overlay:
            request = self.dialect.with_overlay(request, prefix.overlay)
        if self.is_steered and (prefix.tools or prefix.withdrawn):
            added = [tool for tool in prefix.tools if tool.name not in self.tools]
            request = self.dialect.with_tools(request, added, prefix.withdrawn)
        if effort := context.tuning.effort:
            request = self.dialect.with_effort(
                request, effort, models.family_of(self.model).budgets.get(effort)
            )
        return request

    async def ask_aside(self, system: str, prompt: str, cause: str, max_tokens: int) -> Exchange:
        """A request of our own, on the same route and login. Its `reply` is None if it was declined."""
        request = self.dialect.side_request(self.request, self.model, system, prompt, max_tokens)
        if self.request.get("stream"):
            request["stream"] = True
        round = Round(cause, self.model, self.dialect.splicer(self.envelope))
        body = jsonio.dumps(self.dialect.wrap(request, self.envelope))
        try:
            async with self._endpoint.post(body, is_original=False) as response:
                await round.accept(response)
                whole = await round.body()
            round.splicer.begin()
            reply = round.read_whole(whole, streaming=is_stream(response, asked_for=self.wants_stream))
        except (Declined, BrokenReply):
            return round.exchange(Usage(), None)
        return round.exchange(
            reply.usage, Turn("model", "".join(self.dialect.content_of(reply.messages).prose))
        )
