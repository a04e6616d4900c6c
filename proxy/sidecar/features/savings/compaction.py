"""Compaction: todos for the agent's own summaries and, with `compact` on, summaries of our own."""

from collections.abc import Hashable

import trio

from sidecar import prices
from sidecar.actions import action_of, kind_of
from sidecar.conversation import Result, View
from sidecar.errors import StateError
from sidecar.features.base import Exchange, Feature, Request
from sidecar.features.savings.summary import Work, summary_of
from sidecar.ledger import archive
from sidecar.run import Run
from sidecar.todos import Todos

UNKNOWN_WINDOW = 200_000
MAX_SESSIONS = 64


class _Served(View):
    """Served calls are missing from the agent's history, and so from any summary that it makes of that."""

    def __init__(self, offered: frozenset[str]) -> None:
        self._offered = offered
        self.unreported: list[str] = []  # the files that they changed

    def read_result(self, result: Result) -> None:
        if result.call.name in self._offered and not result.is_error:
            self.unreported += action_of(result.call).writes


class Compaction(Feature):
    name = "compaction"
    notes_compaction = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # By session, as some agents ask for their summary in a request that has no history.
        self._work: dict[str | None, Work] = {}
        # A request that the agent tries again must not pay for a second summary.
        self._latest: dict[Hashable, str] = {}

    async def note(self, request: Request) -> str | None:
        if request.purpose != "compaction" or "on" not in (request.settings.shrink, request.settings.compact):
            return None
        work = self._work_of(request).described()
        return f"Keep all of this in the summary.\n\n{work}" if work else None

    async def prepare(self, request: Request) -> None:
        work = self._work_of(request)
        if request.settings.compact == "off" or archive.RECALL not in request.conversation.offered:
            return
        if (occasion := _occasion(request, work)) is None or not await _is_full(request):
            return
        key = _request_key(request)
        if key not in self._latest:
            try:
                self._latest = {key: await summary_of(request, work.described())}
            except StateError as error:
                request.audit("compaction", status="failed", reason=str(error))
                return
            request.audit("compaction", status="done", reason=occasion, turns=len(request.turns))
        request.changes.summary = self._latest[key]

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        served = request.conversation.view(_Served, request.conversation.offered)
        if request.purpose == "loop" and served.unreported:
            self._work_of(request).add_changed(served.unreported)
            served.unreported = []

    def _work_of(self, request: Request) -> Work:
        work = Work()
        if not request.is_subagent:
            work = self._work[request.session] = self._work.pop(request.session, work)
            if len(self._work) > MAX_SESSIONS:
                del self._work[next(iter(self._work))]
        if todos := request.conversation.view(Todos).items:
            work.update(todos)
        return work


def _occasion(request: Request, work: Work) -> str | None:
    newest = request.turns[-1]
    if newest.role != "user" or newest.has_media:
        return None
    if any(kind_of(result.call.name) == "todo" for result in newest.results):
        return (
            "a todo checkpoint" if not newest.text and any(todo.is_open for todo in work.remaining) else None
        )
    is_idle = (request.idle_seconds or 0) >= 60 * request.settings.compact_idle_minutes
    return "idle time" if is_idle and not newest.results else None


def _request_key(request: Request) -> Hashable:
    newest = request.turns[-1]
    return (
        request.conversation.id,
        len(request.turns),
        request.last_usage,
        newest.text,
        *(each.key for each in newest.results),
    )


async def _is_full(request: Request) -> bool:
    if request.last_usage is None:
        return False
    window = await trio.to_thread.run_sync(prices.context_window_of, request.model, request.host)
    used = request.last_usage.prompt + request.last_usage.output
    return 100 * used >= request.settings.compact_percent * (window or UNKNOWN_WINDOW)
