"""One request's entries. The saving is the agent's own request, priced as the provider would have, less ours.

Both are measured whole, so whatever a feature does to a request is counted without its having to say so.
A token that was cut saves a cache write on its first request, and a cache read on each later one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sidecar import jsonio
from sidecar.books.sizes import TOKENS_A_BYTE, Prompt, guess
from sidecar.conversation import LOAD, Result, Turn, Usage, View
from sidecar.features.base import Request
from sidecar.ledger.usage import Entry, difference
from sidecar.prices import UNSTATED_CACHE_SECONDS

HOUR = 3600
PAUSE = "a pause outlasted the cache"
REWRITE = "the sidecar shortened old turns"
CACHE = "cache: marks and rewrites"
ON_DEMAND = "tools on demand"
PING = "ping"
_NOISE_TOKENS = 1024  # providers cache in blocks
_UNNAMED_TOKENS = 200  # a difference smaller than this, which no feature accounts for, is the guess's error
_HEAD = 2  # the parts of a prompt that precede its messages

# The features behind the sidecar's own requests, where the cause is not their name.
_FEATURES = {
    "sidecar_recall": "recall",
    LOAD: ON_DEMAND,
    "sidecar_skill": "skills",
    "jev_route": "routing",
    "jev_acceptance_gate": "gate",
    "objection": "gate",
    "stopped": "guard",
    PING: CACHE,
}


def feature_behind(cause: str, offered: frozenset[str]) -> str | None:
    """Which feature an exchange is charged to. None if the agent would have paid for it anyway."""
    return _FEATURES.get(cause) or (None if cause == "agent" or cause in offered else cause)


class Shares(View):
    """Which features made the provider's turns shorter than the agent's, in guessed tokens."""

    def __init__(self, offered: frozenset[str]) -> None:
        self._offered = offered
        self._total: Counter[str] = Counter()
        self._by_result: dict[Result, dict[str, int]] = {}

    def read_result(self, result: Result) -> None:
        self._total.subtract(self._by_result.get(result, {}))
        self._by_result[result] = _cut_from(result)
        self._total.update(self._by_result[result])

    def of(self, request: Request) -> tuple[Counter[str], Counter[str]]:
        """In the whole prompt, and in its new part. What the sidecar adds is negative."""
        for result in request.changes.revised:
            self.read_result(result)
        total, fresh = Counter(self._total), Counter[str]()
        for turn in request.turns:
            if turn.hidden and turn.role == "user":
                total.subtract(self._hidden(turn))
        added = request.conversation.added_chars
        total.subtract({name: round(chars * TOKENS_A_BYTE) for name, chars in added.items()})
        for result in (result for turn in news_in(request.turns) for result in turn.results):
            fresh.update(self._by_result.get(result, {}))
        return total, fresh

    def _hidden(self, turn: Turn) -> Counter[str]:
        sizes = Counter(gate=guess(turn.text))
        for result in turn.results:
            cause = result.call.name if result.call.name in self._offered else "stopped"
            size = guess(result.text + jsonio.dumps(result.call.args).decode())
            sizes[feature_behind(cause, self._offered) or "toolbox"] += size
        return sizes


def news_in(turns: list[Turn]) -> list[Turn]:
    """What came between the reply that ends these turns and the one before."""
    end = start = len(turns) - 1
    while start > 0 and turns[start - 1].role == "user":
        start -= 1
    return turns[start:end]


def _cut_from(result: Result) -> dict[str, int]:
    """Levers count in characters, so the tokens are shared out among them."""
    levers: dict[str, int] = result.facts.get("saved", {})
    if not (chars := sum(levers.values())):
        return {}
    tokens = guess(result.raw) - guess(result.text)
    return {f"shrink: {lever}": round(tokens * size / chars) for lever, size in levers.items()}


@dataclass(slots=True)
class Measured:
    """One request of the agent's, and the sidecar's version of it."""

    own: Prompt
    sent: Prompt
    usage: Usage
    model: str
    started: float
    is_marked: bool  # the provider caches only where it is asked to
    lifetime: int | None  # that the agent asked for
    sent_lifetime: int | None
    is_revised: bool
    was_pinged: bool = False  # afterwards
    shared: int = 0  # tokens that other conversations kept in the cache, as far as has been seen

    def uncached(self, tokens: int) -> Usage:
        """Tokens at the rate that the agent pays for new text."""
        if self.lifetime and self.is_marked:
            return Usage(cache_write_1h=tokens) if self.lifetime >= HOUR else Usage(cache_write=tokens)
        is_written = self.usage.cache_write and not self.is_marked
        return Usage(cache_write=tokens) if is_written else Usage(input=tokens)


class Comparison:
    """`before` is None after a restart. `last` is the count of the reply before, and `idle` its age."""

    def __init__(self, now: Measured, before: Measured | None, last: Usage | None, idle: float) -> None:
        self._now, self._before, self._last = now, before, last
        self._idle = now.started - before.started if before else idle
        self._is_paused = self._idle > (now.lifetime or UNSTATED_CACHE_SECONDS)
        self._agent_rewrote = bool(before and _rewrites(now.own, before.own))
        self._we_rewrote = now.is_revised or bool(
            before and _rewrites(now.sent, before.sent) and not self._agent_rewrote
        )
        now.shared = before.shared if before else 0
        if last is None or (self._is_paused and not self._is_kept_warm):
            now.shared = min(now.usage.cache_read, now.sent.tokens(0, _HEAD))

    def entries(self, total: Counter[str], fresh: Counter[str]) -> Iterator[Entry]:
        now, usage = self._now, self._now.usage
        lost, cause = self._miss()
        if lost:
            yield Entry("missed", cause, difference(now.uncached(lost), Usage(cache_read=lost)))
        read = self._direct_read(lost)
        if read is not None:
            rest = now.uncached(usage.prompt - read)
            direct = Usage(rest.input, read, rest.cache_write, rest.cache_write_1h, usage.output)
            if (change := difference(direct, usage)) != Usage():
                yield Entry("saved", CACHE, change)
        yield from self._cuts(total, fresh, usage.cache_read if read is None else read, lost)
        if now.is_marked and (written := usage.cache_write):
            kept = min(lost, written) if cause == PAUSE and self._idle < HOUR else 0
            yield Entry("one_hour", "", Usage(0, -kept, written, kept - written))

    def _cuts(self, total: Counter[str], fresh: Counter[str], read: int, lost: int) -> Iterator[Entry]:
        """What was cut would have been read from the cache as far as the text around it was."""
        own, sent = self._now.own, self._now.sent
        head = sent.tokens(0, _HEAD)
        old = self._now.usage.prompt - sent.tokens(sent.news) - head
        of_head = min(read / max(head, 1), 1)
        of_history = min(max((read - head) / max(old, 1), 0), 1) if self._last else 0
        if self._last and not lost and read > 0.9 * (head + old):
            of_head = of_history = 1
        cuts = {name: round(tokens * sent.scale) for name, tokens in total.items()}
        deferred = sum(size for name, size in own.tools.items() if name not in sent.tools)
        cuts[ON_DEMAND] = cuts.get(ON_DEMAND, 0) + round(deferred * sent.scale)
        cuts["old reasoning"] = max(own.reasoning - sent.reasoning, 0)
        if abs(rest := own.tokens() - sent.tokens() - sum(cuts.values())) > _UNNAMED_TOKENS:
            cuts["compaction" if sent.replies < own.replies else "other changes"] = rest
        if own.news and sent.news:
            unnamed = (own.tokens(own.news) - sent.tokens(sent.news)) / sent.scale - fresh.total()
            fresh["other changes"] = round(unnamed) if abs(unnamed) > _UNNAMED_TOKENS else 0
        for name, tokens in cuts.items():
            share = of_head if name == ON_DEMAND or tokens < 0 else of_history
            cached = round((tokens - fresh[name] * sent.scale) * share)
            if tokens:
                yield Entry("saved", name, difference(self._now.uncached(tokens - cached), Usage(0, -cached)))

    def _miss(self) -> tuple[int, str]:
        """Tokens that were in the cache and were paid for again, and why."""
        now, before, last, usage = self._now, self._before, self._last, self._now.usage
        if last is None or not (last.prompt - last.input or usage.cache_read):
            return 0, ""
        cached = last.prompt - last.input if now.is_marked else last.prompt
        lost = min(cached, self._old_tokens if self._we_rewrote else usage.prompt) - usage.cache_read
        if lost <= max(_NOISE_TOKENS, cached // 50):
            return 0, ""
        if self._is_paused and not (self._is_kept_warm and self._we_rewrote):
            return lost, PAUSE
        if before and before.model != now.model:
            return lost, "the model was changed"
        if before and now.own.shared_with(before.own) < _HEAD:
            return lost, "the agent changed its prompt or tools"
        if self._we_rewrote:
            return lost, REWRITE
        is_changed = self._agent_rewrote or not before
        return lost, "the agent resumed or changed its history" if is_changed else "unexplained"

    def _direct_read(self, lost: int) -> int | None:
        """How much of this prompt the agent alone would have found cached. None if we made no difference."""
        now, before, last, read = self._now, self._before, self._last, self._now.usage.cache_read
        is_steered = now.lifetime != now.sent_lifetime
        if now.is_marked and not now.lifetime:
            return 0 if is_steered else None
        if self._is_paused and self._is_kept_warm:
            return min(read, now.shared)
        if before and self._agent_rewrote and not _rewrites(now.sent, before.sent):
            same = now.own.tokens(0, now.own.shared_with(before.own)) / now.own.tokens()
            return min(read, max(round(same * now.usage.prompt), now.shared))
        # An automatic cache often outlasts its promise, so a rewrite is only free after an hour.
        is_cold = self._idle > (now.lifetime or HOUR) or (before and before.model != now.model)
        if self._we_rewrote and last and not is_cold and not self._agent_rewrote:
            return max(read, self._old_tokens)
        return read if is_steered else None

    @property
    def _is_kept_warm(self) -> bool:
        if self._before:
            return self._before.was_pinged or self._before.sent_lifetime != self._before.lifetime
        return bool(
            self._last and self._last.cache_write_1h and self._now.lifetime != self._now.sent_lifetime
        )

    @property
    def _old_tokens(self) -> int:
        return max(self._now.usage.prompt - self._now.sent.tokens(self._now.sent.news), 0)


def _rewrites(prompt: Prompt, earlier: Prompt) -> bool:
    return earlier.tokens(prompt.shared_with(earlier)) > _NOISE_TOKENS
