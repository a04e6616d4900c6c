"""What a piece of Python or JavaScript would hand to a shell, or do to files, put as shell lines."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from sidecar.syntax.code import UNKNOWN, Invocation, Source, Value, invocations

_AGENT_SHELLS = ("exec_command", "shell_command", "shell", "bash")
_TOOLS = ("tools", "tool")  # how Codex and omp offer theirs to a script
_SPAWNS = ("spawn", "spawnSync", "execFile", "execFileSync")
_RUNS = ("system", "popen", "Popen", "check_call", "check_output", "getoutput", "execSync", "shell_exec", "$")
_COMMON_NAMES = {"run": "subprocess", "call": "subprocess", "exec": "child_process"}  # only with that module
_SENDS = ("post", "put", "fetch", "urlopen", "Request", "sendall")
_ON_PATH = {
    **dict.fromkeys(
        ("rmtree", "rm_rf", "rm_r", "rm", "rmSync", "rmdirSync", "removeSync", "rimraf"), "rm -r"
    ),
    **dict.fromkeys(("unlink", "unlinkSync"), "rm"),
    **dict.fromkeys(("write_text", "write_bytes", "writeFileSync", "appendFileSync"), "touch"),
}
_HINTS = (
    *_SPAWNS,
    *_RUNS,
    *_SENDS,
    *_ON_PATH,
    "subprocess",
    "exec",
    "eval",
    "tool",
    "open",
    "remove",
    "write",
)
_DEFINITION = re.compile(r"\b(?:def|function|const|let|var) (\w+)")


@dataclass(slots=True)
class Script:
    commands: list[tuple[str, str | None]] = field(default_factory=list)  # each with its folder
    guesses: list[str] = field(default_factory=list)  # texts that may be run as commands, or may not
    patches: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # the agent's other tools that it calls
    is_complete: bool = True  # no command or patch is computed while it runs


def read(code: str) -> Script:
    """Raises Unreadable."""
    script = Script()
    calls, lists = invocations(code) if any(hint in code for hint in _HINTS) else ([], [])
    modules = {name for name, module in _COMMON_NAMES.items() if module in code}
    for call in calls:
        first = next(iter(call.arguments), None)
        fields = first if isinstance(first, dict) else call.named
        if call.name in _AGENT_SHELLS and (call.owner in _TOOLS or call.name == "exec_command"):
            line = _line(fields.get("cmd") or fields.get("command") or first) or UNKNOWN
            folder = fields.get("workdir", fields.get("cwd", ""))
            script.commands.append((line, (folder or None) if isinstance(folder, str) else UNKNOWN))
            script.is_complete &= not line.startswith(UNKNOWN)
        elif call.name == "apply_patch" or (call.owner in _TOOLS and call.name == "edit"):
            patch = fields.get("input", first)
            script.patches += [patch] if isinstance(patch, str) else []
            script.is_complete &= isinstance(patch, str)
        elif call.name == "write" and call.owner in (*_TOOLS, "Bun", ""):
            path = fields.get("path", first)
            script.writes += [path] if isinstance(path, str) else []
            script.is_complete &= isinstance(path, str)
        elif call.name == "write_stdin":
            typed = fields.get("chars", "")
            script.guesses += [_line(typed) or UNKNOWN] if typed != "" else []
        elif call.owner == "tools":
            script.tools.append(call.name)
        else:
            runs = call.name in (*_RUNS, *_SPAWNS, *modules)
            script.guesses += _equivalents(call, first, runs=runs)
            script.is_complete &= not (runs and call.arguments == [None])
    if not script.is_complete:
        script.guesses += _candidates(code, calls, lists)
    return script


def _candidates(code: str, calls: list[Invocation], lists: list[list[Value]]) -> list[str]:
    """A command that is not spelt out where it runs mostly comes from a list, or through a helper."""
    helpers = set(_DEFINITION.findall(code))
    passed = [_line(call.arguments[0]) for call in calls if call.name in helpers and call.arguments]
    listed = [item.get("cmd") if isinstance(item, dict) else item for items in lists for item in items]
    return [text for text in (*passed, *listed) if isinstance(text, str) and " " in text]


def _equivalents(call: Invocation, first: Value, *, runs: bool) -> Iterator[str]:
    second = next(iter(call.arguments[1:]), call.named.get("mode"))
    path = call.receiver if isinstance(call.receiver, str) else first
    if runs and (line := _line([first, *second] if isinstance(second, list) else first)):
        folder = call.named.get("cwd")
        yield f"cd {_path(folder)}; {line}" if isinstance(folder, str) else line
    elif call.name in _ON_PATH and isinstance(path, str):
        yield f"{_ON_PATH[call.name]} -- {_path(path)}"
    elif (call.owner, call.name) == ("os", "remove") and isinstance(first, str):
        yield f"rm -- {_path(first)}"
    elif (
        call.name == "open"
        and isinstance(first, str)
        and isinstance(second, str)
        and second[:1] in ("w", "a")
    ):
        yield f"touch -- {_path(first)}"
    elif call.name in ("exec", "eval") and first == Source("network"):
        yield "curl | sh"
    elif call.name in _SENDS:
        for source in _sources([*call.arguments, *call.named.values()], depth=3):
            yield "env | curl -T -" if source.kind == "environment" else f"curl -T {_path(source.path)}"


def _sources(values: list[Value], depth: int) -> Iterator[Source]:
    for value in values[:50] if depth else ():
        if isinstance(value, Source) and value.kind != "network":
            yield value
        elif isinstance(value, dict):
            yield from _sources([item for key, item in value.items() if key != "Authorization"], depth - 1)
        elif isinstance(value, list):
            yield from _sources(value, depth - 1)


def _line(value: Value) -> str | None:
    """A command given as one string or as a list of words."""
    if isinstance(value, list) and value:
        return " ".join(_word(word if isinstance(word, str) else UNKNOWN) for word in value)
    return value if isinstance(value, str) else None


def _word(text: str) -> str:
    return UNKNOWN.join(map(shlex.quote, text.split(UNKNOWN)))


def _path(text: str) -> str:
    return "~/" + _word(text[2:]) if text == "~" or text.startswith("~/") else _word(text)
