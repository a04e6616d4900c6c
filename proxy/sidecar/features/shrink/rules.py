"""The shape of policies/shrink.toml."""

import functools
import re
from typing import Literal

import msgspec

from sidecar import policy

# `output` comes from a program or a tool that we do not know; a `receipt` is never cut and never ages.
Kind = Literal["read", "diff", "report", "output", "search", "log", "receipt"]


class References(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min_lines: int
    min_chars: int


class Caps(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    bytes: int
    line_chars: dict[Kind, int]
    above: dict[Kind, int]


class Ageing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    once_chars: dict[Kind, int]
    stake_share: float
    stub_share: float
    committed_turns: int
    prose_files: tuple[str, ...]
    first_turn: int
    min_chars: int
    every_turns: int
    remaining_share: float
    remaining_least: int
    margin_tokens: int
    turn_seconds: int
    unmarked_cache_seconds: int
    after_turns: dict[Kind, int]
    stub_bytes: dict[Kind | Literal["failure"], int]


class Caution(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    recalls: int
    turns: int


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    error: str
    key_error: str
    key_errors: int
    error_hint: str
    guidance: tuple[str, ...]
    standing_reminders: tuple[str, ...]
    headed_tools: frozenset[str]
    receipts: list[tuple[str, str]]
    routine: str
    routine_run: int
    definition: str
    reading_tool: str
    reading_code: str
    instructing_tool: str
    programs: dict[str, list[str]]
    references: References
    caps: Caps
    ageing: Ageing
    caution: Caution


def rules() -> Rules:
    return policy.load("shrink.toml", Rules)


@functools.cache
def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source)
