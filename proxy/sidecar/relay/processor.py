"""Taking one model request through redaction, its recorded history and the features."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import h11
import trio

from sidecar import jsonio, logs, models, paths
from sidecar.dialects.routes import Route
from sidecar.dialects.strings import map_strings, strings_of
from sidecar.errors import BrokenReply, Refused
from sidecar.features.base import Context, Exchange
from sidecar.features.secrets import Secrets
from sidecar.jsonio import Json
from sidecar.relay import bodies, registry, signs, upstream
from sidecar.relay.chains import Chains
from sidecar.relay.decoder import Decoder
from sidecar.relay.histories import Histories
from sidecar.relay.history import History, unshaped
from sidecar.relay.http import Connection, header
from sidecar.relay.incoming import Incoming
from sidecar.relay.pipeline import Pipeline, contained
from sidecar.relay.texts import Redaction
from sidecar.relay.turn import Loop, TurnLoop
from sidecar.run import Run
from sidecar.settings import Settings

INLINE_BYTES = 128 << 10  # more than this that is new is read on a thread, so that other streams keep flowing


@contextlib.contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        logs.crash("request", error)
        raise Refused("the request is not in the provider's format, or is nested too deeply") from error


async def _call[T](work: Callable[[], T], new_bytes: int) -> T:
    return await trio.to_thread.run_sync(work) if new_bytes > INLINE_BYTES else work()


class Processor:
    def __init__(self, run: Run) -> None:
        self._run = run
        features = [feature(run) for feature in registry.FEATURES]
        self._secrets = next(feature for feature in features if isinstance(feature, Secrets))
        self._pipeline = Pipeline(features)
        self._histories = Histories(run)
        self._chains = Chains()
        self._decoder = Decoder()
        self._folder = Path(run.registration.folder) if run.registration.folder else None
        self._project_of = functools.lru_cache(64)(
            lambda folder: folder and paths.project_root(folder, run.home)
        )

    async def warm_up(self) -> None:
        project = self._project_of(self._folder)
        await self._redaction(project, self._run.settings(project), b"")

    async def process(
        self, connection: Connection, head: h11.Request, url: str, route: Route, raw: bytes
    ) -> None:
        plain = bodies.decompress(raw, header(head, "content-encoding"))
        envelope = bodies.parse(plain, self._decoder)
        with _well_formed():
            has_history = route.kind != "other" and route.dialect.has_history(route.dialect.unwrap(envelope))
            incoming = Incoming(self._run.http, head, url, route, raw, envelope) if has_history else None
        if incoming is None:
            body = await self._redacted(envelope, plain)
            await upstream.pass_through(self._run.http, connection, head, url, body)
            return

        exchanges: list[Exchange] = []
        with _well_formed():
            self._chains.expand(incoming)
            incoming.dialect.check(incoming.request, steered=incoming.is_steered)
            context, redaction = await self._context(incoming, url, route, plain)
            history = await self._load(incoming, context, redaction, len(plain))
        if route.kind == "count":
            await self._count(connection, incoming, history, context)
            return
        self._run.tally["requests"] += 1
        try:
            await self._answer(connection, incoming, context, history, exchanges)
        finally:
            with trio.move_on_after(5, shield=True):
                await self._pipeline.settle(context, exchanges)

    async def _answer(
        self,
        connection: Connection,
        incoming: Incoming,
        context: Context,
        history: History,
        exchanges: list[Exchange],
    ) -> None:
        is_recorded = False

        def on_recorded(shown: list[Json], reply_id: str | None) -> None:
            nonlocal is_recorded
            is_recorded = True
            self._histories.keep(history)  # the next request may come before this one is settled
            self._chains.remember(incoming, shown, reply_id)
            prefix = history.conversation.prefix
            if context.binds_history and any(incoming.dialect.content_of(shown).signatures):
                self._run.tally["bound_replies"] += bool(
                    prefix.overlay or prefix.tools or history.pending.messages
                )

        own_answer = await self._pipeline.answer(context) if context.purpose == "loop" else None
        if own_answer is None and context.purpose != "side":
            if context.purpose == "loop":
                await self._pipeline.prepare(context)
                history.apply(context)
            history.add_notes(await self._pipeline.notes(context), context)
        loop = Loop(connection, incoming, context, history, self._pipeline, exchanges, on_recorded)
        try:
            await TurnLoop(loop).run(own_answer)
        finally:
            if not is_recorded:
                history.save()
                self._histories.keep(history)

    async def _redaction(self, project: Path | None, settings: Settings, body: bytes) -> Redaction:
        with contained(self._secrets, "ready"):
            await self._secrets.ready(project, settings, body)
            redact = self._secrets.redactor(project, settings)

        def apply(text: str) -> str:
            try:
                return redact(text)
            except Exception as error:
                logs.crash("redaction", error)
                raise Refused(
                    f"redaction failed ({type(error).__name__}), so the request was stopped"
                ) from error

        return Redaction(apply, is_on=settings.secrets == "on")

    async def _redacted(self, envelope: Json, plain: bytes) -> bytes:
        project = self._project_of(self._folder)
        redaction = await self._redaction(project, self._run.settings(project), plain)
        with _well_formed():
            hidden = await _call(
                lambda: map_strings(envelope, lambda _, text: redaction.apply(text)), len(plain)
            )
        return plain if hidden is envelope else jsonio.dumps(hidden)

    async def _context(
        self, incoming: Incoming, url: str, route: Route, body: bytes
    ) -> tuple[Context, Redaction]:
        dialect, request, registered = incoming.dialect, incoming.request, self._run.registration
        folder = self._folder or signs.folder_named(dialect, request, incoming.system)
        project = self._project_of(folder)
        settings = self._run.settings(project)
        redaction = await self._redaction(project, settings, body)

        async def ask_model(system: str, prompt: str, *, cause: str, max_tokens: int = 1024) -> str:
            exchange = await incoming.ask_aside(
                redaction.apply(system), redaction.apply(prompt), cause, max_tokens
            )
            self._pipeline.replied(asker, exchange)
            await self._pipeline.settle(asker, [exchange])
            if exchange.reply is None:
                raise BrokenReply(f"the model gave no answer (status {exchange.status})")
            return exchange.reply.text

        context = Context(
            run=self._run,
            settings=settings,
            project=project,
            folder=folder,
            agent=(registered.agent == "generic" and incoming.signs.agent) or registered.agent,
            dialect=dialect.name,
            host=urlsplit(url).hostname or "",
            model=incoming.model,
            binds_history=models.family_of(incoming.model).binds_history,
            purpose="compaction" if route.kind == "compact" else incoming.signs.purpose,
            is_subagent=incoming.signs.is_subagent,
            wants_json=dialect.wants_json(request),
            session=incoming.signs.session,
            system=incoming.system,
            agent_tools=incoming.tools,
            cache_seconds=dialect.cache_seconds(request),
            redact=redaction.apply,
            ask_model=ask_model,
            unredacted=lambda: iter([incoming.system, *strings_of(dialect.messages(request))]),
        )
        asker = weakref.proxy(context)  # a cycle would keep each request in memory until a full collection
        return context, redaction

    async def _load(self, incoming: Incoming, context: Context, redaction: Redaction, size: int) -> History:
        dialect, steered = incoming.dialect, incoming.is_steered
        take = functools.partial(self._histories.take, dialect, dialect.messages(incoming.request), context)
        history, found, is_new = await _call(lambda: take(steered=steered), size // 4)
        context.id = history.conversation.id
        # Signed reasoning from before we came is bound to the system prompt and tools as they were.
        signatures = (dialect.content_of(step.model_side).signatures for step in found.steps)
        if is_new and steered and not (context.binds_history and any(signatures)):
            history.conversation.prefix = self._pipeline.prefix(context)
        context.offered = frozenset(tool.name for tool in history.conversation.prefix.tools if steered)
        shape = functools.partial(self._pipeline.shape, context) if steered else unshaped
        await _call(lambda: history.load(found, context, redaction, shape), size - history.size)
        history.size = size
        return history

    async def _count(
        self, connection: Connection, incoming: Incoming, history: History, context: Context
    ) -> None:
        """It gets the same changes as a real request, but leaves no record."""
        async with incoming.post(history, context) as response:
            await connection.respond(
                response.status_code, upstream.reply_headers(response), await response.aread()
            )
