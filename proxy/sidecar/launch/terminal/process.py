"""Starting the agent, as a plain child or in a PTY, and ending as it ended.

Ctrl-Z does nothing to a session leader, so in a PTY a small fork of ours, the leader, leads the session in
the agent's place. Over its socket it takes signal numbers, one byte each, and reports the agent's wait
statuses. If the launcher is killed, it ends the agent and restores the terminal.

The agent waits for this module's imports, so they are few.
"""

import collections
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
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from sidecar.errors import SidecarError
from sidecar.launch.terminal import tty
from sidecar.workspace.confinement import UNCONFINED, Entrance

type Agent = InPty | Piped
# A shell in the same group, as a second Python would take ten times the memory. It is told the agent's pid,
# and asked by a signal's name whether the group got it. If the launcher is killed, it ends the agent.
_WATCHER = """
trap '' HUP TERM
for name in INT QUIT USR1 USR2; do trap "SIG$name=yes interrupted=yes" $name; done
echo ready
while interrupted=; do
  read -r word || { [ "$interrupted" ] && continue; break; }
  case $word in
    SIG*) eval "echo \\$$word; $word=" ;;
    *) agent=$word SIGINT= SIGQUIT= SIGUSR1= SIGUSR2= ;;
  esac
done
[ "$agent" ] || exit
kill -s TERM "$agent"; kill -s CONT "$agent"
for _ in 1 2 3 4 5 6 7 8; do sleep 0.25; kill -0 "$agent" || exit; done
kill -s KILL "$agent"
"""
_WINDOW_SIZE = struct.Struct("4H")
PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
STATUS = struct.Struct("i")
_GRACE_SECONDS = 2
# The main screen (the cursor stays if it is there already), no reports, the plain keyboard, a visible cursor.
_PLAIN_MODES = b"\x1b7\x1b[?1049l\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<99u\x1b[>4m\x1b[?25h\x1b[m"


@contextlib.contextmanager
def start(
    argv: Sequence[str],
    env: Mapping[str, str],
    confined: Entrance = UNCONFINED,
    note_signals: Callable[[Sequence[int]], object] = lambda _: None,
) -> Iterator[Agent]:
    """In the block the agent runs, and signals sent to us reach it. It forks: start no thread before.

    Leaving the block restores the terminal, and ends the agent if it still runs.
    """
    if not shutil.which(argv[0], path=env.get("PATH")):
        raise SidecarError(f"cannot run {argv[0]}: it is not installed, not on PATH, or not executable")
    agent: Agent | None = None
    waiting: collections.deque[int] = collections.deque()
    passing = threading.Lock()

    def pass_on(*received: int) -> None:
        """One at a time, though a handler can interrupt another."""
        note_signals(received)
        waiting.extend(received)
        while agent and waiting and passing.acquire(blocking=False):
            agent.send_signal(waiting.popleft())
            passing.release()

    ignored = [number for number in PASSED_ON if signal.getsignal(number) == signal.SIG_IGN]  # as under nohup
    # A script's background job ignores SIGINT, but the agent, which inherits that, may listen again.
    for number in {*PASSED_ON} - {*ignored} | {signal.SIGINT}:
        signal.signal(number, lambda number, _: pass_on(number))

    def prepare() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        confined.enter()

    try:
        agent = (
            InPty(argv, env, prepare, confined.descriptors)
            if tty.in_terminal()
            else Piped(argv, env, prepare)
        )
    except OSError as error:
        raise SidecarError(f"cannot run {argv[0]}: {os.strerror(error.errno or 0)}") from error
    pass_on()
    with contextlib.closing(agent):
        yield agent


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


class Piped:
    """An agent with no PTY: a plain child, in our own process group."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], prepare: Callable[[], None]) -> None:
        self._line, far_end = socket.socketpair()
        with far_end:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, "sidecar-watcher"],
                env={},
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=subprocess.DEVNULL,
            )
        self._line.recv(16)  # until its traps are set, a signal to the group would kill it

        def become_agent() -> None:
            self._line.send(b"%d\n" % os.getpid())  # so there is no moment at which it runs unwatched
            prepare()

        self._process = subprocess.Popen(argv, env=env, close_fds=False, preexec_fn=become_agent)

    def send_signal(self, number: int) -> None:
        """One that the whole group got, as from Ctrl-C, has reached the agent already."""
        if number in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL) or not self._group_got(number):
            self._process.send_signal(number)

    def _group_got(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            self._line.send(f"{signal.Signals(number).name}\n".encode())
            return self._line.recv(16).startswith(b"yes")
        return False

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


class InPty:
    """An agent in a PTY, under a leader."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], prepare: Callable[[], None], needed: Sequence[int]
    ) -> None:
        from sidecar.launch.terminal.spawn import Spawn

        self.raw_mode = tty.RawMode()
        self.leader, far_end = socket.socketpair()
        inherited = _inherited_descriptors()
        terminal = Terminal(os.dup(tty.SCREEN), self.raw_mode.cooked)
        errors = None if os.path.sameopenfile(tty.SCREEN, tty.ERRORS) else os.dup(tty.ERRORS)
        launcher = far_end.detach()
        lent = [launcher, terminal.descriptor, *([] if errors is None else [errors])]

        def become_agent() -> None:
            termios.tcsetattr(tty.KEYBOARD, termios.TCSANOW, terminal.attributes)
            if errors is not None:
                os.dup2(errors, tty.ERRORS)
            _fork_leader(launcher, terminal)
            prepare()

        try:
            self._spawn = Spawn(argv, env, keep=[*lent, *inherited, *needed], prepare=become_agent)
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
            if report := self.leader.recv(STATUS.size):
                return int(STATUS.unpack(report)[0])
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


class Terminal(NamedTuple):
    """The person's terminal, as the launcher found it."""

    descriptor: int
    attributes: list[Any]


def _fork_leader(launcher: int, terminal: Terminal) -> None:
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
