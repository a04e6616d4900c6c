"""Starting the agent, and ending as it ended."""

import contextlib
import fcntl
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
from collections.abc import Mapping, Sequence
from typing import Self

from sidecar.errors import SidecarError
from sidecar.launch.terminal import leader, tty

_WINDOW_SIZE = struct.Struct("4H")


class Agent:
    """A running agent. Leaving its `with` block restores the terminal, and ends it if it still runs."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.raw_mode = tty.RawMode() if tty.in_terminal() else None
        self.leader, far_end = socket.socketpair()
        self.pty: int | None = None
        with far_end:
            if self.raw_mode:
                self._start_in_pty(argv, env, far_end.fileno(), self.raw_mode)
            else:
                self._process = subprocess.Popen(
                    argv, env=env, close_fds=False, preexec_fn=lambda: leader.split(far_end.fileno(), None)
                )
        for number in (*leader.PASSED_ON, signal.SIGTSTP) if self.raw_mode else leader.PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self.send_signal(number))

    def _start_in_pty(
        self, argv: Sequence[str], env: Mapping[str, str], launcher: int, raw_mode: tty.RawMode
    ) -> None:
        from sidecar.launch.terminal.spawn import Spawn

        inherited = _inherited_descriptors()
        terminal = leader.Terminal(os.dup(tty.SCREEN), raw_mode.cooked)
        errors = None if os.path.sameopenfile(tty.SCREEN, tty.ERRORS) else os.dup(tty.ERRORS)
        lent = [terminal.descriptor] if errors is None else [terminal.descriptor, errors]

        def prepare() -> None:
            termios.tcsetattr(tty.KEYBOARD, termios.TCSANOW, raw_mode.cooked)
            if errors is not None:
                os.dup2(errors, tty.ERRORS)
            leader.split(launcher, terminal)

        try:
            self._spawn = Spawn(argv, env, keep=[launcher, *lent, *inherited], prepare=prepare)
        finally:
            for descriptor in lent:
                os.close(descriptor)
        self.pty = self._spawn.child_fd
        raw_mode.enter()
        signal.signal(signal.SIGWINCH, lambda *_: self.resize())
        self.resize()

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):  # it has ended
            self.leader.send(bytes([number]))

    def next_status(self) -> int:
        """Block until it ends or, in a PTY, stops."""
        with contextlib.suppress(ConnectionError):
            if report := self.leader.recv(leader.STATUS.size):
                return int(leader.STATUS.unpack(report)[0])
        return signal.SIGKILL  # the leader has died, and it takes no other signal

    def resize(self, narrower_by: int = 0) -> None:
        """Give the PTY the terminal's size. The kernel tells the agent if that is a change."""
        with contextlib.suppress(OSError):
            if self.pty is not None:
                size = fcntl.ioctl(tty.SCREEN, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE.size))
                _, _, *pixels = _WINDOW_SIZE.unpack(size)  # for agents that show images
                rows, columns = tty.size()
                fcntl.ioctl(
                    self.pty, termios.TIOCSWINSZ, _WINDOW_SIZE.pack(rows, columns - narrower_by, *pixels)
                )

    def hang_up(self) -> None:
        """Close the PTY, as a closed window would."""
        if self.pty is not None:
            self.pty = None
            self._spawn.hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.leader.close()
        self.hang_up()
        if self.raw_mode:
            self.raw_mode.leave()
        (self._spawn if self.raw_mode else self._process).wait()


def start(argv: Sequence[str], env: Mapping[str, str]) -> Agent:
    """On return the agent is running, and signals sent to us reach it. It forks: start no thread before."""
    if not shutil.which(argv[0], path=env.get("PATH")):
        raise SidecarError(f"cannot run {argv[0]}: it is not installed, not on PATH, or not executable")
    try:
        return Agent(argv, env)
    except OSError as error:
        raise SidecarError(f"cannot run {argv[0]}: {os.strerror(error.errno or 0)}") from error


def exit_like(returncode: int) -> int:
    """The status to exit with. If a signal killed the agent, the same one kills us here: clean up first."""
    try:
        sys.stderr.flush()
    except OSError:  # its reader has gone, which must not change the status
        os.dup2(os.open(os.devnull, os.O_WRONLY), tty.ERRORS)
    if returncode >= 0:
        return returncode
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would hold keys, and replace the agent's
    if -returncode != signal.SIGKILL:
        signal.signal(-returncode, signal.SIG_DFL)
    signal.raise_signal(-returncode)
    return 128 - returncode


def _inherited_descriptors() -> list[int]:
    """Those that the person's shell opened for the agent, as for `<(command)`."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):
            if descriptor > tty.ERRORS and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found
