"""The CA of one run. Its key is never written down."""

import contextlib
import os
import socket

from sidecar.errors import SidecarError


class AuthorityMaker:
    """A fork, which loads cryptography while the launcher reads the settings, and ends with its 20 MB."""

    def __init__(self) -> None:
        self._line, far_end = socket.socketpair()
        self._child = os.fork()
        if self._child == 0:
            try:
                self._line.close()
                _answer(far_end)
            finally:
                os._exit(0)
        far_end.close()

    def make(self, names: list[str]) -> bytes:
        """The key and certificate of a CA for these hosts. It answers once."""
        with contextlib.suppress(OSError), self._line.makefile("rb") as answer:
            self._line.sendall(" ".join(names).encode() + b"\n")
            if pem := answer.read():
                return pem
        raise SidecarError("cannot make a certificate authority: `sidecar doctor` shows why")

    def close(self) -> None:
        if self._line.fileno() >= 0:
            self._line.close()
            os.waitpid(self._child, 0)


def _answer(launcher: socket.socket) -> None:
    from sidecar.intercept.authority import Authority

    with launcher, launcher.makefile() as question:
        launcher.sendall(Authority.create(question.readline().split()).pem)
