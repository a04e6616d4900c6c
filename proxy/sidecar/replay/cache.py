"""A simulated prompt cache, for one conversation."""

from sidecar.conversation import Usage


class Cache:
    """A prompt is a fixed prefix and a list of turns. It is read from the cache up to the first change."""

    def __init__(self, prefix_tokens: int) -> None:
        self._tokens = [prefix_tokens]
        self._total = prefix_tokens
        self._warm = 0  # how many parts are cached

    def append(self, tokens: int) -> None:
        self._tokens.append(tokens)
        self._total += tokens

    def revise(self, turn: int, tokens: int) -> None:
        self._total += tokens - self._tokens[turn + 1]
        self._tokens[turn + 1] = tokens
        self._warm = min(self._warm, turn + 1)

    def expire(self) -> None:
        self._warm = 0

    def send(self, output: int, *, for_an_hour: bool, newest_is_cached: bool = True) -> Usage:
        fresh = sum(self._tokens[self._warm :]) if self._warm else self._total
        plain = 0 if newest_is_cached else self._tokens[-1]
        self._warm = len(self._tokens) - (not newest_is_cached)
        written = fresh - plain
        return Usage(plain, self._total - fresh, written * (not for_an_hour), written * for_an_hour, output)
