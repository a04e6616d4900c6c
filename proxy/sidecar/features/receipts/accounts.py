"""One request's entries. A saving is the same request priced as if the sidecar had not been there.

A token that was cut saves a cache write on its first request, and a cache read on each later one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sidecar.conversation import Usage
from sidecar.ledger.usage import Entry

HOUR = 3600
PAUSE = "a pause outlasted the cache"
REWRITE = "the sidecar shortened old turns"
_NOISE_TOKENS = 1024  # providers cache in blocks


@dataclass(frozen=True, slots=True)
class Facts:
    usage: Usage
    last: Usage | None  # of the conversation's previous request
    saved: Mapping[str, int]  # tokens by feature, in the whole prompt
    fresh: Mapping[str, int]  # of those, the ones in its new part
    aged: int  # tokens just cut from its old part
    is_marked: bool  # the provider caches only where it is asked to
    lifetime: int | None  # that the agent asked for
    idle_seconds: float
    upset: str  # what would have emptied the cache without the sidecar too
    is_steered: bool  # the sidecar changed old turns or the cache's marks

    def uncached(self, tokens: int) -> Usage:
        """Tokens at the rate that the agent pays for new text."""
        if self.lifetime and self.is_marked:
            return Usage(cache_write_1h=tokens) if self.lifetime >= HOUR else Usage(cache_write=tokens)
        return (
            Usage(cache_write=tokens)
            if self.usage.cache_write and not self.is_marked
            else Usage(input=tokens)
        )


def entries(facts: Facts) -> Iterator[Entry]:
    lost, cause = _miss(facts)
    if lost:
        yield Entry("missed", cause, difference(facts.uncached(lost), Usage(cache_read=lost)))
    unsteered = _unsteered(facts) if facts.is_steered else facts.usage
    if unsteered != facts.usage:
        yield Entry("saved", "cache: marks and rewrites", difference(unsteered, facts.usage))
    was_read = unsteered.cache_read > 0 and (not lost or cause == REWRITE)
    for feature, tokens in facts.saved.items():
        old = tokens - facts.fresh.get(feature, 0) if was_read else 0
        if tokens:
            yield Entry("saved", feature, difference(facts.uncached(tokens - old), Usage(cache_read=-old)))
    if facts.is_marked and (written := facts.usage.cache_write):
        kept = min(lost, written) if cause == PAUSE and facts.idle_seconds < HOUR else 0
        yield Entry(
            "one_hour", "", Usage(cache_write=written, cache_write_1h=kept - written, cache_read=-kept)
        )


def _miss(facts: Facts) -> tuple[int, str]:
    """Tokens that were in the cache and were paid for again, and why."""
    last, usage = facts.last, facts.usage
    if last is None or not (last.prompt - last.input or usage.cache_read):
        return 0, ""
    cached = last.prompt - last.input if facts.is_marked else last.prompt
    lost = min(cached - facts.aged, usage.prompt) - usage.cache_read
    if lost <= max(_NOISE_TOKENS, cached // 50):
        return 0, ""
    return lost, facts.upset or (REWRITE if facts.aged else "unexplained")


def _unsteered(facts: Facts) -> Usage:
    """The same prompt, under the agent's own marks and with its old part cached as ever."""
    usage = facts.usage
    if facts.is_marked and not facts.lifetime:
        read = 0
    elif facts.upset == PAUSE or facts.last is None:
        read = 0 if facts.last else usage.cache_read
    elif facts.upset or _miss(facts)[1] == "unexplained":
        read = usage.cache_read
    else:
        read = max(0, min(facts.last.prompt - facts.aged, usage.prompt))
    rest = facts.uncached(usage.prompt - read)
    return Usage(rest.input, read, rest.cache_write, rest.cache_write_1h, usage.output, usage.reasoning)


def difference(one: Usage, other: Usage) -> Usage:
    return Usage(*(getattr(one, name) - getattr(other, name) for name in Usage.__match_args__))
