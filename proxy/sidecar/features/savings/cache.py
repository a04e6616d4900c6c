"""The provider's cache, as far as we can know it, and a running account of what we have saved on it.

Costs are in tokens at the price of uncached input.
"""

from typing import NamedTuple

import msgspec

from sidecar import prices
from sidecar.conversation import Recorded, Usage
from sidecar.features.base import Request
from sidecar.features.savings.rules import rules

HOUR = 3600
_GRACE_SECONDS = 10  # the provider's clock starts a little after ours
_USUAL_RATIOS = prices.Ratios(cache_read=0.1)
_TOKENS_PER_CHAR = (0.2, 0.6)


class Terms(NamedTuple):
    read: float
    write: float
    output: float
    seconds: int  # after which an entry is gone
    keeps_parts: bool  # an entry can be had for a beginning of the history

    def has_lapsed(self, seconds: float) -> bool:
        return seconds > self.seconds + _GRACE_SECONDS


def ratios_of(request: Request) -> prices.Ratios:
    return prices.ratios_of(request.model, request.host) or _USUAL_RATIOS


def terms_of(request: Request, *, for_an_hour: bool = False) -> Terms:
    """Those of the agent's own marks, unless we have made them last an hour."""
    ratios, seconds = ratios_of(request), request.cache_seconds
    if seconds is None:  # where writes are billed, only whole prompts are kept
        seconds, is_free = rules().planner.unmarked_cache_seconds, ratios.cache_write <= 1
        return Terms(ratios.cache_read, ratios.cache_write, ratios.output, seconds, is_free)
    if seconds >= HOUR or for_an_hour:
        return Terms(ratios.cache_read, ratios.cache_write_1h, ratios.output, HOUR, True)
    return Terms(ratios.cache_read, ratios.cache_write, ratios.output, seconds, True)


def cost_of(usage: Usage, ratios: prices.Ratios) -> float:
    written = usage.cache_write * ratios.cache_write + usage.cache_write_1h * ratios.cache_write_1h
    return usage.input + usage.cache_read * ratios.cache_read + written + usage.output * ratios.output


class Account(msgspec.Struct, omit_defaults=True):
    # Of the last request:
    at: int = 0
    model: str = ""
    turns: int = 0
    prompt: int = 0
    direct_prompt: int = 0  # without us
    tools: tuple[int, int] = (0, 0)  # checksums of their names: all, and those that are sent first
    for_an_hour: bool = False  # by our doing

    head: int = 0  # tokens of tools and system text
    removed: int = 0  # tokens that rewrites have taken from the history
    settled: int = 0  # the turns before this one were cleaned up, and an entry is kept for them
    spent: int = 0
    saved: int = 0  # net of our own requests, rewrites and recalls
    wasted: int = 0  # on carrying what could have been removed, since the last rewrite
    hour_gain: int = 0  # what marks for an hour would lately have saved

    @property
    def allowance(self) -> float:
        """What may be risked, as the conversation may end at any time."""
        return self.saved + rules().planner.stake * self.spent

    def tokens_per_char(self, chars: int, reasoning_tokens: int) -> float:
        """By the provider's own count: models differ by a factor of nearly two."""
        least, most = _TOKENS_PER_CHAR
        return min(max((self.prompt - self.head - reasoning_tokens) / max(chars, 1), least), most)


ACCOUNT = Recorded("savings", Account)


def direct_read(account: Account, usage: Usage, *, was_cold: bool, was_rewritten: bool) -> float:
    """The tokens that the agent's own request would have read from the cache."""
    if was_cold:
        return min(usage.cache_read, account.head)
    hit = 1.0 if was_rewritten else min(usage.cache_read / max(account.prompt, 1), 1.0)
    return hit * account.direct_prompt
