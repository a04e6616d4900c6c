"""Tabs live in a process of their own, so they outlast a `sidecar tool` call and cost the proxy nothing."""

import contextlib
import hashlib
import os
import socket
import subprocess
import sys
import threading
from dataclasses import fields
from pathlib import Path

import msgspec

from sidecar import paths, scratch
from sidecar.toolbox import programs
from sidecar.toolbox.base import Output, ToolError
from sidecar.toolbox.fence import Fence, scratch_folder
from sidecar.toolbox.files import commit, documents
from sidecar.toolbox.tools.browser.messages import Args, Reply, Request
from sidecar.toolbox.workspace import Workspace

__all__ = ["Args", "run"]

_LONGEST_TMPDIR = 56  # a socket's path, ours or Chromium's, may have only about 100 bytes
_GRACE_SECONDS = 60  # on top of the call's own timeout: the browser may have to start


def run(workspace: Workspace, args: Args) -> Output:
    program = programs.find_browser(workspace.env, workspace.settings)
    fence = Fence(*(getattr(workspace, field.name) for field in fields(Fence)))
    request = Request(args, fence, program or "")
    scratch.make(workspace.scratch)
    with socket.socket(socket.AF_UNIX) as line:
        if not _connect(workspace, line, may_start=args.action == "open" or bool(args.url)):
            if args.action == "close":
                return Output("No tab is open.")
            raise ToolError(f"no tab {args.name!r} is open; open one first")
        line.settimeout(2 * args.timeout + _GRACE_SECONDS)
        line.sendall(msgspec.json.encode(request, enc_hook=str))
        line.shutdown(socket.SHUT_WR)
        answer = line.makefile("rb").read()
    if not answer:
        raise ToolError("the browser has ended; open the tab again")
    reply = msgspec.json.decode(answer, type=Reply)
    picture = documents.picture_of(Path(reply.screenshot).read_bytes()) if reply.screenshot else None
    return Output(reply.text, picture, reply.is_error)


def _connect(workspace: Workspace, line: socket.socket, *, may_start: bool) -> bool:
    env = dict(workspace.env)
    if len(env.get("TMPDIR", "")) > _LONGEST_TMPDIR:
        del env["TMPDIR"]
    scratch.make(folder := scratch_folder(env, workspace.scratch.name))
    name = hashlib.sha256(os.fsencode(f"{paths.state_path()} {workspace.session}")).hexdigest()[:12]
    address = folder.parent / f".{name}.sock"
    with commit.turn():
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            line.connect(str(address))
            return True
        if may_start:
            _start_host(address, env, owner=0 if workspace.is_one_call else os.getpid())
            line.connect(str(address))
        return may_start


def _start_host(address: Path, env: dict[str, str], owner: int) -> None:
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        host = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}.host", str(listener.fileno()), str(owner)],
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            cwd="/",
            start_new_session=True,
        )
    threading.Thread(target=host.wait, daemon=True).start()
