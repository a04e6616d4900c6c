"""`sidecar serve`"""

import argparse
import contextlib
import gc
import os
import resource
import socket
import sys

from sidecar import settings
from sidecar.launch.lean import import_without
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
    gc.disable()  # all that is made now lives for good, so looking through it is time lost
    import_without("httpx", "httpx._main")  # its command line and these coloured tracebacks: 0.1 s and 10 MB
    import_without("structlog", "rich")
    import trio

    from sidecar import logs
    from sidecar.launch import proxy
    from sidecar.ledger.store import Ledger

    logs.configure(to_journal=is_service)
    sys.setswitchinterval(0.0001)  # or a worker thread holds the loop up at each of its system calls
    gc.freeze()
    gc.enable()
    try:
        trio.run(proxy.serve_shells if is_service else proxy.serve_run, listening, ledger := Ledger.default())
    except ExceptionGroup as crashes:
        for error in crashes.exceptions:
            logs.crash("proxy", error)
        return 1
    ledger.close()
    os._exit(0)  # a person is waiting for their prompt, and taking the interpreter apart takes 0.1 s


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
