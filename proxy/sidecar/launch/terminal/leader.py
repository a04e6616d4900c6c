"""The small process between the launcher and the agent. It is a fork, so it costs no Python start.

Ctrl-Z does nothing to a session leader, so this leads the PTY's session in the agent's place. If the launcher
is killed, it ends the agent and restores the terminal.

Over its socket it takes signal numbers, one byte each, and reports the agent's wait statuses.
"""

import contextlib
import os
import signal
import struct
import termios
import threading
import time
from typing import Any, NamedTuple, NoReturn

from sidecar.launch.terminal import tty

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
STATUS = struct.Struct("i")
_GRACE_SECONDS = 2
# The main screen (the cursor stays if it is there already), no reports, the plain keyboard, a visible cursor.
_PLAIN_MODES = b"\x1b7\x1b[?1049l\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<99u\x1b[>4m\x1b[?25h\x1b[m"


class Terminal(NamedTuple):
    """The person's terminal, as the launcher found it."""

    descriptor: int
    attributes: list[Any]


def split(launcher: int, terminal: Terminal) -> None:
    """Call between fork and exec. It returns in a new child, which is to become the agent."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*PASSED_ON, signal.SIGTTOU))
    if agent := os.fork():
        try:
            _lead(agent, launcher, terminal)
        finally:
            os._exit(1)
    os.setpgid(0, 0)
    os.tcsetpgrp(tty.KEYBOARD, os.getpid())
    restore_signals()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def restore_signals() -> None:
    """Python ignores these, and a program that it starts would inherit that."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


def _lead(agent: int, launcher: int, terminal: Terminal) -> NoReturn:
    # The launcher learns that the agent is running when the last copy of a pipe closes.
    kept = {tty.KEYBOARD, launcher, terminal.descriptor}
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - kept:  # noqa: PTH208
        with contextlib.suppress(OSError):
            os.close(descriptor)
    threading.Thread(target=_obey, args=(agent, launcher, terminal), daemon=True).start()
    while True:
        _, status = os.waitpid(agent, os.WUNTRACED)
        with contextlib.suppress(OSError):
            os.write(launcher, STATUS.pack(status))
        if not os.WIFSTOPPED(status):
            os._exit(0)


def _obey(agent: int, launcher: int, terminal: Terminal) -> None:
    def send(number: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(-agent, number)

    with contextlib.suppress(OSError):
        while order := os.read(launcher, 1):
            send(order[0])
    _restore(terminal)
    send(signal.SIGHUP)
    send(signal.SIGCONT)
    time.sleep(_GRACE_SECONDS)
    send(signal.SIGKILL)


def _restore(terminal: Terminal) -> None:
    with contextlib.suppress(termios.error):
        if not termios.tcgetattr(terminal.descriptor)[1] & termios.OPOST:  # no shell has taken it back yet
            termios.tcsetattr(terminal.descriptor, termios.TCSANOW, terminal.attributes)
    tty.show(_PLAIN_MODES, terminal.descriptor)
