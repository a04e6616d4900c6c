"""The proxy's port, and its process beside an agent."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from typing import Self

from sidecar.errors import SidecarError
from sidecar.intercept import LOOPBACK


def listen(port: int = 0) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=1024)
    except OSError as error:
        raise SidecarError(f"cannot listen on {LOOPBACK}:{port}: {os.strerror(error.errno or 0)}") from error


class ProxyProcess:
    """Connections wait in the listening socket until this process, or its successor, accepts them."""

    def __init__(self, listening: socket.socket) -> None:
        self.link, theirs = socket.socketpair()
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        # -P keeps the project's own modules off the import path. A session of its own keeps Ctrl-C from it.
        command = [sys.executable, "-P", "-m", "sidecar", "serve", "--launcher", str(listening.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._said,
                pass_fds=[listening.fileno()],
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._said.close()

    def last_words(self) -> str | None:
        """Why it could not start, if it knew."""
        said = os.pread(self._said.fileno(), 1 << 16, 0).decode(errors="replace")
        return next(iter(re.findall(r"^sidecar: (.*)", said, re.MULTILINE)), None)

    def stop(self, patience: float = 0) -> int:
        """It has `patience` seconds to end by itself. Returns its return code."""
        self.link.close()
        if self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with its helpers
        return self._process.wait()
