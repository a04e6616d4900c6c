"""The turn loop: ask the provider, answer what is ours to answer, and ask again in the same stream."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import trio

from sidecar.conversation import Answer, Usage
from sidecar.dialects.splicer import ProviderError
from sidecar.errors import BrokenReply, Refused
from sidecar.features.base import Context
from sidecar.jsonio import Json
from sidecar.relay import calls, downstream
from sidecar.relay.asking import Asker
from sidecar.relay.downstream import Downstream
from sidecar.relay.draft import Draft
from sidecar.relay.http import Connection, Disconnected
from sidecar.relay.incoming import Incoming
from sidecar.relay.pipeline import Pipeline, as_refusal
from sidecar.relay.rounds import Declined, readable

MAX_HIDDEN_TURNS = 8  # in a row, not counting those in which a served tool did the task's own work
MAX_ROUNDS = 200
GIVING_UP = "I have stopped here: too many calls in a row were stopped or led nowhere. Tell me how to go on."

type OnRecorded = Callable[[list[Json], str | None], None]  # given the agent's reply, and its id


class TurnLoop:
    def __init__(
        self,
        connection: Connection,
        incoming: Incoming,
        context: Context,
        draft: Draft,
        pipeline: Pipeline,
        on_recorded: OnRecorded,
    ) -> None:
        self._connection, self._incoming, self._context = connection, incoming, context
        self._draft, self._pipeline, self._on_recorded = draft, pipeline, on_recorded
        self._dialect = incoming.dialect
        self._asker = Asker(incoming, context, draft, pipeline)
        self._splicer = self._asker.splicer
        self._agent = Downstream(connection, self._splicer)
        self.exchanges = self._asker.exchanges
        self.is_recorded = False

    async def run(self) -> None:
        """Ends early, and with it the upstream request, if the agent hangs up."""
        async with trio.open_nursery() as nursery:

            async def until_done(task: Callable[[], Awaitable[None]]) -> None:
                with contextlib.suppress(Disconnected):
                    await task()
                nursery.cancel_scope.cancel()

            nursery.start_soon(until_done, self._connection.wait_closed)
            nursery.start_soon(until_done, self._agent.keep_alive)
            await until_done(self._answer)
        if self._splicer.shown and not self.is_recorded:
            with contextlib.suppress(BrokenReply, Refused), readable():
                last_round = self._splicer.messages_so_far()
                self._draft.interrupt(self._splicer.shown_messages(), last_round)

    async def _answer(self) -> None:
        try:
            if own_answer := await self._prepare():
                await self._say(own_answer)
            elif self._incoming.is_guarded:
                await self._steer()
            else:
                if reply := await self._asker.observe(self._connection):
                    self._record(reply.usage, [], is_altered=False)
                await self._connection.end()
        except Declined as declined:
            status = declined.response.status_code
            await self._agent.pass_error(declined.response, self._dialect.error(status, f"status {status}"))
        except ProviderError as error:
            await self._agent.fail(502, error.body, error.event)
        except Disconnected:
            raise
        except Exception as error:
            refusal = as_refusal(error)
            self._context.audit("failure", status=refusal.status, reason=str(refusal))
            await self._agent.fail(refusal.status, self._dialect.error(refusal.status, f"sidecar: {refusal}"))

    async def _prepare(self) -> str | None:
        """Let the features change the request, or give a whole reply of their own."""
        context = self._context
        if context.purpose == "loop":
            if own_answer := await self._pipeline.answer(context):
                return own_answer
            try:
                await self._pipeline.prepare(context)
            finally:  # a revised result stays revised, also if the agent hangs up
                self._draft.apply()
        if context.purpose != "side":
            self._draft.add_notes(await self._pipeline.notes(context))
        return None

    async def _steer(self) -> None:
        context, is_loop = self._context, self._context.purpose == "loop"
        cause, in_a_row = "agent", 0
        for _ in range(MAX_ROUNDS):
            holds_text = is_loop and self._pipeline.holds_closing_text(context)
            reply = await self._asker.ask(self._agent, cause, holds_text=holds_text)
            if reply.calls:
                decisions = await calls.decide(self._pipeline, context, reply.calls)
                is_last = any(decisions.for_agent) or reply.ending == "paused"
                released = self._splicer.release(decisions.for_agent, keep_text=is_last or not holds_text)
                if is_last:
                    return await self._finish(reply.usage, released, decisions.answers)
                ours = self._dialect.with_answers(reply.messages, decisions.answers, [])
                cause, in_a_row = decisions.cause, 0 if decisions.did_work else in_a_row + 1
            else:
                may_object = is_loop and reply.ending == "finished"
                objection = await self._pipeline.finish(context) if may_object else None
                released = self._splicer.release([], keep_text=not objection)
                if not objection:
                    return await self._finish(reply.usage, released)
                ours = self._dialect.with_text([], context.redact(objection))
                cause, in_a_row = "objection", in_a_row + 1
            await self._agent.write(released)
            self._draft.add_ours(ours)
            if in_a_row > MAX_HIDDEN_TURNS:
                break
        context.audit("gave_up", cause=cause)
        return await self._say(GIVING_UP)

    async def _say(self, text: str) -> None:
        streaming = self._incoming.wants_stream
        self._agent.open(downstream.EVENT_STREAM if streaming else downstream.JSON, streaming=streaming)
        self._splicer.begin()
        self._splicer.is_altered = True
        released = self._splicer.feed_document(self._dialect.simple_reply(self._context.model, text))
        self._draft.add_reply(self._dialect.model_turn(text))
        await self._finish(self._splicer.reply().usage, released)

    async def _finish(self, usage: Usage, released: bytes, answers: Sequence[Answer | None] = ()) -> None:
        self._record(usage, answers, is_altered=self._splicer.is_altered)
        await self._agent.finish(released, self._asker.document)

    def _record(self, usage: Usage, answers: Sequence[Answer | None], *, is_altered: bool) -> None:
        shown = self._splicer.shown_messages()
        self._draft.finish(shown, answers, usage, is_altered=is_altered)
        self.is_recorded = True
        self._on_recorded(shown, self._splicer.reply_id())
