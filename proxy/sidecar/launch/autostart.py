"""The systemd user units, and the two protocols that systemd speaks with a service."""

import contextlib
import os
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from sidecar import paths
from sidecar.errors import SidecarError
from sidecar.intercept import LOOPBACK

SOCKET, SERVICE = "sidecar.socket", "sidecar.service"
_FIRST_PASSED_DESCRIPTOR = 3


def activated_socket() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    listening = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
    listening.set_inheritable(False)
    if listening.family != socket.AF_INET or listening.getsockname()[0] != LOOPBACK:
        raise SidecarError(f"the socket from systemd must listen on {LOOPBACK} alone: fix its ListenStream")
    return listening


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message.encode(), re.sub("^@", "\0", address))


def unit_file(name: str) -> Path:
    return paths.config_dir().parent / "systemd" / "user" / name


def write_units(port: int, env: Mapping[str, str]) -> None:
    """The shipped units, made to start this very installation with this user's folders."""
    folders = [f"{name}={env[name]}" for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if env.get(name)]
    start = [f"ExecStart={_quote(sys.executable)} -P -m sidecar serve"]
    start += [f"Environment={_quote(assignment)}" for assignment in folders]
    lines = {
        SERVICE: ("ExecStart", "\n".join(start)),
        SOCKET: ("ListenStream", f"ListenStream={LOOPBACK}:{port}"),
    }
    for name, (key, line) in lines.items():
        shipped = (paths.SHIPPED / "systemd" / name).read_text().splitlines()
        unit = "".join(f"{line if old.startswith(f'{key}=') else old}\n" for old in shipped)
        try:
            unit_file(name).parent.mkdir(parents=True, exist_ok=True)
            unit_file(name).write_bytes(os.fsencode(unit))
        except OSError as error:
            raise SidecarError(f"cannot write {unit_file(name)}: {error.strerror}") from error


def systemctl(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments], capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise SidecarError("systemctl is not installed") from error
    if done.returncode:
        raise SidecarError(f"systemctl --user {arguments[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _quote(word: str) -> str:
    escaped = word.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("\n"): "\\n"})
    return f'"{escaped}"'
