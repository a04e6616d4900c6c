"""policies/secrets.toml, and what its patterns are run on: UTF-8 bytes, by RE2, in linear time."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
import re2

from sidecar import policy

GENERIC = "credential"  # the kind of a secret that has no shape of its own


class Found(NamedTuple):
    """A stretch of text to hide."""

    start: int
    end: int
    kind: str
    value: bytes  # the secret itself, which the stretch may hold in another form


class _Names(msgspec.Struct, frozen=True):
    password: str
    key: str
    harmless: list[str]
    hints: str
    links: list[str]


class _Values(msgspec.Struct, frozen=True):
    examples: list[str]
    public: list[str]
    jargon: str
    dummy_words: str


class _Leads(msgspec.Struct, frozen=True):
    prefixes: str
    services: str
    marks: str


class _Files(msgspec.Struct, frozen=True):
    home: list[str]
    project: list[str]
    templates: list[str]
    skipped_folders: list[str]


class Rules(msgspec.Struct, frozen=True):
    local_programs: list[str]
    mentioning_tools: frozenset[str]
    tokens: dict[str, str]
    leads: _Leads
    places: dict[str, str]
    names: _Names
    values: _Values
    files: _Files


def rules() -> Rules:
    return policy.load("secrets.toml", Rules)


@functools.lru_cache(maxsize=512)
def compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


@functools.cache
def sieve(*patterns: str) -> Callable[[bytes], Iterable[str]]:
    """Tells in one pass which of the patterns match a text."""
    together = re2.Set.SearchSet(_options())
    for pattern in (*patterns, ""):
        together.Add(pattern.encode())
    together.Compile()

    def matching(text: bytes) -> Iterable[str]:
        # The empty pattern always matches, so no answer means that RE2 ran out of memory.
        indexes = together.Match(text)
        return [patterns[index] for index in sorted(indexes)[:-1]] if indexes else patterns

    return matching


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    return options


def any_of(patterns: Iterable[str]) -> str:
    return "|".join(f"(?:{pattern})" for pattern in patterns)


def value_span(match: Any) -> tuple[int, int]:
    """The first group that matched, else the whole match."""
    spans: list[tuple[int, int]] = [match.span(group) for group in (*range(1, match.re.groups + 1), 0)]
    return next(span for span in spans if span[0] >= 0)
