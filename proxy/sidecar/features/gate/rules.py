"""policies/gate.toml and policies/endings.toml, compiled on first use."""

import functools
import re
from typing import Literal

import msgspec

from sidecar import policy

type Kind = Literal["test", "build", "lint"]

_FEW_WORDS = r"(?:\S+ ){0,4}?"
_LETTER = "[0-9a-zß-ÿа-я]"  # of the scripts that put spaces between words


class _Changes(msgspec.Struct, frozen=True):
    operands: str
    last_operand: str
    in_place: str
    elsewhere: str
    inline_code: str


class _Tests(msgspec.Struct, frozen=True):
    path: str
    script: str
    not_code: str
    definition: str
    skip: str


class Rules(msgspec.Struct, frozen=True):
    task_runners: str
    not_tasks: str
    launchers: str
    programs: dict[Kind, str]
    tasks: dict[Kind, str]
    changes: _Changes
    tests: _Tests
    output: dict[str, list[str]]


def rules() -> Rules:
    return policy.load("gate.toml", Rules)


@functools.cache
def names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


@functools.cache
def output_sign(name: str) -> re.Pattern[str]:
    return re.compile(rf"^[^\S\n]*+(?:{'|'.join(rules().output[name])})", re.MULTILINE)


@functools.cache
def phrase(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!{_LETTER}){_phrase_source(name)}(?!{_LETTER})")


def _phrase_source(name: str) -> str:
    source = "|".join(policy.load("endings.toml", dict[str, list[str]])[name]).replace("~", _FEW_WORDS)
    return "(?:" + re.sub(r"[A-Z]{3,}", lambda other: _phrase_source(other[0].lower()), source) + ")"
