"""Running an approved command through sudo, in a PTY of its own.

The shell that sudo starts first prints a random mark. Before the mark, sudo itself is speaking: its prompts
are put to the person, and the answers go to it alone. After the mark nothing is typed, and the output is
for the model.
"""

import contextlib
import os
import secrets
import termios
from collections.abc import Mapping

import pexpect
import trio

from sidecar.launch.terminal import tty
from sidecar.launch.terminal.dialog import BOLD, Dialog, Line, Page
from sidecar.launch.terminal.process import restore_signals
from sidecar.launch.terminal.spawn import Spawn

MAX_SECONDS = 600
MAX_OUTPUT_BYTES = 1 << 20
_POLL_SECONDS = 0.1
_SCRIPT = (
    "echo {mark}; export TERM=dumb PAGER=cat SYSTEMD_PAGER= DEBIAN_FRONTEND=noninteractive; "
    'cd "$2" && exec /bin/sh -c "$1" </dev/null'
)


async def run(
    dialog: Dialog, sudo: str, command: str, env: Mapping[str, str], folder: str | None
) -> str | None:
    """The exit code and the output; None if the person would not give a password."""
    mark = secrets.token_hex(8)
    argv = [sudo, "/bin/sh", "-c", _SCRIPT.format(mark=mark), "sh", command, folder or "."]
    try:
        child = Spawn(argv, env, echo=False, prepare=restore_signals)
    except (OSError, pexpect.ExceptionPexpect) as error:
        return f"Not run: {error}"
    session = _Session(child, mark)
    try:
        ending = f"Stopped after {MAX_SECONDS} s."
        with trio.move_on_after(MAX_SECONDS):
            while await session.read():
                if prompt := session.prompt():
                    page = Page("sudo asks", [Line(command, BOLD), Line(), Line(prompt[0])])
                    if (password := await dialog.read_line(page, prompt[1], secret=True)) is None:
                        return None
                    session.answer(password)
                elif dialog.was_interrupted():
                    return f"The user stopped it.\n{session.output()}"
                else:
                    page = Page("running as root", [Line(command, BOLD)])
                    dialog.draw(page, [Line(line) for line in session.last_lines()], "Ctrl-C stops it.")
            ending = f"Exit code {128 + child.signalstatus if child.signalstatus else child.exitstatus}"
        return f"{ending}\n{session.output()}"
    finally:
        child.hang_up()  # a signal from us cannot reach root's process


class _Session:
    def __init__(self, child: Spawn, mark: str) -> None:
        self._child = child
        self._mark = f"{mark}\r\n".encode()
        self._from_sudo = b""
        self._from_command: bytearray | None = None
        self._dropped = 0
        self._is_quiet = False

    async def read(self) -> bool:
        """Take a moment's output. False once it has ended."""
        is_alive = self._child.isalive()
        self._is_quiet = True
        with trio.move_on_after(_POLL_SECONDS):
            while True:
                await trio.lowlevel.wait_readable(self._child.child_fd)
                data = b""
                with contextlib.suppress(OSError):
                    data = os.read(self._child.child_fd, 65536)
                if not data:
                    await trio.sleep_forever()
                self._take(data)
        return is_alive

    def _take(self, data: bytes) -> None:
        self._is_quiet = False
        if self._from_command is None:
            self._from_sudo, mark, data = (self._from_sudo + data).partition(self._mark)
            if not mark:
                return
            self._from_command = bytearray()
        self._from_command += data
        if (excess := len(self._from_command) - MAX_OUTPUT_BYTES) > 0:
            del self._from_command[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2 + excess]
            self._dropped += excess

    def prompt(self) -> tuple[str, str] | None:
        """What sudo has said, and the unfinished line with which it now waits."""
        said, _, prompt = _text(self._from_sudo).rpartition("\n")
        is_waiting = self._from_command is None and self._is_quiet and prompt.strip()
        return (said.strip(), prompt) if is_waiting and self._child.isalive() else None

    def answer(self, password: str) -> None:
        self._from_sudo = b""
        with contextlib.suppress(termios.error):  # sudo has given up
            self._child.setecho(False)  # whatever sudo has done to it
        tty.show(f"{password}\n".encode(), self._child.child_fd)

    def last_lines(self) -> list[str]:
        return _text(
            self._from_sudo if self._from_command is None else self._from_command[-2000:]
        ).splitlines()[-10:]

    def output(self) -> str:
        """Where the command never started, what sudo said after its last prompt."""
        if self._from_command is None:
            return _text(self._from_sudo).strip("\n")
        kept, half = self._from_command, MAX_OUTPUT_BYTES // 2
        if self._dropped:  # whole lines only: half a secret would not be recognised
            start, end = kept[:half].rpartition(b"\n")[0], kept[half:].partition(b"\n")[2]
            left_out = self._dropped + len(kept) - len(start) - len(end)
            kept = start + b"\n[%d bytes left out]\n" % left_out + end
        return _text(kept).strip("\n")


def _text(output: bytes | bytearray) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n")
