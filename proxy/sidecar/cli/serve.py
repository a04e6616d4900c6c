"""`sidecar serve`"""

import argparse
import gc
import importlib
import os
import socket
import sys

from sidecar import settings

# httpx imports its command line, and structlog its coloured tracebacks, if they can: 0.1 s and 10 MB.
_UNWANTED = ("httpx._main", "rich")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", metavar="N", help="the port on 127.0.0.1 (default: the `port` setting)")
    parser.add_argument("--launcher", type=int, help=argparse.SUPPRESS)  # the socket that `run` has bound


def run(arguments: argparse.Namespace) -> int:
    _import_lean("httpx", "structlog")
    import trio

    from sidecar import logs
    from sidecar.ledger.store import Ledger

    logs.configure(to_journal=arguments.launcher is None)
    ledger = Ledger.default()
    from sidecar.launch import companion

    try:
        trio.run(companion.serve, socket.socket(fileno=arguments.launcher), ledger)
    except Exception as error:
        logs.crash("proxy", error)
        raise
    return 0


def _import_lean(*modules: str) -> None:
    blocked = [name for name in _UNWANTED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]  # None makes an import fail
    for name in modules:
        importlib.import_module(name)
    for name in blocked:
        del sys.modules[name]
