"""The agent's history as steps: each reply, with a fingerprint that outlives the agent's tidying."""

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
