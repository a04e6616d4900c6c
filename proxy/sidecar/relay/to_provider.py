"""The provider's side: sending it a request, and reading its reply, which goes on to the agent as it may."""

import contextlib
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from dataclasses import dataclass, field

import httpx
import trio

from sidecar import jsonio, outbound
from sidecar.connection import OF_THE_BODY, RECEIVE_BYTES, Connection, Disconnected, RawHeaders, end_to_end
from sidecar.conversation import Turn, Usage
from sidecar.dialects import sse
from sidecar.dialects.splicer import Reply, Splicer
from sidecar.errors import BrokenReply, Refused
from sidecar.features.base import Exchange, Request
from sidecar.history.extending import Extension
from sidecar.relay.pipeline import Pipeline
from sidecar.relay.request import Incoming
from sidecar.relay.to_agent import ToAgent, reply_headers

HIDDEN_RETRIES = 2  # the agent's own retry would pay for the turns before again
MAX_RETRY_SECONDS = 20.0
LINGER_SECONDS = 5.0  # usage may follow a reply's end, but some servers then leave the stream open
MAX_REPLY_BYTES = 256 << 20


class Declined(Exception):
    """The provider answered with an error status. The response has been read."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response


@contextlib.contextmanager
def readable() -> Iterator[None]:
    """A reply in a shape that no provider documents is a broken one, and no crash of ours."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise BrokenReply(f"the provider's reply cannot be read ({type(error).__name__})") from error


def is_stream(response: httpx.Response, *, asked_for: bool) -> bool:
    """The ChatGPT back end names no type for its streams, and some servers ignore the wish for one."""
    kind = response.headers.get("content-type", "")
    return "event-stream" in kind or (asked_for and "json" not in kind)


@dataclass(slots=True)
class Round:
    """One request to the provider, and its reply read through a splicer."""

    cause: str
    model: str
    splicer: Splicer
    started: float = field(default_factory=time.time)
    first_token_at: float | None = None
    response: httpx.Response | None = None
    document: bytes | None = None
    _parser: sse.Parser = field(default_factory=sse.Parser)

    async def accept(self, response: httpx.Response) -> None:
        self.response = response
        if not response.is_success:
            try:
                await response.aread()
            except httpx.HTTPError as error:
                raise BrokenReply(f"the provider's answer, {response.status_code}, was cut") from error
            raise Declined(response)

    async def chunks(self) -> AsyncIterator[bytes]:
        """A reset is the end, like any other: the splicer knows whether the reply was whole."""
        assert self.response is not None
        size = 0
        with contextlib.suppress(httpx.HTTPError):
            async for chunk in self.response.aiter_bytes():
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise BrokenReply(f"the provider's reply is larger than {MAX_REPLY_BYTES >> 20} MB")
                yield chunk

    async def body(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    def feed(self, chunk: bytes | None, output: list[bytes]) -> None:
        """Add to `output` what the agent may have, also if an error follows it. None ends the stream."""
        with readable():
            for frame in self._parser.finish() if chunk is None else self._parser.feed(chunk):
                output.append(self.splicer.feed(frame))
        if self.first_token_at is None and any(part.value or part.pieces for part in self.splicer.parts):
            self.first_token_at = time.time()

    def feed_document(self, document: bytes) -> bytes:
        self.document = document
        with readable():
            return self.splicer.feed_document(jsonio.loads(document))

    def read_whole(self, body: bytes, *, streaming: bool) -> Reply:
        if streaming:
            self.feed(body, [])
            self.feed(None, [])
        else:
            self.feed_document(body)
        return self.reply()

    def reply(self) -> Reply:
        with readable():
            return self.splicer.reply()

    def exchange(self, usage: Usage, reply: Turn | None) -> Exchange:
        assert self.response is not None
        now = time.time()
        return Exchange(
            usage=usage,
            status=self.response.status_code,
            headers=self.response.headers,
            reply=reply,
            cause=self.cause,
            model=self.model,
            started=self.started,
            first_token_seconds=(self.first_token_at or now) - self.started,
            seconds=now - self.started,
        )


class ToProvider:
    """Asks for replies. Each joins the history, and is reported to the features."""

    def __init__(
        self, incoming: Incoming, request: Request, extension: Extension, pipeline: Pipeline
    ) -> None:
        self._incoming, self._request, self._extension, self._pipeline = (
            incoming,
            request,
            extension,
            pipeline,
        )
        self.splicer = incoming.dialect.splicer(incoming.envelope)
        self.exchanges: list[Exchange] = []
        self.document: bytes | None = None  # the last reply, if it was not streamed

    async def ask(self, agent: ToAgent, cause: str, *, holds_text: bool) -> Reply:
        self.splicer.begin(hold_text=holds_text)
        retries = 0
        while True:
            try:
                return await self._splice(agent, Round(cause, self._request.model, self.splicer))
            except Declined as declined:
                if self._recovers(declined.response):
                    continue
                wait = _retry_wait(declined.response, retries) if cause != "agent" else None
                if wait is None:
                    raise
            retries += 1
            await trio.sleep(wait)

    async def observe(self, connection: Connection) -> Reply | None:
        """Pass the reply on untouched, but for its end, and read along. None if it cannot be read."""
        round, chunks = Round("agent", self._request.model, self.splicer), []
        self.splicer.begin()
        async with self.post() as response:
            streaming = await self._accept(round, response)
            connection.begin(response.status_code, reply_headers(response))
            try:
                async for chunk in response.aiter_bytes():
                    await connection.write(chunk)
                    chunks.append(chunk)
            except httpx.HTTPError as error:
                raise Disconnected from error  # the client sees the same cut
        with contextlib.suppress(BrokenReply), readable():
            reply = round.read_whole(b"".join(chunks), streaming=streaming)
            self.splicer.release(reply.calls)
            self._report(round, reply.usage, self._extension.add_reply(reply.messages))
            return reply
        return None

    def post(self) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        incoming = self._incoming
        envelope = incoming.dialect.wrap(
            self._extension.outgoing(steered=incoming.is_steered), incoming.envelope
        )
        is_original = envelope == incoming.envelope
        return _post(self._request.run.http, incoming, None if is_original else jsonio.dumps(envelope))

    async def _splice(self, agent: ToAgent, round: Round) -> Reply:
        agent.heard()
        async with self.post() as response:
            streaming = await self._accept(round, response)
            agent.open(reply_headers(response), streaming=streaming)
            if streaming:
                with trio.CancelScope() as lingering:
                    async for chunk in round.chunks():
                        await _forward(agent, round, chunk)
                        if self.splicer.ending:
                            lingering.relative_deadline = LINGER_SECONDS
                await _forward(agent, round, None)
            else:
                await agent.write(round.feed_document(await round.body()))
        agent.round_ended()
        self.document = round.document
        reply = round.reply()
        self._report(round, reply.usage, self._extension.add_reply(reply.messages))
        return reply

    async def _accept(self, round: Round, response: httpx.Response) -> bool:
        """Whether the reply is a stream."""
        try:
            await round.accept(response)
        except Declined:
            self._report(round, Usage(), None)
            raise
        return is_stream(response, asked_for=self._incoming.wants_stream)

    def _recovers(self, response: httpx.Response) -> bool:
        """A model that binds its history has refused ours: once, go on without its earlier reasoning."""
        dialect = self._incoming.dialect
        if self._extension.has_forgotten or not dialect.is_binding_error(
            response.status_code, response.content
        ):
            return False
        self._extension.forget_reasoning()
        self._request.audit(
            "recovered", reason="the model refused the history; its earlier reasoning was dropped"
        )
        return True

    def _report(self, round: Round, usage: Usage, turn: Turn | None) -> None:
        self.exchanges.append(round.exchange(usage, turn))
        self._pipeline.replied(self._request, self.exchanges[-1])


async def _forward(agent: ToAgent, round: Round, chunk: bytes | None) -> None:
    agent.heard()
    output: list[bytes] = []
    try:
        round.feed(chunk, output)
    finally:
        if any(output):
            await agent.write(b"".join(output))


def _retry_wait(response: httpx.Response, retries: int) -> float | None:
    is_passing = response.status_code in (408, 429) or response.status_code >= 500
    if not is_passing or retries >= HIDDEN_RETRIES or response.headers.get("x-should-retry") == "false":
        return None
    try:
        wait = float(response.headers.get("retry-after", 0.5 * 2**retries))
    except ValueError:
        return None
    return wait if 0 <= wait <= MAX_RETRY_SECONDS else None


async def ask_aside(
    http: httpx.AsyncClient, incoming: Incoming, system: str, prompt: str, cause: str, max_tokens: int
) -> Exchange:
    """A request of our own, on the same route and login. Its `reply` is None if it was declined."""
    dialect = incoming.dialect
    body = dialect.side_request(incoming.body, incoming.model, system, prompt, max_tokens)
    if incoming.body.get("stream"):
        body["stream"] = True
    round = Round(cause, incoming.model, dialect.splicer(incoming.envelope))
    try:
        async with _post(http, incoming, jsonio.dumps(dialect.wrap(body, incoming.envelope))) as response:
            await round.accept(response)
            whole = await round.body()
        round.splicer.begin()
        reply = round.read_whole(whole, streaming=is_stream(response, asked_for=incoming.wants_stream))
    except (Declined, BrokenReply):
        return round.exchange(Usage(), None)
    return round.exchange(reply.usage, Turn("model", "".join(dialect.content_of(reply.messages).prose)))


def _post(
    http: httpx.AsyncClient, incoming: Incoming, changed: bytes | None
) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
    """With the agent's own headers, and its own body unless there is a `changed` one."""
    # An idempotency key would bring back the first reply to every later request.
    stale = () if changed is None else (b"idempotency-key", *OF_THE_BODY)
    headers = end_to_end(incoming.head.headers.raw_items(), b"accept-encoding", *stale)
    headers.append((b"accept-encoding", b"identity"))
    body = incoming.raw if changed is None else changed
    if len(body) <= RECEIVE_BYTES:
        return send(http, "POST", incoming.url, headers, body)
    headers = [*end_to_end(headers, b"content-length"), (b"content-length", b"%d" % len(body))]
    return send(http, "POST", incoming.url, headers, _in_pieces(body))


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Encrypting a large body at once would stall other streams, and TLS would keep a buffer of that size."""
    for start in range(0, len(body), RECEIVE_BYTES):
        yield body[start : start + RECEIVE_BYTES]


@contextlib.asynccontextmanager
async def send(
    http: httpx.AsyncClient,
    method: str,
    url: str,
    headers: RawHeaders,
    content: bytes | AsyncIterable[bytes] | None,
) -> AsyncIterator[httpx.Response]:
    """Raises Refused if the provider cannot be reached."""
    try:
        timeout = {"timeout": outbound.TIMEOUT.as_dict()}
        request = httpx.Request(method, url, headers=headers, content=content, extensions=timeout)
        response = await http.send(request, stream=True)
    except httpx.InvalidURL as error:
        raise Refused("the request's URL is not valid") from error
    except (httpx.HTTPError, OSError) as error:
        cause = str(error) or str(error.__context__ or "") or type(error).__name__
        raise Refused(f"cannot reach {httpx.URL(url).host}: {cause}", status=502) from error
    try:
        yield response
    finally:
        with trio.CancelScope(shield=True):
            await response.aclose()
        response.stream = httpx.ByteStream(b"")  # its own refers back to it, and that cycle holds the body
