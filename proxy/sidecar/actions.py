"""What a tool call would do, whichever agent's tool it is. The names are in policies/tools.toml."""

import functools
import re
import shlex
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from sidecar import policy
from sidecar.conversation import Call

Kind = Literal["shell", "stdin", "script", "read", "search", "write", "edit", "todo", "subagent", "other"]


class _Names(msgspec.Struct, frozen=True):
    kinds: dict[Kind, list[str]]
    command: list[str]
    folder: list[str]
    path: list[str]


@dataclass(frozen=True, slots=True)
class Command:
    text: str
    folder: str | None = None  # where the call asks for it to run


@dataclass(frozen=True, slots=True)
class Action:
    kind: Kind
    commands: tuple[Command, ...] = ()
    reads: tuple[str, ...] = ()  # paths as the model wrote them
    writes: tuple[str, ...] = ()


_PATCHED = re.compile(
    r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)|\[(.+)#\w{4}\]|MV (.+))\s*$", re.MULTILINE
)


def _names() -> _Names:
    return policy.load("tools.toml", _Names)


@functools.lru_cache(maxsize=1024)
def kind_of(tool_name: str) -> Kind:
    """Subscription logins rename `bash` to `_bash` or `Bash`, and MCP clients put the server's name first."""
    name = tool_name.lower().rpartition("__")[2].rpartition(".")[2].strip("_")
    name = name.removeprefix("mcp_").removeprefix("sidecar_")
    return next((kind for kind, names in _names().kinds.items() if name in names), "other")


def action_of(call: Call) -> Action:
    kind = kind_of(call.name)
    if kind in ("read", "search"):
        return Action(kind, reads=_paths(call))
    if kind in ("write", "edit"):
        return Action(kind, writes=_paths(call) + patched_paths(_patch(call)))
    key = _command_key(call)
    if key is None or kind in ("todo", "subagent"):
        return Action(kind)
    value = call.args[key]
    text = value if isinstance(value, str) else shlex.join(map(str, value))
    folder = next((call.args[name] for name in _names().folder if isinstance(call.args.get(name), str)), None)
    return Action("stdin" if kind == "stdin" else "shell", (Command(text, folder or None),))


def with_command(call: Call, text: str) -> Call:
    """The same shell call with another command."""
    key = _command_key(call)
    assert key is not None
    return replace(
        call, args=call.args | {key: text if isinstance(call.args[key], str) else shlex.split(text)}
    )


def patched_paths(patch: str) -> tuple[str, ...]:
    return tuple("".join(found).strip().strip("\"'") for found in _PATCHED.findall(patch))


def _command_key(call: Call) -> str | None:
    return next((key for key in _names().command if isinstance(call.args.get(key), str | list)), None)


def _paths(call: Call) -> tuple[str, ...]:
    values = (call.args.get(key) for key in _names().path)
    listed = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return tuple(item for item in listed if isinstance(item, str) and item)


def _patch(call: Call) -> str:
    return "\n".join(str(call.args.get(key) or "") for key in ("input", "patch", "patchText"))
