"""Finding the recorded replies in a history that an agent sends.

Not every agent sends an id, two conversations can open with the same words, and some servers count call
ids from zero. So each reply is looked for among the children of every candidate for the one before it, and
the chain that explains most of the history wins. Agents trim old results and tidy arguments, so those
only choose between candidates.
"""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sidecar import jsonio
from sidecar.actions import action_of
from sidecar.conversation import Call
from sidecar.dialects.base import Content, Dialect
from sidecar.jsonio import Json
from sidecar.ledger.history import INTERRUPTED, Reply, Store

_UNIQUE_ID_CHARS = 16
_UNIQUE_ID_ALPHABET = 10  # a padded counter is long too
_UNIQUE_SIGNATURE_CHARS = 40
_FIRST_CHARS = 200
_WHITESPACE = re.compile(r"\s+")


def digest(*texts: str) -> str:
    return hashlib.sha256(jsonio.utf8("\0".join(texts))).hexdigest()[:24]


class Fingerprint(NamedTuple):
    outline: str
    said: str  # everything in the reply
    asked: str  # the prose and results just before it
    has_unique_ids: bool
    is_signed: bool
    first_words: str | None  # None for a reply with calls, which was never interrupted
    alias: str | None  # where the agent only names the reply's items

    @property
    def detail(self) -> str:
        return f"{self.said} {self.asked}"


@dataclass(slots=True, eq=False)
class Step:
    """A reply and the messages that follow it. The first step has no reply."""

    model_side: list[Json]
    user_side: list[Json]
    end: int  # in the request's messages
    fingerprint: Fingerprint | None = None


def runs_of(dialect: Dialect, messages: list[Json]) -> list[tuple[bool, list[Json]]]:
    """Each run of one side's messages, after whether it is the model's."""
    return [(is_model, list(run)) for is_model, run in itertools.groupby(messages, dialect.is_model)]


def split(dialect: Dialect, messages: list[Json], known: Sequence[Step] = ()) -> list[Step]:
    """`known` are the first steps, which need not be read again."""
    steps = list(known) or [Step([], [], 0)]
    for is_model, run in runs_of(dialect, messages[steps[-1].end :]):
        if is_model:
            steps.append(Step(run, [], steps[-1].end, fingerprint(dialect, run, steps[-1].user_side)))
        else:
            steps[-1].user_side = run
        steps[-1].end += len(run)
    return steps


def fingerprint(dialect: Dialect, reply: list[Json], before: list[Json]) -> Fingerprint:
    content, asked = dialect.content_of(reply), dialect.content_of(before)
    prose = _WHITESPACE.sub("", "".join(content.prose))
    ids = [call.id for call in content.calls] if dialect.keeps_call_ids else []
    unique = any(len(id) >= _UNIQUE_ID_CHARS and len(set(id)) >= _UNIQUE_ID_ALPHABET for id in ids)
    essentials = [] if unique else [_essentials(call) for call in content.calls]
    arguments = jsonio.dumps([call.args for call in content.calls]).decode()
    return Fingerprint(
        outline=digest(dialect.name, *ids, *essentials) if content.calls else digest(dialect.name, prose),
        said=digest(prose, arguments, *content.signatures),
        asked=digest(*asked.prose, *(result.text for result in asked.results)),
        has_unique_ids=unique,
        is_signed=any(len(signature) >= _UNIQUE_SIGNATURE_CHARS for signature in content.signatures),
        first_words=None if content.calls else first_words(prose),
        alias=alias_of(content.references[0]) if content.references else None,
    )


def first_words(prose: str) -> str:
    return _WHITESPACE.sub("", prose)[:_FIRST_CHARS]


def alias_of(item: str) -> str:
    return digest("item", item)


def _essentials(call: Call) -> str:
    action = action_of(call)
    return "\0".join(
        [call.name.lower(), *(c.text.strip() for c in action.commands), *action.reads, *action.writes]
    )


def opening_of(dialect: Dialect, content: Content, *, steered: bool) -> str:
    """Agents write the context before the prompt afresh on a resume, so only the prompt counts."""
    return digest(dialect.name, "loop" if steered else "side", *content.prose[-1:])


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
