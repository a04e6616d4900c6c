"""Which commands of a line are safe to run through rtk. The forms are in policies/rewrite.toml."""

import msgspec

from sidecar import policy, syntax

_MAX_CHARS = 4000  # a longer line is not worth parsing on the event loop
_REDEFINES = ("exec", "eval", "alias", "hash", "unset")  # after these, a name or a stream may mean anything


class _Form(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    options: tuple[str, ...] = ()
    needs: str | None = None
    operands: int = 0


def rewrite(line: str) -> str | None:
    """The line with `rtk` before each command that is safe; None if there is none."""
    starts = _safe_starts(line)
    for start in reversed(starts):
        line = f"{line[:start]}rtk {line[start:]}"
    return line if starts else None


def _safe_starts(line: str) -> list[int]:
    """Where each such command's program stands in the line."""
    try:
        commands = syntax.commands(line) if len(line) <= _MAX_CHARS else []
    except syntax.Unreadable:
        return []
    if any(map(_redefines, commands)):
        return []
    return sorted(command.words[0].start for command in commands if _is_safe(command))


def _is_safe(command: syntax.Command) -> bool:
    is_for_the_model = not (command.piped_in or command.piped_out or command.captured or command.deferred)
    if not is_for_the_model or command.redirects or not all(word.is_literal for word in command.words):
        return False
    argv = command.argv
    if argv[:2] == ["git", "-C"]:
        argv = ["git", *argv[3:]]
    forms = policy.load("rewrite.toml", dict[str, _Form])
    return any(_fits(form, argv[count:]) for count in (1, 2) if (form := forms.get(" ".join(argv[:count]))))


def _fits(form: _Form, args: list[str]) -> bool:
    given = syntax.split(args, ())
    return (
        all(option in form.options for option, _ in given.options)
        and (not form.needs or given.has(form.needs))
        and len(given.operands) >= form.operands
    )


def _redefines(command: syntax.Command) -> bool:
    words = (*command.assignments, *command.words)
    sets_variable = any(word.text.startswith(("PATH=", "RTK_")) for word in words)
    return sets_variable or command.deferred or any(name in _REDEFINES for name in command.argv[:1])
