"""policies/guard.toml and irreversible.toml, typed and indexed."""

import functools
import re
from collections import defaultdict
from typing import Literal, NamedTuple

import msgspec

from sidecar import policy

Decision = Literal["allow", "ask", "deny"]
Effect = Literal[
    "read", "send", "change", "change-tree", "save", "replace", "move", "delete", "wipe", "format"
]


class Finding(NamedTuple):
    rule: str
    subject: str  # the command or the path that it is about
    script: str = ""  # the project's own, if it is in one
    work: str = ""  # the first lines of what would be lost


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    verdict: Decision
    reason: str
    better: str
    full_access: Decision = "allow"


class CommandRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    programs: str = ""
    git: str = ""
    words: str = ""
    operand: str = ""
    says: str = ""
    line: str = ""
    when: str = ""
    unless: str = ""
    rule: str = ""
    effect: Effect | None = None
    paths: str = "operands"


class _Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rules: dict[str, Rule]
    paths: dict[str, str]
    programs: dict[str, str]
    same: dict[str, str]
    valued: dict[str, str]
    commands: list[CommandRule]


class Language(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    clients: str
    wipes: str
    typed: str = ""


class Irreversible(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rehearsal: str
    throwaway: str
    precious: str
    shared_programs: str
    prints_wipes: str
    makers: list[str]
    languages: dict[str, Language]
    commands: list[CommandRule]
    spared: dict[str, str]


def irreversible() -> Irreversible:
    return policy.load("irreversible.toml", Irreversible)


@functools.cache
def languages() -> dict[str, Language]:
    """By client."""
    return {name: each for each in irreversible().languages.values() for name in each.clients.split()}


def client_for(words: list[str]) -> str | None:
    """A client that would take these words for a statement, where they can be no shell command."""
    if (language := _by_first_word().get(words[0].lower())) and not any(word[:1] == "-" for word in words):
        return language.clients.split()[0]
    return None


@functools.cache
def _by_first_word() -> dict[str, Language]:
    return {word: each for each in irreversible().languages.values() for word in each.typed.split()}


@functools.cache
def makers() -> list[re.Pattern[str]]:
    return [re.compile(text) for text in irreversible().makers]


@functools.cache
def irreversible_programs() -> frozenset[str]:
    return frozenset(languages()).union(*(each.programs.split() for each in irreversible().commands))


def _policy() -> _Policy:
    return policy.load("guard.toml", _Policy)


def rule(name: str) -> Rule:
    return _policy().rules[name]


@functools.cache
def paths() -> dict[str, tuple[str, ...]]:
    return {group: tuple(patterns.split()) for group, patterns in _policy().paths.items()}


@functools.cache
def programs(group: str) -> frozenset[str]:
    return frozenset(_policy().programs[group].split())


@functools.cache
def _other_names() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{name}>{others})" for name, others in _policy().same.items()))


def usual_name(program: str) -> str:
    found = _other_names().fullmatch(program)
    return (found and found.lastgroup) or program


@functools.cache
def valued() -> dict[str, frozenset[str]]:
    """For each program, or `git SUBCOMMAND`, its options that take a value."""
    return {
        name: frozenset(options.split())
        for names, options in _policy().valued.items()
        for name in ([names] if names.startswith("git ") else names.split())
    }


@functools.cache
def command_rules() -> dict[str, list[CommandRule]]:
    index = defaultdict(list)
    for command_rule in (*_policy().commands, *irreversible().commands):
        for name in (*command_rule.programs.split(), *(f"git {name}" for name in command_rule.git.split())):
            index[name].append(command_rule)
    return dict(index)


@functools.cache
def long_options(name: str) -> list[str]:
    """Those that the rules for a program mention."""
    listed = (word for each in command_rules().get(name, ()) for word in f"{each.when} {each.unless}".split())
    return sorted({word.partition("=")[0] for word in listed if word.startswith("--")}, key=len)
