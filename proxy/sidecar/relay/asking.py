"""Asking the provider for one reply, which goes on to the agent as far as the splicer lets it."""

import contextlib

import httpx
import trio

from sidecar.conversation import Turn, Usage
from sidecar.dialects.splicer import Reply
from sidecar.errors import BrokenReply
from sidecar.features.base import Context, Exchange
from sidecar.relay import upstream
from sidecar.relay.downstream import Downstream
from sidecar.relay.draft import Draft
from sidecar.relay.http import Connection, Disconnected
from sidecar.relay.incoming import Incoming
from sidecar.relay.pipeline import Pipeline
from sidecar.relay.rounds import Declined, Round, is_stream, readable

HIDDEN_RETRIES = 2  # the agent's own retry would pay for the turns before again
MAX_RETRY_SECONDS = 20.0
LINGER_SECONDS = 5.0  # usage may follow a reply's end, but some servers then leave the stream open


class Asker:
    """Each reply joins the draft, and is reported to the features."""

    def __init__(self, incoming: Incoming, context: Context, draft: Draft, pipeline: Pipeline) -> None:
        self._incoming, self._context, self._draft, self._pipeline = incoming, context, draft, pipeline
        self.splicer = incoming.dialect.splicer(incoming.envelope)
        self.exchanges: list[Exchange] = []
        self.document: bytes | None = None  # the last reply, if it was not streamed

    async def ask(self, agent: Downstream, cause: str, *, holds_text: bool) -> Reply:
        self.splicer.begin(hold_text=holds_text)
        retries = 0
        while True:
            try:
                return await self._splice(agent, Round(cause, self._context.model, self.splicer))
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
        round, chunks = Round("agent", self._context.model, self.splicer), []
        self.splicer.begin()
        async with self._incoming.post(self._draft, self._context) as response:
            streaming = await self._accept(round, response)
            connection.begin(response.status_code, upstream.reply_headers(response))
            try:
                async for chunk in response.aiter_bytes():
                    await connection.write(chunk)
                    chunks.append(chunk)
            except httpx.HTTPError as error:
                raise Disconnected from error  # the client sees the same cut
        with contextlib.suppress(BrokenReply), readable():
            reply = round.read_whole(b"".join(chunks), streaming=streaming)
            self.splicer.release(reply.calls)
            self._report(round, reply.usage, self._draft.add_reply(reply.messages))
            return reply
        return None

    async def _splice(self, agent: Downstream, round: Round) -> Reply:
        agent.heard()
        async with self._incoming.post(self._draft, self._context) as response:
            streaming = await self._accept(round, response)
            agent.open(upstream.reply_headers(response), streaming=streaming)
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
        self._report(round, reply.usage, self._draft.add_reply(reply.messages))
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
        if self._draft.has_forgotten or not dialect.is_binding_error(response.status_code, response.content):
            return False
        self._draft.forget_reasoning()
        self._context.audit(
            "recovered", reason="the model refused the history; its earlier reasoning was dropped"
        )
        return True

    def _report(self, round: Round, usage: Usage, turn: Turn | None) -> None:
        self.exchanges.append(round.exchange(usage, turn))
        self._pipeline.replied(self._context, self.exchanges[-1])


async def _forward(agent: Downstream, round: Round, chunk: bytes | None) -> None:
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
