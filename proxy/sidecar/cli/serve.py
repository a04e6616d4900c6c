"""`sidecar serve`"""

import argparse
import contextlib
import os
import resource
import socket
import sys

from sidecar import settings
from sidecar.launch.proxy_process import listen

_DESCRIPTORS = 8192


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", metavar="N", help="on 127.0.0.1; 0 is any free one (default: the setting)")
    parser.add_argument("--launcher", type=int, help=argparse.SUPPRESS)  # the socket that `run` has bound


def run(arguments: argparse.Namespace) -> int:
    is_service = arguments.launcher is None
    listening = _bind(arguments.port) if is_service else socket.socket(fileno=arguments.launcher)
    listening.set_inheritable(False)
    _allow_many_connections()
    import trio

    from sidecar import agents, logs, policy
    from sidecar.launch import proxy
    from sidecar.ledger.store import Ledger

    logs.configure(to_journal=is_service)
    policy.hold_shipped()
    agents.profiles()
    # While a thread scans a large request, each system call of the loop waits this long to go on.
    sys.setswitchinterval(0.0001)
    try:
        trio.run(proxy.serve_shells if is_service else proxy.serve_run, listening, ledger := Ledger.default())
    except ExceptionGroup as crashes:
        for error in crashes.exceptions:
            logs.crash("proxy", error)
        return 1
    ledger.close()
    return 0


def _bind(port: str | None) -> socket.socket:
    from sidecar.launch import autostart

    in_force = settings.load(os.environ, None).settings
    number = in_force.port if port is None else 0 if port == "0" else settings.parse_value("port", port)
    return autostart.activated_socket() or listen(number)


def _allow_many_connections() -> None:
    """A tunnel takes two descriptors, a package manager opens hundreds, and macOS allows 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
