"""Compaction: todos for the agent's own summaries and, with `compact` on, summaries of our own."""

from collections.abc import Hashable

import trio

from sidecar import prices
from sidecar.actions import action_of, kind_of
from sidecar.errors import StateError
from sidecar.features import recall
from sidecar.features.base import Context, Exchange, Feature
from sidecar.features.compaction.summary import summary_of
from sidecar.features.compaction.work import Work
from sidecar.features.todos import todos_of
from sidecar.run import Run

UNKNOWN_WINDOW = 200_000
MAX_SESSIONS = 64
_TURNS_READ = "compaction_turns_read"


class Compaction(Feature):
    name = "compaction"
    notes_compaction = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # By session, as some agents ask for their summary in a request that has no history.
        self._work: dict[str | None, Work] = {}
        # A request that the agent tries again must not pay for a second summary.
        self._latest: dict[Hashable, str] = {}

    async def note(self, context: Context) -> str | None:
        if context.purpose != "compaction" or "on" not in (context.settings.shrink, context.settings.compact):
            return None
        work = self._work_of(context).described()
        return f"Keep all of this in the summary.\n\n{work}" if work else None

    async def prepare(self, context: Context) -> None:
        work = self._work_of(context)
        if context.settings.compact == "off" or recall.NAME not in context.offered:
            return
        if (occasion := _occasion(context, work)) is None or not await _is_full(context):
            return
        request = _request_key(context)
        if request not in self._latest:
            try:
                self._latest = {request: await summary_of(context, work.described())}
            except StateError as error:
                context.audit("compaction", status="failed", reason=str(error))
                return
            context.audit("compaction", status="done", reason=occasion, turns=len(context.turns))
        context.summary = self._latest[request]

    async def settle(self, context: Context, exchanges: list[Exchange]) -> None:
        if context.purpose == "loop" and (paths := _newly_changed(context)):
            self._work_of(context).add_changed(paths)

    def _work_of(self, context: Context) -> Work:
        work = Work()
        if not context.is_subagent:
            work = self._work[context.session] = self._work.pop(context.session, work)
            if len(self._work) > MAX_SESSIONS:
                del self._work[next(iter(self._work))]
        if todos := todos_of(context):
            work.update(todos)
        return work


def _newly_changed(context: Context) -> list[str]:
    """Served calls are missing from the agent's history, and so from any summary that it makes of that."""
    unread = context.turns[context.memo.get(_TURNS_READ, 0) :]
    context.memo[_TURNS_READ] = max(len(context.turns) - 1, 0)  # the newest may still gain results
    calls = (result.call for turn in unread for result in turn.results if not result.is_error)
    return [path for call in calls if call.name in context.offered for path in action_of(call).writes]


def _occasion(context: Context, work: Work) -> str | None:
    newest = context.turns[-1]
    if newest.role != "user" or newest.has_media:
        return None
    if any(kind_of(result.call.name) == "todo" for result in newest.results):
        return (
            "a todo checkpoint" if not newest.text and any(todo.is_open for todo in work.remaining) else None
        )
    is_idle = (context.idle_seconds or 0) >= 60 * context.settings.compact_idle_minutes
    return "idle time" if is_idle and not newest.results else None


def _request_key(context: Context) -> Hashable:
    newest = context.turns[-1]
    return (
        context.id,
        len(context.turns),
        context.last_usage,
        newest.text,
        *(each.key for each in newest.results),
    )


async def _is_full(context: Context) -> bool:
    if context.last_usage is None:
        return False
    window = await trio.to_thread.run_sync(prices.context_window_of, context.model, context.host)
    used = context.last_usage.prompt + context.last_usage.output
    return 100 * used >= context.settings.compact_percent * (window or UNKNOWN_WINDOW)
