"""What the features are told about a request: its project, settings, redaction and purpose."""

import functools
import weakref
from pathlib import Path

from sidecar import logs, models, paths
from sidecar.dialects.strings import strings_of
from sidecar.errors import BrokenReply, Refused
from sidecar.features.base import Context
from sidecar.features.secrets import Secrets
from sidecar.offload import inline_if_small
from sidecar.relay import signs
from sidecar.relay.incoming import Incoming
from sidecar.relay.pipeline import Pipeline, contained
from sidecar.relay.texts import Redaction
from sidecar.run import Run
from sidecar.settings import Settings


class Contexts:
    def __init__(self, run: Run, pipeline: Pipeline, secrets: Secrets) -> None:
        self._run, self._pipeline, self._secrets = run, pipeline, secrets
        self._folder = Path(run.registration.folder) if run.registration.folder else None
        self._project_of = functools.lru_cache(64)(
            lambda folder: folder and paths.project_root(folder, run.home)
        )

    async def redaction_for(self, body: bytes) -> Redaction:
        """For a request that is part of no conversation."""
        project = self._project_of(self._folder)
        return await self._redaction(project, self._run.settings(project), body)

    async def context_for(self, incoming: Incoming, body: bytes) -> tuple[Context, Redaction]:
        dialect, request, registered = incoming.dialect, incoming.request, self._run.registration
        folder = self._folder or signs.folder_named(dialect, request, incoming.system)
        project = self._project_of(folder)
        settings = self._run.settings(project)
        redaction = await self._redaction(project, settings, body)

        async def ask_model(system: str, prompt: str, *, cause: str, max_tokens: int = 1024) -> str:
            safe = await inline_if_small(functools.partial(redaction.apply, prompt), len(prompt))
            exchange = await incoming.ask_aside(redaction.apply(system), safe, cause, max_tokens)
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
            host=incoming.host,
            model=incoming.model,
            binds_history=models.family_of(incoming.model).binds_history,
            purpose="compaction" if incoming.kind == "compact" else incoming.signs.purpose,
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
