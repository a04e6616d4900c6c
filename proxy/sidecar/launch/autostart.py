"""Having the system start the service: systemd's user units, or on a Mac a launchd agent."""

import contextlib
import os
import plistlib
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
LABEL = "local.sidecar"
_FIRST_PASSED_DESCRIPTOR = 3


class Systemd:
    """It holds the port, and starts the proxy at the first connection."""

    def __init__(self) -> None:
        self.files = [paths.config_dir().parent / "systemd/user" / name for name in (SERVICE, SOCKET)]

    def contents(self, port: int, env: Mapping[str, str]) -> list[bytes]:
        """The shipped units, made to start this very installation with this user's folders."""
        start = [f"ExecStart={_quote(sys.executable)} -P -m sidecar serve"]
        start += [f"Environment={_quote(f'{name}={value}')}" for name, value in _folders(env).items()]
        return [_unit(SERVICE, "\n".join(start)), _unit(SOCKET, f"ListenStream={LOOPBACK}:{port}")]

    def start(self) -> None:
        self._ask("daemon-reload")
        self._ask("enable", SOCKET)
        self._ask("stop", SERVICE)  # an earlier installation may be running, on another port
        self._ask("restart", SOCKET)

    def stop(self) -> None:
        self._ask("disable", "--now", SOCKET, SERVICE)

    def forget(self) -> None:
        self._ask("daemon-reload")

    def states(self) -> dict[str, str]:
        return {
            unit: self._ask("show", "--property=ActiveState", "--value", unit) for unit in (SOCKET, SERVICE)
        }

    def _ask(self, *arguments: str) -> str:
        return _call("systemctl", "--user", *arguments)


class Launchd:
    """It starts the proxy at login, and again whenever that ends."""

    def __init__(self) -> None:
        self.files = [Path.home() / "Library/LaunchAgents" / f"{LABEL}.plist"]
        self._domain = f"gui/{os.getuid()}"

    def contents(self, port: int, env: Mapping[str, str]) -> list[bytes]:
        agent = {
            "Label": LABEL,
            "ProgramArguments": [sys.executable, "-P", "-m", "sidecar", "serve", "--port", str(port)],
            "EnvironmentVariables": _folders(env),
            "KeepAlive": True,
            "ThrottleInterval": 1,
            "ProcessType": "Interactive",  # or it is throttled as background work
        }
        return [plistlib.dumps(agent)]

    def start(self) -> None:
        with contextlib.suppress(SidecarError):  # unless an earlier installation is running
            self.stop()
        _call("launchctl", "bootstrap", self._domain, str(self.files[0]))

    def stop(self) -> None:
        _call("launchctl", "bootout", f"{self._domain}/{LABEL}")

    def forget(self) -> None:
        """`stop` has done that."""

    def states(self) -> dict[str, str]:
        found = re.search(r"\bstate = (.+)", _call("launchctl", "print", f"{self._domain}/{LABEL}"))
        return {LABEL: found[1] if found else "loaded"}


def manager() -> Systemd | Launchd:
    return Launchd() if sys.platform == "darwin" else Systemd()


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


def _folders(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if env.get(name)}


def _unit(name: str, assignment: str) -> bytes:
    key = assignment.partition("=")[0]
    shipped = (paths.SHIPPED / "systemd" / name).read_text().splitlines()
    return os.fsencode("".join(f"{assignment if old.startswith(f'{key}=') else old}\n" for old in shipped))


def _quote(word: str) -> str:
    escaped = word.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("\n"): "\\n"})
    return f'"{escaped}"'


def _call(*argv: str) -> str:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise SidecarError(f"{argv[0]} is not installed") from error
    if done.returncode:
        raise SidecarError(f"{' '.join(argv[:3])} failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()
