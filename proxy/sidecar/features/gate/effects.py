"""What one tool call does to the work: the checks that it runs, and the files that it changes."""

import re
from dataclasses import dataclass, field

from sidecar import syntax
from sidecar.actions import action_of
from sidecar.conversation import Call
from sidecar.features.gate.rules import Kind, names, rules

_LAUNCHER_VERBS = ("run", "exec", "dlx", "x")
_VALUED = ("-C", "-f", "--filter", "--prefix", "--dir", "--cwd", "--with", "--project", "--python", "--extra")
_ONLY_LOOKS = {
    "--version",
    "--help",
    "--collect-only",
    "--co",
    "--list",
    "--listTests",
    "--no-run",
    "--dry-run",
}
_INTERPRETER = re.compile(r"python|node$|bun$|ruby$")
_MAX_WORDS = 40  # what a command is shows in its first words
_OLD_KEYS = ("old_string", "oldString", "oldText")
_NEW_KEYS = ("new_string", "newString", "newText", "content")
_PATCH_KEYS = ("input", "patch", "patchText")


@dataclass(slots=True)
class Effects:
    line: str = ""  # of a shell call
    check: Kind | None = None  # the weightiest kind that it runs
    scope: tuple[str, ...] = ()  # the check's words, without its options: the fewer, the more it covers
    sets_status: bool = False  # the line's exit status is the check's own
    changed: list[str] = field(default_factory=list)  # paths, or a command that does not name them
    deleted: list[str] = field(default_factory=list)
    acts: bool = False  # it is not known only to read
    stashes: bool | None = None  # it ends with the work put aside (True), or back in place (False)
    checks_baseline: bool = False  # its check runs with the work put aside
    delegates: bool = False
    old_text: str = ""
    new_text: str = ""


def effects_of(call: Call) -> Effects:
    action = action_of(call)
    effects = Effects(
        changed=list(action.writes), deleted=list(action.deletes), delegates=action.kind == "subagent"
    )
    if action.kind in ("write", "edit") or action.writes:
        effects.changed = effects.changed or [f"({call.name})"]
        _read_edit(call, effects)
    elif isinstance(code := call.args.get("code"), str) and re.search(rules().changes.inline_code, code):
        effects.changed.append(f"({call.name})")
    if action.kind != "stdin" and action.commands:
        read_line("\n".join(command.text for command in action.commands), effects)
    return effects


def read_line(line: str, effects: Effects) -> None:
    effects.line, effects.acts = line, not syntax.only_reads(line)
    try:
        commands = syntax.commands_through_shells(line)
    except syntax.Unreadable:
        return
    for command in commands:
        words = _launched(command.runs[:_MAX_WORDS])
        kind = _check_in(words) or ("test" if _starts_test_script(command.runs) else None)
        if kind and (kind == "test" or effects.check != "test"):
            effects.check, effects.checks_baseline = kind, bool(effects.stashes)
            effects.scope = tuple(word for word in words if word[:1] != "-" and word not in (".", "./..."))
            is_hidden = command.piped_out or command.captured or command.deferred
            effects.sets_status = command is commands[-1] and not is_hidden
        if words[:2] == ["git", "stash"] and words[2:3] not in (["list"], ["show"], ["drop"]):
            effects.stashes = words[2:3] not in (["pop"], ["apply"])
        _read_changes(command, words, effects, is_check=kind is not None)


def _launched(words: list[str]) -> list[str]:
    """`uv run python -m pytest -q` gives `pytest -q`."""
    while len(words) > 1:
        program = re.sub(r"(?<=python3)\.\d+$", "", words[0])
        rest = syntax.split(words[1:], _VALUED, mixed=False)
        operands = rest.operands
        has_verb = len(operands) > 1 and operands[0] in _LAUNCHER_VERBS
        if has_verb:
            operands = syntax.split(operands[1:], _VALUED, mixed=False).operands
        if not operands or rest.has("-c", "-e", "--test"):
            break
        inner = [operands[0].rpartition("/")[2], *operands[1:]]
        starts_tool = inner[0] in names(rules().launchers) or _check_in(inner)
        if not (starts_tool and (program in names(rules().launchers) or (has_verb and _is_runner(program)))):
            break
        words = inner
    return words


def _starts_test_script(argv: list[str]) -> bool:
    """`python tests/check_all.py`, whatever the script's own name."""
    is_launched = len(argv) > 1 and argv[0] in names(rules().launchers)
    return is_launched and re.match(rules().tests.script, argv[1]) is not None


def _is_runner(program: str) -> bool:
    return program in names(rules().task_runners)


def _check_in(words: list[str]) -> Kind | None:
    if not words or _ONLY_LOOKS.intersection(words):
        return None
    program = words[0]
    if words[1:2] == ["--test"] or words[:2] == ["playwright", "test"]:
        return "test"
    if _is_runner(program):
        tasks = syntax.split(words[1:], _VALUED).operands[:4]
        if tasks[:1] and tasks[0] in names(rules().not_tasks):
            return None
        if program == "make" and "check" in tasks:
            return "test"
        return next(filter(None, (_program_kind(task) or _task_kind(task) for task in tasks)), None)
    is_script = program.endswith((".sh", ".py", ".js", ".mjs", ".ts", ".rb")) or program.startswith("run")
    return _program_kind(program) or (_task_kind(program) if is_script else None)


def _program_kind(program: str) -> Kind | None:
    return next((kind for kind, listed in rules().programs.items() if program in names(listed)), None)


def _task_kind(task: str) -> Kind | None:
    for kind in ("lint", "build", "test"):  # `build:tests` only builds them
        if re.search(rules().tasks[kind], task):
            return kind
    return None


def _read_changes(command: syntax.Command, words: list[str], effects: Effects, *, is_check: bool) -> None:
    known = rules().changes
    if not is_check:  # a check's log is not work
        effects.changed += [redirect.target.text for redirect in command.redirects if redirect.writes_file]
    if not words:
        return
    argv = command.runs
    program, *arguments = argv[1:] if argv[:2] in (["git", "rm"], ["git", "mv"]) else argv
    given = syntax.split(arguments, ("-e", "-f") if program in names(known.in_place) else ())
    documents = "\n".join(redirect.target.text for redirect in command.redirects if redirect.operator == "<<")
    start = " ".join(words)[:400]
    if program in names(known.operands) and not (program == "tee" and effects.check):
        effects.changed += given.operands
        effects.deleted += given.operands if program in ("rm", "unlink") else []
    elif program in names(known.last_operand):
        effects.changed += given.operands[-1:]
    elif program in names(known.in_place) and given.has("-i", "--in-place"):
        effects.changed += given.operands[-1:]
        effects.new_text += " ".join(arguments)
    elif re.match(known.elsewhere, start) or (
        _INTERPRETER.match(program) and re.search(known.inline_code, " ".join(arguments) + documents)
    ):
        effects.changed.append(f"({' '.join(words[:2]).partition('\n')[0]})")
    if effects.changed:
        effects.new_text += documents


def _read_edit(call: Call, effects: Effects) -> None:
    listed = call.args.get("edits")
    edits = (
        [call.args, *(edit for edit in listed if isinstance(edit, dict))]
        if isinstance(listed, list)
        else [call.args]
    )
    patch = "\n".join(str(call.args.get(key) or "") for key in _PATCH_KEYS)
    lines = patch.splitlines()

    def side(keys: tuple[str, ...], mark: str) -> str:
        texts = [str(edit[key]) for edit in edits for key in keys if edit.get(key)]
        return "\n".join(texts + [line[1:] for line in lines if line.startswith(mark)])

    effects.old_text, effects.new_text = side(_OLD_KEYS, "-"), side(_NEW_KEYS, "+")
