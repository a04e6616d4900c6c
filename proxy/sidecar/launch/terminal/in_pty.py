"""An agent in a PTY, under a leader."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import termios
from collections.abc import Mapping, Sequence

from sidecar.launch.terminal import leader, tty

_WINDOW_SIZE = struct.Struct("4H")


class InPty:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        from sidecar.launch.terminal.spawn import Spawn

        self.raw_mode = tty.RawMode()
        self.leader, far_end = socket.socketpair()
        inherited = _inherited_descriptors()
        terminal = leader.Terminal(os.dup(tty.SCREEN), self.raw_mode.cooked)
        errors = None if os.path.sameopenfile(tty.SCREEN, tty.ERRORS) else os.dup(tty.ERRORS)
        launcher = far_end.detach()
        lent = [launcher, terminal.descriptor, *([] if errors is None else [errors])]

        def prepare() -> None:
            termios.tcsetattr(tty.KEYBOARD, termios.TCSANOW, terminal.attributes)
            if errors is not None:
                os.dup2(errors, tty.ERRORS)
            leader.split(launcher, terminal)

        try:
            self._spawn = Spawn(argv, env, keep=[*lent, *inherited], prepare=prepare)
        finally:
            for descriptor in lent:
                os.close(descriptor)
        self.pty: int | None = self._spawn.child_fd
        self.typed_ahead = tty.typed_ahead()
        self.raw_mode.enter()
        signal.signal(signal.SIGWINCH, lambda *_: self.resize())
        signal.signal(signal.SIGTSTP, lambda number, _: self.send_signal(number))
        self.resize()

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):  # it has ended
            self.leader.send(bytes([number]))

    def next_status(self) -> int:
        """Block until it ends or stops."""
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

    def close(self) -> None:
        self.leader.close()
        self.hang_up()
        self.raw_mode.leave()
        self._spawn.wait()


def _inherited_descriptors() -> list[int]:
    """Those that the person's shell opened for the agent, as for `<(command)`."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):
            if descriptor > tty.ERRORS and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found
