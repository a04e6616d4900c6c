"""The conversations of one run: which of them a request continues, and the recent ones kept in memory."""

import weakref

from sidecar.dialects.base import Dialect
from sidecar.features.base import Context
from sidecar.jsonio import Json
from sidecar.ledger.history import Conversation, Prefix, Store
from sidecar.relay import recognise
from sidecar.relay.history import History, Recognised
from sidecar.relay.journal import Journal, new_id
from sidecar.run import Run

MAX_TWINS = 8  # conversations of one run that open alike; later ones get random ids
SHORT_STEPS = 3  # so short a history may be any twin's, so all that are recorded are weighed
MAX_KEPT = 32
MAX_KEPT_BYTES = 12 << 20  # of requests; the newest is kept whatever its size


class Histories:
    def __init__(self, run: Run) -> None:
        self._store = Store(run.ledger, run.notify)
        self._run = recognise.digest(run.registration.token)  # the same after the proxy restarts
        self._alive = weakref.WeakValueDictionary[str, History]()
        self._kept: dict[str, History] = {}  # least recently used first

    def take(
        self, dialect: Dialect, messages: list[Json], context: Context, *, steered: bool
    ) -> tuple[History, Recognised, bool]:
        """The history that the messages continue, and whether it is new. The caller has it until `keep`."""
        author = f"{self._run} {recognise.digest(context.session or '')}"
        if continued := self._continued(dialect, messages, author):
            return *continued, False
        steps = recognise.split(dialect, messages)
        first = dialect.content_of(steps[0].user_side)
        # A summary may be asked of an agent's conversation, but a title request never becomes one.
        openings = [
            recognise.opening_of(dialect, first, steered=kind) for kind in dict.fromkeys([steered, True])
        ]
        if steps[1:]:
            starts = {id: id for id in self._store.conversations(openings)}
            id, replies = recognise.match(self._store, author, starts, steps[1:])
        else:
            id, replies = self._unanswered(openings[0], context), []
        history, is_new = self._kept.pop(id, None) if id else None, False
        if history is None:
            prefix = self._store.prefix(id) if id else None
            history, is_new = (
                self._begin(id or new_id(), dialect, context, openings[0], prefix),
                prefix is None,
            )
        history.journal.author = author
        return history, Recognised(steps, replies), is_new

    def _begin(
        self, id: str, dialect: Dialect, context: Context, opening: str, prefix: Prefix | None
    ) -> History:
        project = str(context.project) if context.project else None
        conversation = Conversation(
            id, context.agent, dialect.name, project, context.session, opening, prefix or Prefix()
        )
        history = self._alive[id] = History(dialect, Journal(self._store, conversation))
        return history

    def _unanswered(self, opening: str, context: Context) -> str | None:
        """A first request that is tried again gets the same id, and so the same bytes, even after a crash."""
        alike = repr((context.settings, context.session, context.project, context.model, context.agent_tools))
        for twin in range(MAX_TWINS):
            id = recognise.digest(self._run, opening, alike, str(twin))[: len(new_id())]
            is_in_flight = id in self._alive and id not in self._kept
            if not is_in_flight and not self._store.has_replies(id):
                return id
        return None

    def _continued(
        self, dialect: Dialect, messages: list[Json], author: str
    ) -> tuple[History, Recognised] | None:
        """The usual case: the last request of a conversation, with a reply of ours and what follows it."""
        for history in reversed(list(self._kept.values())):
            is_alike = history.dialect is dialect and history.journal.author == author
            if not is_alike or (shared := history.steps_shared_with(messages)) < 2:
                continue
            steps = recognise.split(dialect, messages, history.steps[:shared])
            if len(steps) <= SHORT_STEPS:
                return None
            known = history.replies[: shared - 1]
            starts = {known[-1].id: history.conversation.id}
            id, replies = recognise.match(self._store, author, starts, steps[shared:])
            if id == history.conversation.id and all(replies) and self._kept.pop(id, None) is history:
                return history, Recognised(steps, [*known, *replies])
        return None

    def keep(self, history: History) -> None:
        self._kept.pop(history.conversation.id, None)
        self._kept[history.conversation.id] = history
        while len(kept := list(self._kept.values())) > 1:
            if len(kept) <= MAX_KEPT and sum(each.size for each in kept) <= MAX_KEPT_BYTES:
                break
            self._kept.pop(kept[0].conversation.id, None)
