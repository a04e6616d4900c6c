"""Tokens with no tokenizer: a guess from the characters, corrected by the provider's own counts."""

from collections.abc import Sequence

from sidecar import jsonio
from sidecar.conversation import Turn, Usage

# Digits and line ends weigh most, and logs and numbered lines, which are what gets cut, are full of them.
_HEAVY = b"0123456789\n"
_TOKENS_A_BYTE, _MORE_IF_HEAVY = 0.2, 0.9
_PRIOR_TOKENS = 500  # how much the guess counts for, against the provider's figures
_MIN_SAMPLE_TOKENS = 250  # in less, the framing of a turn would count for too much
_MAX_ERROR = 2  # a prompt that grew by more or less than this factor changed in some other way too


def guess(text: str) -> int:
    data = jsonio.utf8(text)
    heavy = len(data) - len(data.translate(None, _HEAVY))
    return round(_TOKENS_A_BYTE * len(data) + _MORE_IF_HEAVY * heavy)


class Gauge:
    def __init__(self) -> None:
        self._guessed = self._counted = _PRIOR_TOKENS

    def learn(self, last: Usage, usage: Usage, since_reply: Sequence[Turn]) -> None:
        """A prompt grows by the last reply, and by what came after it."""
        texts = [turn.text for turn in since_reply] + [
            each.text for turn in since_reply for each in turn.results
        ]
        guessed = sum(map(guess, texts))
        counted = usage.prompt - last.prompt - last.output
        is_plausible = guessed / _MAX_ERROR <= counted <= guessed * _MAX_ERROR
        if guessed >= _MIN_SAMPLE_TOKENS and is_plausible and not any(turn.has_media for turn in since_reply):
            self._guessed += guessed
            self._counted += counted

    def corrected(self, guessed: int) -> int:
        return round(guessed * self._counted / self._guessed)
