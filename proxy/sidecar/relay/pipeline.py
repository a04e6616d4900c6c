"""Calling the features' hooks. Safety fails closed; everything else fails open, and is logged."""

import contextlib
from collections.abc import Iterator

from sidecar import jsonio, logs
from sidecar.conversation import Answer, Call, Result
from sidecar.errors import BrokenReply, Refused, SidecarError, StateError
from sidecar.features import recall
from sidecar.features.base import Context, Exchange, Feature, Stop
from sidecar.ledger.history import Prefix


@contextlib.contextmanager
def contained(feature: Feature, hook: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logs.crash(f"{feature.name}.{hook}", error)
        cause = str(error) if isinstance(error, SidecarError) else type(error).__name__
        if feature.fails_closed and hook not in ("replied", "settle"):
            raise Refused(f"{feature.name} failed ({cause}), so the request was stopped") from error
        # A broken ledger is one fault, however many features meet it.
        skipped = "" if isinstance(error, StateError) else f"{feature.name} was skipped after an error: "
        feature.run.notify(skipped + cause)


def as_refusal(error: Exception) -> Refused:
    """What the agent is told. A crash's own message may quote a secret."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, SidecarError):
        return Refused(str(error), 502 if isinstance(error, BrokenReply) else 400)
    logs.crash("relay", error)
    return Refused(f"{type(error).__name__} in the relay: see its log", 500)


class Pipeline:
    def __init__(self, features: list[Feature]) -> None:
        self._features = features
        self._with_hook: dict[str, list[Feature]] = {}

    def _each(self, hook: str) -> list[Feature]:
        if hook not in self._with_hook:
            default = getattr(Feature, hook)
            self._with_hook[hook] = [f for f in self._features if getattr(type(f), hook) is not default]
        return self._with_hook[hook]

    def prefix(self, context: Context) -> Prefix:
        prefix, overlays = Prefix(), []
        for feature in self._features:
            with contained(feature, "prefix"):
                overlay = context.redact(feature.overlay(context) or "")
                tools = [tool for tool in feature.tools(context) if tool.name not in context.agent_tools]
                prefix.withdrawn += feature.withdrawn(context)
                prefix.tools += tools
                overlays.append(overlay)
                if size := len(overlay) + sum(len(jsonio.dumps(tool)) for tool in tools):
                    prefix.added_chars[feature.name] = size
        prefix.overlay = "\n\n".join(filter(None, overlays))
        return prefix

    def shape(self, context: Context, result: Result) -> None:
        if result.call.name == recall.NAME:  # what it brings back must not be cut again
            return
        for feature in self._each("shape"):
            before = result.text, dict(result.facts), list(result.needs)
            with contained(feature, "shape"):
                feature.shape(context, result)
                continue
            result.text, result.facts, result.needs = before

    async def answer(self, context: Context) -> str | None:
        for feature in self._each("answer"):
            with contained(feature, "answer"):
                if text := await feature.answer(context):
                    return text
        return None

    async def prepare(self, context: Context) -> None:
        for feature in self._each("prepare"):
            with contained(feature, "prepare"):
                await feature.prepare(context)

    async def notes(self, context: Context) -> list[tuple[str, str]]:
        notes = []
        for feature in self._each("note"):
            with contained(feature, "note"):
                is_wanted = context.purpose == "loop" or feature.notes_compaction
                if is_wanted and (text := await feature.note(context)):
                    notes.append((feature.name, context.redact(text)))
        return notes

    def replied(self, context: Context, exchange: Exchange) -> None:
        for feature in self._each("replied"):
            with contained(feature, "replied"):
                feature.replied(context, exchange)

    async def judge(self, context: Context, call: Call) -> Call | Stop:
        for feature in self._each("judge"):
            with contained(feature, "judge"):
                verdict = await feature.judge(context, call)
                if isinstance(verdict, Stop):
                    return verdict
                call = verdict
        return call

    def server_of(self, context: Context, call: Call) -> Feature | None:
        """The feature that serves a call; None for one of the agent's own tools."""
        if call.name in context.agent_tools:
            return None
        return next(
            (f for f in self._features if call.name in f.serves and call.name in context.offered), None
        )

    async def serve(self, context: Context, feature: Feature, call: Call) -> Answer:
        with contained(feature, "serve"):
            try:
                return await feature.serve(context, call)
            except SidecarError as error:
                return Answer(str(error), is_error=True)
        return Answer(f"{call.name} failed. Carry on without it.", is_error=True)

    def holds_closing_text(self, context: Context) -> bool:
        for feature in self._each("holds_closing_text"):
            with contained(feature, "holds_closing_text"):
                if feature.holds_closing_text(context):
                    return True
        return False

    async def finish(self, context: Context) -> str | None:
        for feature in self._each("finish"):
            with contained(feature, "finish"):
                if objection := await feature.finish(context):
                    return objection
        return None

    async def settle(self, context: Context, exchanges: list[Exchange]) -> None:
        for feature in self._each("settle"):
            with contained(feature, "settle"):
                await feature.settle(context, exchanges)
