"""Whether a line is known to change nothing. The programs are listed in policies/reading.toml."""

import re

import msgspec

from sidecar import policy
from sidecar.syntax.arguments import inline_script, split, wrapped
from sidecar.syntax.line import Command, commands
from sidecar.syntax.tree import Unreadable

_SYSTEM_FOLDER = re.compile(r"^(?:/usr)?/bin/")
_HARMLESS_VARIABLE = re.compile(
    r"(?:[a-z_]\w*|LC_\w+|LANG|TZ|NO_COLOR|COLUMNS|IFS)=.*|(?:GIT_)?PAGER=(?:cat)?", re.DOTALL
)
_MAX_WRAPPERS = 8


class _Limit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    unless: str = ""
    valued: str = ""
    operands: int | None = None
    script: str = ""


class _Readers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    always: frozenset[str]
    wrappers: frozenset[str]
    limited: dict[str, _Limit]


def only_reads(line: str, depth: int = 0) -> bool:
    try:
        return all(_command_reads(command, depth) for command in commands(line))
    except Unreadable:
        return False


def _command_reads(command: Command, depth: int) -> bool:
    return (
        not any(redirect.writes_file for redirect in command.redirects)
        and all(_HARMLESS_VARIABLE.fullmatch(word.text) for word in command.assignments)
        and _reads(command.argv, all(word.is_literal for word in command.words), depth)
    )


def _reads(argv: list[str], is_literal: bool, depth: int) -> bool:
    """Unless it is literal, a word might turn out to be any option."""
    if not argv or depth > _MAX_WRAPPERS:
        return not argv
    readers = policy.load("reading.toml", _Readers)
    name, args = _SYSTEM_FOLDER.sub("", argv[0]), argv[1:]
    if name in readers.wrappers and (inner := wrapped(argv)):
        return all(map(_HARMLESS_VARIABLE.fullmatch, inner.variables)) and _reads(
            inner.argv, is_literal, depth + 1
        )
    if "/" not in name and (script := inline_script(argv)) is not None:
        return is_literal and only_reads(script, depth + 1)
    if name == "xargs":
        return _reads(split(args, ("-n", "-P", "-I", "-L", "-d"), mixed=False).operands, False, depth + 1)
    if name == "git":
        given = split(args, ("-C",), mixed=False)
        args = (
            given.operands if all(option in ("-C", "--no-pager", "-P") for option, _ in given.options) else []
        )
    for count in (2, 1, 0):
        key = " ".join([name, *args[:count]])
        if key in readers.always:
            return True
        if limit := readers.limited.get(key):
            return is_literal and _is_within(limit, args[count:])
    return False


def _is_within(limit: _Limit, args: list[str]) -> bool:
    given, unless = split(args, limit.valued.split()), limit.unless.split()
    scripts = given.values("-e") or given.operands[:1]
    return (
        not (given.has(*unless) or any(word in unless for word in args))
        and (limit.operands is None or len(given.operands) <= limit.operands)
        and (not limit.script or all(re.fullmatch(limit.script, script) for script in scripts))
    )
