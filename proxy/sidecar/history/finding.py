"""Finding the conversation that a request continues, and the record of each reply in it.

Not every agent sends an id, two conversations can open with the same words, and some servers count call
ids from zero. So each reply is looked for among the children of every candidate for the one before it, and
the chain that explains most of the history wins. Agents trim old results and tidy arguments, so those
only choose between candidates.
"""

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sidecar.dialects.base import Dialect
from sidecar.history.rebuilding import Found, History
from sidecar.history.recording import Recorder, new_id
from sidecar.history.steps import Fingerprint, Step, digest, opening_of, split
from sidecar.jsonio import Json
from sidecar.ledger.history import INTERRUPTED, Origin, Prefix, Reply, Store
from sidecar.settings import Settings

MAX_TWINS = 8  # conversations of one run that open alike; later ones get random ids
SHORT_STEPS = 3  # so short a history may be any twin's, so all that are recorded are weighed
MAX_RECENT = 32
MAX_RECENT_BYTES = 12 << 20  # of requests; the newest stays whatever its size


class Sender(NamedTuple):
    """Who sent a request. It tells conversations apart that open alike."""

    agent: str
    session: str | None
    project: Path | None
    settings: Settings
    model: str
    agent_tools: tuple[str, ...]


class Finder:
    """The conversations of one run. The recent ones stay in memory."""

    def __init__(self, store: Store, token: str) -> None:
        self._store = store
        self._run = digest(token)  # the same after the proxy restarts
        self._alive = weakref.WeakValueDictionary[str, History]()
        self._recent: dict[str, History] = {}  # least recently used first

    def take(
        self, dialect: Dialect, messages: list[Json], sender: Sender, *, steered: bool
    ) -> tuple[History, Found, bool]:
        """The history that the messages continue, and whether it is new. It is lent until `put_back`."""
        author = f"{self._run} {digest(sender.session or '')}"
        if continued := self._continued(dialect, messages, author):
            return *continued, False
        steps = split(dialect, messages)
        first = dialect.content_of(steps[0].user_side)
        # A summary may be asked of an agent's conversation, but a title request never becomes one.
        openings = [opening_of(dialect, first, steered=kind) for kind in dict.fromkeys([steered, True])]
        if steps[1:]:
            starts = {id: id for id in self._store.conversations(openings)}
            id, replies = match(self._store, author, starts, steps[1:])
        else:
            id, replies = self._unanswered(openings[0], sender), []
        history, is_new = self._recent.pop(id, None) if id else None, False
        if history is None:
            prefix = self._store.prefix(id) if id else None
            history, is_new = (
                self._begin(id or new_id(), dialect, sender, openings[0], prefix),
                prefix is None,
            )
        history.recorder.author = author
        return history, Found(steps, replies), is_new

    def _begin(
        self, id: str, dialect: Dialect, sender: Sender, opening: str, prefix: Prefix | None
    ) -> History:
        project = str(sender.project) if sender.project else None
        origin = Origin(id, sender.agent, dialect.name, project, sender.session, opening, prefix or Prefix())
        history = self._alive[id] = History(dialect, Recorder(self._store, origin))
        return history

    def _unanswered(self, opening: str, sender: Sender) -> str | None:
        """A first request that is tried again gets the same id, and so the same bytes, even after a crash."""
        alike = repr((sender.settings, sender.session, sender.project, sender.model, sender.agent_tools))
        for twin in range(MAX_TWINS):
            id = digest(self._run, opening, alike, str(twin))[: len(new_id())]
            is_in_flight = id in self._alive and id not in self._recent
            if not is_in_flight and not self._store.has_replies(id):
                return id
        return None

    def _continued(self, dialect: Dialect, messages: list[Json], author: str) -> tuple[History, Found] | None:
        """The usual case: the last request of a conversation, with a reply of ours and what follows it."""
        for history in reversed(list(self._recent.values())):
            is_alike = history.dialect is dialect and history.recorder.author == author
            if not is_alike or (shared := history.steps_shared_with(messages)) < 2:
                continue
            steps = split(dialect, messages, history.steps[:shared])
            if len(steps) <= SHORT_STEPS:
                return None
            known = history.replies[: shared - 1]
            starts = {known[-1].id: history.origin.id}
            id, replies = match(self._store, author, starts, steps[shared:])
            if id == history.origin.id and all(replies) and self._recent.pop(id, None) is history:
                return history, Found(steps, [*known, *replies])
        return None

    def put_back(self, history: History) -> None:
        self._recent.pop(history.origin.id, None)
        self._recent[history.origin.id] = history
        while len(recent := list(self._recent.values())) > 1:
            if len(recent) <= MAX_RECENT and sum(each.size for each in recent) <= MAX_RECENT_BYTES:
                break
            self._recent.pop(recent[0].origin.id, None)


class _Chain(NamedTuple):
    id: str  # of its last reply, or of the conversation
    conversation: str
    score: int = 0
    reply: Reply | None = None
    position: int = 0
    earlier: "_Chain | None" = None


class Match(NamedTuple):
    conversation: str | None
    replies: list[Reply | None]  # for each step that was looked for


def match(store: Store, author: str, starts: dict[str, str], steps: Sequence[Step]) -> Match:
    """`starts` has the ids that may come before the first of these steps, each with its conversation.

    `author` has a word for the run and one for the agent's session. Each tips the balance between twins.
    """
    chains = {id: _Chain(id, conversation) for id, conversation in starts.items()}
    best: _Chain | None = None
    for position, step in enumerate(steps):
        assert step.fingerprint is not None
        longer = []
        for reply in _candidates(store, step.fingerprint, chains, best):
            earlier = chains.get(reply.parent) or best
            said, asked = reply.detail.split()
            likeness = 4 * (said == step.fingerprint.said) + 2 * (asked == step.fingerprint.asked)
            kinship = len(set(reply.run.split()) & set(author.split()))
            score = (earlier.score if earlier else 0) + likeness + kinship
            longer.append(_Chain(reply.id, reply.conversation, score, reply, position, earlier))
        chains = {chain.id: chain for chain in longer}
        best = max(longer, key=lambda chain: chain.score, default=best)

    found = Match(best.conversation if best else None, [None] * len(steps))
    while best and best.reply:
        found.replies[best.position], best = best.reply, best.earlier
    return found


def _candidates(
    store: Store, mark: Fingerprint, chains: dict[str, _Chain], best: _Chain | None
) -> list[Reply]:
    if mark.alias and (named := store.aliased(mark.alias)):
        return named
    if chains and (children := store.replies(mark.outline, "parent", list(chains))):
        return children
    if chains and mark.first_words is not None and (begun := _interrupted(store, mark, list(chains))):
        return begun
    # The chain is broken where the agent has dropped, summarised or reworded a turn.
    if mark.has_unique_ids:
        return store.replies(mark.outline)
    if mark.is_signed:
        return [reply for reply in store.replies(mark.outline) if reply.detail.startswith(mark.said)]
    kin = store.replies(mark.outline, "conversation", [best.conversation]) if best else []
    return [reply for reply in kin if reply.detail == mark.detail]


def _interrupted(store: Store, mark: Fingerprint, parents: list[str]) -> list[Reply]:
    return [
        reply
        for reply in store.replies(INTERRUPTED, "parent", parents)
        if reply.detail.endswith(mark.asked) and reply.record.first_words.startswith(mark.first_words or "")
    ]
