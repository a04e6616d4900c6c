"""An agent with no PTY: a plain child, in our own process group."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence

_HEAD_START_SECONDS = 0.12  # the proxy, which has just been started, will not ask for us sooner
# A shell in the same group, as a second Python would take ten times the memory. For each line it reads,
# it says whether the group was signalled. If the launcher is killed, it ends the agent.
_WATCHER = """
trap '' HUP TERM; trap 'signalled=yes interrupted=yes' INT QUIT USR1 USR2
read -r agent || exit
while interrupted=; do
  if read -r _; then echo "$signalled"; signalled=; elif [ -z "$interrupted" ]; then break; fi
done
kill -s TERM "$agent"; kill -s CONT "$agent"
for _ in 1 2 3 4 5 6 7 8; do sleep 0.25; kill -0 "$agent" || exit; done
kill -s KILL "$agent"
"""


class Piped:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._line, far_end = socket.socketpair()
        with far_end:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, "sidecar-watcher"],
                env={},
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=subprocess.DEVNULL,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # or sh cannot trap it
            )
        self._process = subprocess.Popen(argv, env=env, close_fds=False, preexec_fn=self._introduce)

    def _introduce(self) -> None:
        """The child gives its own pid, so there is no moment at which it runs unwatched."""
        self._line.send(b"%d\n" % os.getpid())

    def send_signal(self, number: int) -> None:
        """One that the whole group got, as from Ctrl-C, has reached the agent already."""
        if number in (signal.SIGHUP, signal.SIGTERM) or not self._group_was_signalled():
            self._process.send_signal(number)

    def _group_was_signalled(self) -> bool:
        with contextlib.suppress(OSError):
            self._line.send(b"\n")
            return self._line.recv(16).startswith(b"yes")
        return False

    def give_head_start(self) -> None:
        """It needs nothing of us yet, and on two cores our imports would slow its own start."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_HEAD_START_SECONDS)

    def wait(self) -> int:
        """Its exit code, or minus the signal that killed it."""
        return self._process.wait()

    def close(self) -> None:
        if self._process.poll() is None:
            self._line.close()
            self._process.wait()
        self._watcher.kill()
        self._watcher.wait()
        self._line.close()
