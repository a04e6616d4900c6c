"""What a scripted model does, in no dialect.

A step answers one request. It is a part, a list of parts, a `Reply`, an `Http`, or a function from the
request to one of those. A part is a text, `Say`, `Think`, `Call`, `Stall`, `Cut`, or a function likewise.
"""

import json
import shlex
from dataclasses import dataclass, field


@dataclass
class Say:
    text: str


@dataclass
class Think:
    text: str = "Let me think."
    signature: str | None = field(default=None, compare=False)  # only in a recorded request
    redacted: bool = False


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a text for a free-form tool
    id: str | None = field(default=None, compare=False)
    namespace: str | None = field(default=None, compare=False)


@dataclass
class Stall:
    """Silence, straight after the last delta of the part before it: for seconds, or until an Event is set."""

    until: object = 3600


@dataclass
class Cut:
    """The connection drops, straight after the last delta of the part before it."""


@dataclass
class Reply:
    parts: list
    trickle: bool = False  # one byte at a time
    truncated: bool = False  # it ran into the output limit
    headers: dict = field(default_factory=dict)
    encoding: str | None = None  # gzip, deflate, br or zstd, if the client accepts it; not for streams
    input_tokens: int | None = None  # by default, a quarter of the request's bytes
    cached_tokens: int = 0  # of the input tokens
    output_tokens: int = 7


@dataclass
class Http:
    """A plain response. With no body, it is an error in the shape of the request's dialect."""

    status: int
    body: bytes | dict | None = None
    headers: dict = field(default_factory=dict)
    message: str = "scripted error"


def shell(command):
    """Run a command, with whichever shell tool the request offers."""

    def call(request):
        if "exec_command" in request.tools:
            return Call("exec_command", {"cmd": command})
        if "exec" in request.tools:
            return _javascript("text((await tools.exec_command({cmd: %s})).output)", command)
        if "run_commands" in request.tools:
            return Call("run_commands", {"commands": [command]})
        return _fitted(request, ("bash", "run_shell_command"), command=command)

    return call


def write(path, content):
    """Create a file, with whichever tool the request offers."""

    def call(request):
        added = "".join(f"+{line}\n" for line in content.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
        if "apply_patch" in request.tools:
            return Call("apply_patch", {"patchText": patch} if request.tools["apply_patch"] else patch)
        if "exec" in request.tools:
            return _javascript("text(await tools.apply_patch(%s))", patch)
        if "editor" in request.tools:
            return Call("editor", {"path": str(path), "new_text": content})
        if "create" in request.tools:
            return Call("create", {"path": str(path), "file_text": content})
        return _fitted(request, ("write", "write_file"), path=str(path), content=content)

    return call


def read(path):
    """Read a file, with the shell where the request offers no tool for it."""

    def call(request):
        if {"exec", "exec_command"} & set(request.tools):
            return shell(f"cat {shlex.quote(str(path))}")(request)
        if "read_files" in request.tools:
            return Call("read_files", {"files": [{"path": str(path)}]})
        return _fitted(request, ("read", "read_file", "view"), path=str(path))

    return call


def _javascript(template, text):
    return Call("exec", template % json.dumps(text), namespace="functions")


def _fitted(request, names, **arguments):
    """A call to the first of these tools that is offered, with its own spelling of the arguments."""
    name = next(name for name in request.tools if name.lstrip("_").lower() in names)
    schema = request.tools[name]
    known = schema.get("properties", {})
    if "path" in arguments:
        spelling = next((key for key in ("file_path", "filePath") if key in known), "path")
        arguments[spelling] = arguments.pop("path")
    for key in schema.get("required", ()):
        arguments.setdefault(key, "Working" if known[key].get("type") == "string" else None)
    return Call(name, arguments)
