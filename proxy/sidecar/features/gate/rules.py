"""policies/gate.toml, compiled on first use."""

import functools
import re
from typing import Literal

import msgspec

from sidecar import policy

type Kind = Literal["test", "build", "lint"]


class _Changes(msgspec.Struct, frozen=True):
    operands: str
    last_operand: str
    in_place: str
    elsewhere: str
    inline_code: str
    acts: str


class _Tests(msgspec.Struct, frozen=True):
    path: str
    leftover: str
    definition: str
    skip: str


class Rules(msgspec.Struct, frozen=True):
    task_runners: str
    not_tasks: str
    launchers: str
    viewers: str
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
