"""The turn loop: ask the provider, answer what is ours to answer, and ask again in the same stream."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import httpx
import trio

from sidecar.conversation import Turn, Usage
from sidecar.dialects.splicer import ProviderError, Reply
from sidecar.errors import BrokenReply, Refused
from sidecar.features.base import Context, Exchange
from sidecar.jsonio import Json
from sidecar.relay import calls, downstream, upstream
from sidecar.relay.downstream import Downstream
from sidecar.relay.history import History
from sidecar.relay.http import Connection, Disconnected
from sidecar.relay.incoming import Incoming
from sidecar.relay.pipeline import Pipeline
from sidecar.relay.rounds import Declined, Round, is_stream

MAX_HIDDEN_TURNS = 8  # in a row, not counting those in which a served tool did the task's own work
MAX_ROUNDS = 200
HIDDEN_RETRIES = 2  # the agent's own retry would pay for the turns before again
MAX_RETRY_SECONDS = 20.0
GIVING_UP = "I have stopped here: too many calls in a row were stopped or led nowhere. Tell me how to go on."


@dataclass(slots=True)
class Loop:
    connection: Connection
    incoming: Incoming
    context: Context
    history: History
    pipeline: Pipeline
    exchanges: list[Exchange]
    on_recorded: Callable[
        [list[Json], str | None], None
    ]  # given the agent's version of the reply, and its id


class TurnLoop:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._context, self._history, self._pipeline = loop.context, loop.history, loop.pipeline
        self._dialect = loop.incoming.dialect
        self._splicer = self._dialect.splicer(loop.incoming.envelope)
        self._agent = Downstream(loop.connection, self._splicer)
        self._shape = functools.partial(loop.pipeline.shape, loop.context)
        self._document: bytes | None = None

    async def run(self, own_answer: str | None = None) -> None:
        """Ends early, and with it the upstream request, if the agent hangs up."""
        async with trio.open_nursery() as nursery:

            async def until_done(task: Callable[[], Awaitable[None]]) -> None:
                with contextlib.suppress(Disconnected):
                    await task()
                nursery.cancel_scope.cancel()

            nursery.start_soon(until_done, self._loop.connection.wait_closed)
            nursery.start_soon(until_done, self._agent.keep_alive)
            await until_done(functools.partial(self._answer, own_answer))

    async def _answer(self, own_answer: str | None) -> None:
        try:
            if own_answer is not None:
                await self._say(own_answer)
            elif self._loop.incoming.is_guarded:
                await self._steer()
            else:
                await self._observe()
        except Declined as declined:
            status = declined.response.status_code
            await self._agent.pass_error(declined.response, self._dialect.error(status, f"status {status}"))
        except ProviderError as error:
            await self._agent.fail(502, error.frame.data or {}, error.frame.raw)
        except (BrokenReply, Refused) as error:
            status = error.status if isinstance(error, Refused) else 502
            self._context.audit("failure", status=status, reason=str(error))
            await self._agent.fail(status, self._dialect.error(status, f"sidecar: {error}"))

    async def _steer(self) -> None:
        cause, in_a_row = "agent", 0
        for _ in range(MAX_ROUNDS):
            holds_text = self._context.purpose == "loop" and self._pipeline.holds_closing_text(self._context)
            reply, turn = await self._ask(cause, holds_text=holds_text)
            if reply.calls:
                decisions = await calls.decide(self._pipeline, self._context, reply.calls)
                released = self._splicer.release(decisions.for_agent)
                if any(decisions.for_agent):
                    return await self._finish(reply.usage, released, decisions)
                ours = self._dialect.with_answers(reply.messages, decisions.answers, [])
                cause, in_a_row = decisions.cause, 0 if decisions.did_work else in_a_row + 1
            else:
                may_object = self._context.purpose == "loop" and reply.ending == "finished" and turn.text
                objection = await self._pipeline.finish(self._context) if may_object else None
                released = self._splicer.release([], keep_text=not objection)
                if not objection:
                    return await self._finish(reply.usage, released)
                ours = self._dialect.with_text([], self._context.redact(objection))
                cause, in_a_row = "objection", in_a_row + 1
            await self._agent.write(released)
            self._history.add_turn(ours, self._shape, is_model=False)
            if in_a_row > MAX_HIDDEN_TURNS:
                break
        self._context.audit("gave_up", cause=cause)
        return await self._say(GIVING_UP)

    async def _say(self, text: str) -> None:
        streaming = self._loop.incoming.wants_stream
        self._agent.open(downstream.EVENT_STREAM if streaming else downstream.JSON, streaming=streaming)
        self._splicer.begin()
        self._splicer.is_altered, self._document = True, None
        released = self._splicer.feed_document(self._dialect.simple_reply(self._context.model, text))
        reply = self._splicer.reply()
        self._history.add_turn(reply.messages, self._shape, is_model=True)
        await self._finish(reply.usage, released)

    async def _finish(self, usage: Usage, released: bytes, decisions: calls.Decisions | None = None) -> None:
        self._record(usage, decisions, is_altered=self._splicer.is_altered)
        await self._agent.finish(released, self._document)

    def _record(self, usage: Usage, decisions: calls.Decisions | None, *, is_altered: bool) -> None:
        shown, answers = self._splicer.shown_messages(), decisions.answers if decisions else []
        self._history.record(shown, answers, usage, self._context.state, is_altered=is_altered)
        self._loop.on_recorded(shown, self._splicer.reply_id())

    async def _ask(self, cause: str, *, holds_text: bool) -> tuple[Reply, Turn]:
        retries = 0
        while True:
            round = Round(cause, self._context.model, self._splicer)
            try:
                return await self._stream(round, holds_text=holds_text)
            except Declined as declined:
                self._report(round, Usage(), None)
                if self._recovers(declined.response):
                    continue
                wait = _retry_wait(declined.response, retries) if cause != "agent" else None
                if wait is None:
                    raise
            retries += 1
            await trio.sleep(wait)

    def _recovers(self, response: httpx.Response) -> bool:
        """A model that binds its history has refused ours: once, go on without its earlier reasoning."""
        if self._history.pending.forgot is not None:
            return False
        if not self._dialect.is_binding_error(response.status_code, response.content):
            return False
        self._history.forget_reasoning()
        self._context.audit(
            "recovered", reason="the model refused the history; its earlier reasoning was dropped"
        )
        return True

    def _post(self) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        self._agent.heard()
        return self._loop.incoming.post(self._history, self._context)

    async def _stream(self, round: Round, *, holds_text: bool) -> tuple[Reply, Turn]:
        async with self._post() as response:
            await round.accept(response)
            self._splicer.begin(hold_text=holds_text)
            streaming = is_stream(response, asked_for=self._loop.incoming.wants_stream)
            self._agent.open(upstream.reply_headers(response), streaming=streaming)
            if streaming:
                async for chunk in round.chunks():
                    await self._forward(round, chunk)
                await self._forward(round, None)
            else:
                await self._agent.write(
                    round.feed_document(b"".join([chunk async for chunk in round.chunks()]))
                )
        self._agent.round_ended()
        self._document = round.document
        reply = round.reply()
        messages = self._dialect.replayable(self._loop.incoming.request, reply.messages)
        turn = self._history.add_turn(messages, self._shape, is_model=True)
        self._report(round, reply.usage, turn)
        return reply, turn

    async def _forward(self, round: Round, chunk: bytes | None) -> None:
        self._agent.heard()
        output: list[bytes] = []
        try:
            round.feed(chunk, output)
        finally:
            if any(output):
                await self._agent.write(b"".join(output))

    async def _observe(self) -> None:
        """A request that is not an agent's loop gets its reply untouched. We only read along."""
        round, connection = Round("agent", self._context.model, self._splicer), self._loop.connection
        async with self._post() as response:
            try:
                await round.accept(response)
            except Declined:
                self._report(round, Usage(), None)
                raise
            self._splicer.begin()
            streaming = is_stream(response, asked_for=self._loop.incoming.wants_stream)
            connection.begin(response.status_code, upstream.reply_headers(response))
            chunks = []
            try:
                async for chunk in response.aiter_bytes():
                    await connection.write(chunk)
                    chunks.append(chunk)
            except httpx.HTTPError as error:
                raise Disconnected from error  # the client sees the same cut
        with contextlib.suppress(BrokenReply):
            reply = round.read_whole(b"".join(chunks), streaming=streaming)
            self._splicer.release(reply.calls)
            self._report(
                round, reply.usage, self._history.add_turn(reply.messages, self._shape, is_model=True)
            )
            self._record(reply.usage, None, is_altered=False)
        await connection.end()

    def _report(self, round: Round, usage: Usage, turn: Turn | None) -> None:
        self._loop.exchanges.append(round.exchange(usage, turn))
        self._pipeline.replied(self._context, self._loop.exchanges[-1])


def _retry_wait(response: httpx.Response, retries: int) -> float | None:
    is_passing = response.status_code in (408, 429) or response.status_code >= 500
    if not is_passing or retries >= HIDDEN_RETRIES or response.headers.get("x-should-retry") == "false":
        return None
    try:
        wait = float(response.headers.get("retry-after", 0.5 * 2**retries))
    except ValueError:
        return None
    return wait if 0 <= wait <= MAX_RETRY_SECONDS else None
