"""What a tool call would do, whichever agent's tool it is. policies/agents/ has the tools' names."""

import functools
import re
import shlex
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from sidecar import agents, policy
from sidecar.agents import Kind
from sidecar.conversation import Call
from sidecar.syntax import Unreadable, scripts


class _Names(msgspec.Struct, frozen=True):
    command: list[str]
    folder: list[str]
    path: list[str]
    destination: list[str]
    code: list[str]
    patch: list[str]
    shell_words: frozenset[str]


@dataclass(frozen=True, slots=True)
class Command:
    text: str
    folder: str | None = None  # where the call asks for it to run
    env: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Action:
    kind: Kind
    commands: tuple[Command, ...] = ()
    reads: tuple[str, ...] = ()  # paths as the model wrote them
    writes: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()  # those of `writes` that go away
    guesses: tuple[Command, ...] = ()  # texts that may be run by a shell, or may be something else
    is_complete: bool = True  # false for code that can do more than is listed here
    problem: str | None = None  # why its code cannot be read


# Subscription logins rename `bash` to `_bash` or `Bash`, and MCP clients put our server's name first.
_PREFIXES = re.compile(r"(?:functions\.|default_api[.:])?_*(?:mcp_+(?=sidecar)|mcp_(?!_))?(?:sidecar[_.]+)*")
_PATCHED = re.compile(
    r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)|\[(.+)#\w{4}\][ \t\r]*|MV (.+))$", re.MULTILINE
)
_DELETED = re.compile(r"^(?:\*\*\* Delete File: (.+)|\[(.+)#\w{4}\]\s+REM\s*?)$", re.MULTILINE)
_IPYTHON = re.compile(r"^[ \t]*!(.+)|\A%%(?:ba)?sh\b.*\n((?s:.*))", re.MULTILINE)


def _names() -> _Names:
    return policy.load("tools.toml", _Names)


def _tools() -> list[agents.Tools]:
    return [each.tools for each in agents.profiles().values()]


def bare_name(tool_name: str) -> str:
    return _PREFIXES.sub("", tool_name.lower(), count=1)


@functools.lru_cache(maxsize=1024)
def kind_of(tool_name: str) -> Kind:
    """Another MCP server's tool is "other" whatever its name: its `edit` may well leave the machine."""
    name = bare_name(tool_name)
    return next((kind for each in _tools() for kind, names in each.kinds.items() if name in names), "other")


def may_change(tool_name: str) -> bool:
    """False for a tool that only reads, plans or talks. A subagent's own calls are judged as they come."""
    is_passive = kind_of(tool_name) in ("read", "search", "todo", "subagent")
    return not (is_passive or any(bare_name(tool_name) in each.harmless for each in _tools()))


def keeps_folder(agent: str) -> bool:
    return agents.profile(agent).keeps_folder


def action_of(call: Call) -> Action:
    name, kind = bare_name(call.name), kind_of(call.name)
    if kind in ("read", "search") or (kind == "edit" and call.args.get("command") == "view"):
        return Action("read" if kind == "edit" else kind, reads=_texts(call, _names().path))
    if kind in ("write", "edit"):
        patch = "\n".join(_texts(call, _names().patch))
        paths = _texts(call, _names().path)
        deletes = paths if call.args.get("type") == "delete_file" else deleted_paths(patch)
        return Action(kind, writes=paths + patched_paths(patch), deletes=deletes)
    if kind == "other":
        return _supervised(call) if any(name in each.supervisors for each in _tools()) else _guess(call)
    if kind == "script" and _command_key(call) is None:
        return _script(
            "\n".join(_texts(call, _names().code)),
            is_sandboxed=any(name in each.sandboxed for each in _tools()),
        )
    if kind in ("todo", "subagent"):
        return Action(kind)
    return Action("stdin" if kind == "stdin" else "shell", _commands(call))


def with_command(call: Call, text: str, index: int = 0) -> Call:
    """The same shell call with another text for `action_of(call).commands[index]`."""
    key = _command_key(call)
    assert key is not None
    old = call.args[key]
    if isinstance(old, str):
        return replace(call, args=call.args | {key: text})
    new = [*old[:index], text, *old[index + 1 :]] if key == "commands" else shlex.split(text)
    return replace(call, args=call.args | {key: new})


def patched_paths(patch: str) -> tuple[str, ...]:
    return _listed(_PATCHED, patch)


def deleted_paths(patch: str) -> tuple[str, ...]:
    return _listed(_DELETED, patch)


def _listed(pattern: re.Pattern[str], text: str, quotes: str = "\"'") -> tuple[str, ...]:
    return tuple("".join(found).strip().strip(quotes) for found in pattern.findall(text))


def _command_key(call: Call) -> str | None:
    return next((key for key in _names().command if isinstance(call.args.get(key), str | list)), None)


def _commands(call: Call) -> tuple[Command, ...]:
    if (key := _command_key(call)) is None:
        return tuple(map(Command, _texts(call, ["input"])))
    value = call.args[key]
    texts = (
        [value] if isinstance(value, str) else value if key == "commands" else [shlex.join(map(str, value))]
    )
    folder = next(iter(_texts(call, _names().folder)), None)
    given = call.args.get("env")
    env = tuple((name, str(text)) for name, text in given.items()) if isinstance(given, dict) else ()
    return tuple(Command(str(text), folder, env) for text in texts)


def _texts(call: Call, keys: list[str]) -> tuple[str, ...]:
    values = (call.args.get(key) for key in keys)
    listed: list[Any] = [item for value in values for item in (value if isinstance(value, list) else [value])]
    found = (item.get("code") if isinstance(item, dict) else item for item in listed)  # a notebook's cells
    return tuple(item for item in found if isinstance(item, str) and item)


def _supervised(call: Call) -> Action:
    """A tool that starts long-running programs and types into them, among other things."""
    argv = _texts(call, ["application", "args"])
    folder = next(iter(_texts(call, _names().folder)), None)
    guesses = tuple(Command(text, folder) for text in (shlex.join(argv), *_texts(call, ["text"])) if text)
    return Action("other", guesses=guesses, is_complete=call.args.get("op") not in ("stop", "restart"))


def _guess(call: Call) -> Action:
    """A tool that we do not know, judged by its name and its arguments."""
    name = re.split(r"__|\.", call.name)[-1]
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)}
    guesses = _commands(call) if words & _names().shell_words and _command_key(call) else ()
    is_file_tool = "file" in words and kind_of(name) in ("write", "edit")
    writes = _texts(call, _names().path if is_file_tool else _names().destination)
    return Action("other", writes=writes, guesses=guesses, is_complete=not may_change(call.name))


@functools.lru_cache(maxsize=16)
def _script(code: str, *, is_sandboxed: bool) -> Action:
    """A sandboxed script can reach the machine only through its tools; other interpreters can do anything."""
    try:
        script = scripts.read(code)
    except Unreadable as error:
        return Action("script", is_complete=False, problem=str(error))
    patch = "\n".join(script.patches)
    escapes = [] if is_sandboxed else list(_listed(_IPYTHON, code, quotes=""))
    return Action(
        "script",
        tuple(Command(text, folder) for text, folder in script.commands),
        writes=(*script.writes, *patched_paths(patch)),
        deletes=deleted_paths(patch),
        guesses=tuple(map(Command, script.guesses + escapes)),
        is_complete=is_sandboxed and script.is_complete and not any(map(may_change, script.tools)),
    )
