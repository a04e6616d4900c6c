"""All of our own rules, run on one text."""

import functools
from collections.abc import Callable, Container, Iterator

from sidecar.features.secrets import generated, named, patterns, private_keys
from sidecar.features.secrets.rules import Found, rules, sieve

type Finder = Callable[[bytes], Iterator[Found]]


class Finders:
    def __init__(self, plain_passwords: Container[bytes] = ()) -> None:
        # Each has a pattern without which it finds nothing. Most texts match none of them.
        self._by_pattern: dict[str, Finder] = {
            private_keys.MARKER: private_keys.lines,
            **{place: functools.partial(patterns.at_place, place) for place in rules().places.values()},
            patterns.KUBERNETES_SECRET: patterns.kubernetes_data,
            named.any_assignment(): functools.partial(named.assignments, plain_passwords=plain_passwords),
            named.any_mention(): named.mentions,
            generated.CANDIDATE: generated.words,
        }
        self._sieve = sieve(*self._by_pattern)

    def __call__(self, text: bytes) -> Iterator[Found]:
        yield from patterns.tokens(text)  # with its many counted repeats, the sieve would be 40 times slower
        for pattern in self._sieve(text):
            yield from self._by_pattern[pattern](text)
