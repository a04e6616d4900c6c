"""How many characters make a token of tool output, learnt from the provider's own counts."""

from collections.abc import Mapping, Sequence

from sidecar.conversation import CHARS_PER_TOKEN, Turn, Usage

_PRIOR_TOKENS = 500  # the weight of the usual figure
_MIN_SAMPLE_CHARS = 1000  # in less, the framing of a turn would count for too much
_PLAUSIBLE = (1.5, 6)


class Gauge:
    def __init__(self) -> None:
        self._chars = _PRIOR_TOKENS * CHARS_PER_TOKEN
        self._tokens = _PRIOR_TOKENS

    def learn(self, last: Usage, usage: Usage, since_reply: Sequence[Turn]) -> None:
        """A prompt grows by the last reply, and by what came after it."""
        chars = sum(len(turn.text) + sum(len(each.text) for each in turn.results) for turn in since_reply)
        tokens = usage.prompt - last.prompt - last.output
        is_plausible = _PLAUSIBLE[0] * tokens <= chars <= _PLAUSIBLE[1] * tokens
        if chars >= _MIN_SAMPLE_CHARS and is_plausible and not any(turn.has_media for turn in since_reply):
            self._chars += chars
            self._tokens += tokens

    def tokens(self, chars: int) -> int:
        return round(chars * self._tokens / self._chars)

    def by_feature(self, chars: Mapping[str, int]) -> dict[str, int]:
        """What the sidecar adds is prose, which the usual figure fits better."""
        return {
            name: self.tokens(size) if size > 0 else round(size / CHARS_PER_TOKEN)
            for name, size in chars.items()
        }
