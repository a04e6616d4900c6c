"""Secrets never leave: the model gets placeholders, and local files get the real values back.

sources ─→ vault ←─ finders and kingfisher, each also through encodings
             ├─→ redaction     text on its way out
             └─→ restoring     calls on their way in: commands, scripts
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import trio

from sidecar import actions
from sidecar.conversation import Call
from sidecar.features.base import Exchange, Feature, Request, Stop
from sidecar.features.secrets import kingfisher, private_keys
from sidecar.features.secrets.commands import Withheld
from sidecar.features.secrets.keeper import Keeper
from sidecar.features.secrets.restoring import holds_placeholder
from sidecar.features.secrets.rules import Found, rules
from sidecar.run import Run
from sidecar.settings import Settings

__all__ = ["Keeper", "Secrets", "Withheld", "redactor"]


def redactor(env: Mapping[str, str], project: Path | None, settings: Settings) -> Callable[[str], str]:
    """For commands, which have no run."""
    keeper = Keeper(env)
    keeper.refresh(project)
    return keeper.redactor(settings)


class Secrets(Feature):
    name = "secrets"
    fails_closed = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._keeper = Keeper(run.env)
        self._counting = threading.Lock()
        self._counted: set[int] = set()
        self._unaudited: Counter[str] = Counter()

    async def ready(self, project: Path | None, settings: Settings, body: bytes = b"") -> None:
        """Before each request. What is slow is done here, off the loop, so that the redactor is quick."""
        if settings.secrets == "off":
            return
        if self._keeper.sources.are_stale(project):
            await trio.to_thread.run_sync(self._keeper.refresh, project)
        if kingfisher.must_load_for(body):
            await trio.to_thread.run_sync(kingfisher.load, abandon_on_cancel=True)

    def redactor(self, project: Path | None, settings: Settings) -> Callable[[str], str]:
        return self._keeper.redactor(settings, self._count, _rare_without_waiting)

    async def judge(self, request: Request, call: Call) -> Call | Stop:
        if not holds_placeholder(call) or _only_mentions(call):
            return call

        def outputs() -> Iterator[str]:
            return (result.raw for turn in request.turns for result in turn.results)

        def restore() -> Call:
            self._keeper.refresh(request.project)
            return self._keeper.restored(call, request.settings, request.folder, request.unredacted, outputs)

        try:
            restored = await trio.to_thread.run_sync(restore)
        except Withheld as error:
            self.run.tally["stopped"] += 1
            request.audit("secret", event="withheld", tool=call.name, reason=str(error).partition(". ")[0])
            return Stop(str(error))
        if restored is not call:
            request.audit("secret", event="restored", tool=call.name)
        return restored

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        with self._counting:
            kinds, self._unaudited = self._unaudited, Counter()
        if kinds:
            request.audit("secret", event="hidden", kinds=dict(kinds))

    def _count(self, found: list[Found]) -> None:
        with self._counting:
            new = {hash(each.value): each.kind for each in found if hash(each.value) not in self._counted}
            self._counted.update(new)
            kinds = Counter(new.values())
            if private_keys.KIND in kinds:
                kinds[private_keys.KIND] = 1  # its lines are one secret
            self._unaudited += kinds
            self.run.tally["secrets_hidden"] += kinds.total()


def _rare_without_waiting(text: bytes) -> Iterator[Found]:
    """The loop cannot wait for rules that `ready` saw no need of, so it hides whatever they might match."""
    must_guess = not kingfisher.is_loaded() and trio.lowlevel.in_trio_run()
    return kingfisher.suspects(text) if must_guess else kingfisher.findings(text)


def _only_mentions(call: Call) -> bool:
    """A todo, a subagent's task or a question keeps the placeholder, and loses nothing by it."""
    is_listed = actions.bare_name(call.name) in rules().mentioning_tools
    return is_listed or actions.kind_of(call.name) in ("todo", "subagent")
