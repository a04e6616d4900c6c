"""What kind of output a call gives. In doubt it is a read, which is never cut."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sidecar import syntax
from sidecar.actions import Action, action_of, bare_name
from sidecar.conversation import Call
from sidecar.features.shrink import programs
from sidecar.features.shrink.rules import Kind, pattern, rules

_FILE_NAME = re.compile(r"[\w.@+-]*\.\w+|[A-Z]\w+")
_MAX_FILES = 40
_PROGRAM_CHARS = 24


@dataclass(frozen=True, slots=True)
class Origin:
    kind: Kind | None  # None for more output of a command that was left running
    files: tuple[str, ...] = ()  # the bare names of the files that it reads or writes
    numbered: bool = False  # the command puts a number before each line of a file
    commits: bool = False
    program: str = ""  # the one whose output this mostly is


def origin_of(call: Call) -> Origin:
    action = action_of(call)
    files = _bare_names([*action.reads, *action.writes])
    match action.kind:
        case "read":
            return Origin("read", files)
        case "search":
            is_wide = any(
                programs.is_wide(call.args.get(name))
                for name in ("context", "after", *programs.CONTEXT_OPTIONS)
            )
            return Origin("passages" if is_wide else "search", files)
        case "write" | "edit" | "todo":
            return Origin("receipt", files)
        case "subagent":
            return Origin("report")
        case "stdin":
            return Origin(None)
        case "script" if bare_name(call.name) == "wait":
            return Origin(None)
        case "script" if not action.is_complete and bare_name(call.name) == "exec":
            return Origin("read", files)
        case "script" if action.writes and not action.commands:
            return Origin("receipt", files)
    return _of_commands(action) if action.commands else _of_unknown_tool(call)


def _of_unknown_tool(call: Call) -> Origin:
    if pattern(rules().instructing_tool).search(call.name):
        return Origin("receipt")
    reads = pattern(rules().reading_tool).search(call.name) or _opens_files(call.args.values())
    return Origin("report" if reads else "output")


def _opens_files(arguments: Iterable[object]) -> bool:
    return any(isinstance(code, str) and pattern(rules().reading_code).search(code) for code in arguments)


def _of_commands(action: Action) -> Origin:
    try:
        commands = [each for line in action.commands for each in syntax.commands_through_shells(line.text)]
    except syntax.Unreadable:
        return Origin("read")
    runs = [command.runs for command in commands]
    by_kind: dict[Kind | None, list[list[str]]] = {}
    shown = set()
    for command, argv in zip(commands, runs, strict=True):
        by_kind.setdefault(each := programs.kind_of_command(command, argv), []).append(argv)
        if not command.captured:
            shown.add(each)
    kind = next(
        (kind for kind in programs.BY_CAUTION if kind in shown), "read" if "read" in by_kind else "output"
    )
    if kind == "output" and _opens_files(line.text for line in action.commands):
        kind = "read"
    return Origin(
        kind,
        _bare_names([*action.writes, *(word for argv in runs for word in argv[1:])]),
        numbered="read" in by_kind and all(map(programs.numbers_lines, by_kind["read"])),
        commits=any(map(programs.commits, runs)),
        program=" ".join(by_kind[kind][0][:2])[:_PROGRAM_CHARS] if kind in by_kind else "",
    )


def _bare_names(words: list[str]) -> tuple[str, ...]:
    names = (word.rpartition("/")[2].partition(":")[0] for word in words if len(word) < 1000)
    return tuple(dict.fromkeys(filter(_FILE_NAME.fullmatch, names)))[:_MAX_FILES]
