"""The commands that a program would run in turn, as `bash -c`, `xargs` and `find -exec` do."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sidecar.features.guard import listings, marks
from sidecar.features.guard.process import STDIN, Process
from sidecar.syntax import Unreadable, scripts, split
from sidecar.syntax.arguments import SHELLS, shell_arguments

_CODE_OPTIONS = ("-c", "-e", "-E", "-p", "-r", "--eval", "--print", "-Command")
_SCRIPT_NAMES = ("sh", "install", "installer", "setup")
_SPAWN = re.compile(r"\bspawn ([^;\n]+)")
_MAX_ITEMS = 200


@dataclass(frozen=True, slots=True)
class Line:
    """Text for a shell."""

    text: str
    arguments: list[str] = field(default_factory=list)
    is_guess: bool = False  # it may not be shell at all
    in_same_shell: bool = False


def run_by(process: Process) -> Iterator[Line | list[str]]:
    name = process.name
    if name in SHELLS:
        yield from _shell(process)
    elif name == "eval":
        yield Line(" ".join(process.args), in_same_shell=True)
    elif name in ("source", ".") and process.args:
        yield Line(process.read(process.args[0]), in_same_shell=True)
    elif name in ("xargs", "parallel"):
        yield from _for_each_item(process)
    elif name in ("find", "fd"):
        for command in listings.run_by(process):
            yield from _filled(command, "{}", listings.found_by(process))
    elif process.word == "-":  # what `uv run -` leaves
        yield ["python"]
    elif process.is_among("interpreters"):
        yield from _interpreter(process)
    elif "/" in process.word and (text := process.disk.written_to(process.path(process.word))):
        if text != marks.DOWNLOAD or name.endswith(_SCRIPT_NAMES):  # a downloaded binary is an install
            yield Line(text, process.args, is_guess=True)
    else:
        yield from (Line(text, is_guess=True) for text in _handed_on(process))


def _shell(process: Process) -> Iterator[Line]:
    given = shell_arguments([process.name, *process.args])
    operands = given.operands
    is_foreign = process.name in ("fish", "csh", "tcsh")
    if given.has("-n", "--version"):
        return
    if given.has("-c") and operands:
        yield Line(operands[0], operands[2:], is_foreign)
    elif operands and not given.has("-s"):
        yield Line(process.read(operands[0]), operands[1:], is_foreign)
    else:
        yield Line(process.stdin, operands, is_foreign)


def _for_each_item(process: Process) -> Iterator[Line | list[str]]:
    given = process.leading
    command, source = given.operands or ["echo"], process.stdin
    if ":::" in command:
        command, source = command[: command.index(":::")], "\n".join(command[command.index(":::") + 1 :])
    if files := given.values("-a", "--arg-file"):
        source = process.read(files[0])
    slot = next(iter(given.values("-I", "-J", "--replace")), "") or "{}"
    has_slot = any(slot in word for word in command)
    is_whole_lines = has_slot or given.has("-0", "--null", "-d")
    items = source.replace("\0", "\n").splitlines() if is_whole_lines else source.split()
    items = list(dict.fromkeys(items)) or [marks.UNKNOWN]
    for argv in _filled(command, slot, items) if has_slot else [command + items]:
        yield Line(" ".join(argv), is_guess=True) if process.name == "parallel" else argv


def _filled(command: list[str], slot: str, items: list[str]) -> Iterator[list[str]]:
    for item in items if len(items) <= _MAX_ITEMS else [marks.derived(*items)]:
        yield [word.replace(slot, item) for word in command]


def _interpreter(process: Process) -> Iterator[Line | list[str]]:
    given = process.leading
    if modules := given.values("-m"):
        yield [modules[0], *given.operands]
        return
    if given.has("--version", "-V"):
        return
    operands = split(given.operands[1:]).operands if given.operands[:1] == ["run"] else given.operands
    inline = [code for code in given.values(*_CODE_OPTIONS) if code]
    script = next((word for word in operands[:1] if not word.startswith("--")), STDIN[0])
    code = "\n".join(inline) or process.read(script)
    is_url = not inline and script.startswith(("http://", "https://"))
    if is_url or (marks.DOWNLOAD in code and marks.is_unknown(code)):
        yield Line(marks.DOWNLOAD)
    texts = [code] if process.name == "pwsh" else _run_by_code(code)  # its pipelines read as a shell's do
    yield from (Line(text, is_guess=True) for text in texts)


def _run_by_code(code: str) -> list[str]:
    try:
        return scripts.read(code).guesses
    except Unreadable:
        return []  # what a program does inside is beyond the guard in any case


def _handed_on(process: Process) -> list[str]:
    match process.name, process.args:
        case "git submodule", ["foreach", *command]:
            return [" ".join(word for word in command if word != "--recursive")]
        case "git bisect", ["run", *command]:
            return [" ".join(command)]
        case "git rebase", _:
            return process.given.values("-x", "--exec")
        case "tmux", ["send-keys" | "send" | "new-session" | "new" | "new-window" | "split-window", *words]:
            return [word for word in split(words, ("-n", "-s", "-t", "-c")).operands if " " in word]
        case "concurrently" | "hyperfine", words:
            return words
        case "expect", _:
            return _SPAWN.findall(" ".join([*process.args, process.stdin]))
        case "at" | "batch", _:
            return [process.stdin]
        case "awk", _:
            return _run_by_code("".join(process.given.operands[:1]))
    return []
