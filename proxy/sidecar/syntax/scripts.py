"""The shell commands and patches that a piece of Python or JavaScript would hand on."""

import re
from dataclasses import dataclass, field

from sidecar.syntax.code import Invocation, Value, invocations, shell_line

_AGENT_SHELLS = ("exec_command", "shell_command", "shell", "bash")
_SPAWNS = ("spawn", "spawnSync", "execFile", "execFileSync")
_RUNS = ("system", "popen", "Popen", "run", "call", "check_call", "check_output", "getoutput", "execSync")
_DELETES = {"rmtree": "-r", "rm_rf": "-r", "rmSync": "-r", "rimraf": "-r", "unlink": "-f", "unlinkSync": "-f"}
_OF_INTEREST = re.compile("|".join((*_AGENT_SHELLS, *_SPAWNS, *_RUNS, *_DELETES, "exec", "stdin", "patch")))


@dataclass(slots=True)
class Script:
    commands: list[tuple[str, str | None]] = field(default_factory=list)  # each with its folder
    guesses: list[str] = field(default_factory=list)  # texts that may be run as commands, or may not
    patches: list[str] = field(default_factory=list)
    is_complete: bool = True  # no command or patch is computed while it runs


def read(code: str) -> Script:
    """Raises Unreadable."""
    script = Script()
    calls, lists = invocations(code) if _OF_INTEREST.search(code) else ([], [])
    for call in calls:
        first = next(iter(call.arguments), None)
        fields = first if isinstance(first, dict) else call.named
        if call.name in _AGENT_SHELLS:
            line = shell_line(fields.get("cmd") or fields.get("command") or first)
            folder = fields.get("workdir") or fields.get("cwd")
            script.commands += [(line, folder if isinstance(folder, str) else None)] if line else []
            script.is_complete &= line is not None
        elif call.name == "apply_patch":
            script.patches += [first] if isinstance(first, str) else []
            script.is_complete &= isinstance(first, str)
        elif line := _as_line(call, first, fields):
            script.guesses.append(line)
    if not script.is_complete:
        script.guesses += [line for items in lists if isinstance(items, list) for line in _lines(items)]
    return script


def _as_line(call: Invocation, first: Value, fields: dict[str, Value]) -> str | None:
    if call.name == "write_stdin":
        return shell_line(fields.get("chars"))
    if call.name in _DELETES and isinstance(first, str):
        home, path = ("~/", first[2:]) if first.startswith("~/") or first == "~" else ("", first)
        return f"rm {_DELETES[call.name]} -- {home}{shell_line([path])}"
    if call.name in _SPAWNS and isinstance(words := next(iter(call.arguments[1:]), None), list):
        return shell_line([first, *words])
    line = shell_line(first) if call.name in (*_RUNS, *_SPAWNS, "exec") else None
    folder = call.named.get("cwd")
    return f"cd {shell_line([folder])}; {line}" if line and isinstance(folder, str) else line


def _lines(items: list[Value]) -> list[str]:
    values = (item.get("cmd") if isinstance(item, dict) else item for item in items)
    return [value for value in values if isinstance(value, str)]
