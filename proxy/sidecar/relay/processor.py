"""Taking one model request through redaction, its recorded history and the features."""

import contextlib
import functools
from collections.abc import Iterator

import h11
import trio

from sidecar import jsonio, logs
from sidecar.dialects.routes import Route
from sidecar.dialects.strings import map_strings
from sidecar.errors import Refused
from sidecar.features.base import Context
from sidecar.features.secrets import Secrets
from sidecar.jsonio import Json
from sidecar.offload import inline_if_small
from sidecar.relay import bodies, registry, upstream
from sidecar.relay.chains import Chains
from sidecar.relay.contexts import Contexts
from sidecar.relay.decoder import Decoder
from sidecar.relay.draft import Draft
from sidecar.relay.histories import Histories
from sidecar.relay.history import History
from sidecar.relay.http import Connection, header
from sidecar.relay.incoming import Incoming
from sidecar.relay.pipeline import Pipeline
from sidecar.relay.transcript import Shape, unshaped
from sidecar.relay.turn import TurnLoop
from sidecar.run import Run

SETTLE_SECONDS = 5


@contextlib.contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        logs.crash("request", error)
        raise Refused("the request is not in the provider's format, or is nested too deeply") from error


class Processor:
    def __init__(self, run: Run) -> None:
        self._run = run
        features = [feature(run) for feature in registry.FEATURES]
        self._pipeline = Pipeline(features)
        secrets = next(feature for feature in features if isinstance(feature, Secrets))
        self._contexts = Contexts(run, self._pipeline, secrets)
        self._histories = Histories(run)
        self._chains = Chains()
        self._decoder = Decoder()
        self._decoding = trio.Lock()

    async def warm_up(self) -> None:
        await self._contexts.redaction_for(b"")

    async def process(
        self, connection: Connection, head: h11.Request, url: str, route: Route, raw: bytes
    ) -> None:
        plain, envelope = await self._decode(raw, header(head, "content-encoding"))
        with _well_formed():
            has_history = route.kind != "other" and route.dialect.has_history(route.dialect.unwrap(envelope))
        if not has_history:
            body = await self._redacted(envelope, plain)
            await upstream.pass_through(self._run.http, connection, head, url, body)
            return
        with _well_formed():
            incoming = Incoming(self._run.http, head, url, route, raw, envelope)
            self._chains.expand(incoming)
            incoming.dialect.check(incoming.request, guarded=incoming.is_steered or incoming.is_guarded)
            history, context = await self._load(incoming, plain)
        draft = Draft(history, incoming.request, context, self._shape(incoming, context))
        if route.kind == "count":  # it gets the same changes as a real request, but leaves no record
            async with incoming.post(draft, context) as response:
                headers = upstream.reply_headers(response)
                await connection.respond(response.status_code, headers, await response.aread())
        else:
            await self._answer(connection, incoming, context, history, draft)

    async def _decode(self, raw: bytes, encoding: str) -> tuple[bytes, Json]:
        def decode() -> tuple[bytes, Json]:
            plain = bodies.decompress(raw, encoding)
            return plain, bodies.parse(plain, self._decoder)

        async with self._decoding:
            return await inline_if_small(decode, len(raw) if encoding else len(raw) // 16)

    async def _redacted(self, envelope: Json, plain: bytes) -> bytes:
        redaction = await self._contexts.redaction_for(plain)
        redact = functools.partial(map_strings, envelope, lambda _, text: redaction.apply(text))
        with _well_formed():
            hidden = await inline_if_small(redact, len(plain))
        return plain if hidden is envelope else jsonio.dumps(hidden)

    def _shape(self, incoming: Incoming, context: Context) -> Shape:
        return functools.partial(self._pipeline.shape, context) if incoming.is_steered else unshaped

    async def _load(self, incoming: Incoming, body: bytes) -> tuple[History, Context]:
        dialect, steered = incoming.dialect, incoming.is_steered
        context, redaction = await self._contexts.context_for(incoming, body)
        take = functools.partial(
            self._histories.take, dialect, dialect.messages(incoming.request), context, steered=steered
        )
        history, found, is_new = await inline_if_small(take, len(body) // 4)
        context.id = history.conversation.id
        # Signed reasoning from before we came is bound to the system prompt and tools as they were.
        signatures = (dialect.content_of(step.model_side).signatures for step in found.steps)
        if is_new and steered and not (context.binds_history and any(signatures)):
            history.conversation.prefix = self._pipeline.prefix(context)
        context.offered = frozenset(tool.name for tool in history.conversation.prefix.tools if steered)

        def load() -> None:
            history.load(found, context, redaction, self._shape(incoming, context))
            if not all(found.replies) and incoming.kind != "count":
                history.journal.save()  # here, as a long history would hold up the loop later

        await inline_if_small(load, len(body) - history.size)
        history.size = len(body)
        return history, context

    async def _answer(
        self, connection: Connection, incoming: Incoming, context: Context, history: History, draft: Draft
    ) -> None:
        def on_recorded(shown: list[Json], reply_id: str | None) -> None:
            self._histories.keep(history)  # the next request may come before this one is settled
            self._chains.remember(incoming, shown, reply_id)
            if context.binds_history and any(incoming.dialect.content_of(shown).signatures):
                is_ours = draft.prefix.overlay or draft.prefix.tools or draft.record.messages
                self._run.tally["bound_replies"] += bool(is_ours)

        self._run.tally["requests"] += 1
        loop = TurnLoop(connection, incoming, context, draft, self._pipeline, on_recorded)
        try:
            await loop.run()
        finally:
            if not loop.is_recorded:
                history.journal.save()
                self._histories.keep(history)
            with trio.move_on_after(SETTLE_SECONDS, shield=True):
                await self._pipeline.settle(context, loop.exchanges)
